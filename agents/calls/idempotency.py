"""Calling a tool that changes the world: at most once, whatever is retried."""

from collections.abc import Sequence
from typing import Any

import anyio
import anyio.lowlevel

from relevo.agents.calls.idempotency_key import effect_key
from relevo.agents.errors import ToolError
from relevo.agents.runtime.attempt import Attempt, Tool
from relevo.agents.state.copies import detached
from relevo.agents.state.effects import Effect
from relevo.agents.state.ledger import explain
from relevo.agents.state.records import Entry, Noted, Returned


async def call_effect(
    attempt: Attempt,
    tool: str,
    fn: Tool,
    args: tuple[Any, ...],
    key: str | None,
    source: str | None,
    premises: Sequence[Entry],
    timeout_s: float | None,
) -> Any:
    """Runs an effect, or returns the result that it had if it has run."""
    coordinator = attempt.coordinator
    # An effect that was begun under cancellation would count as unknown, though it never had a chance to run.
    await anyio.lowlevel.checkpoint_if_cancelled()
    is_named, key = key is not None, key or effect_key(attempt.job.path, tool, source, fn, args)
    while running := coordinator.running_effects.get(key):
        with attempt.tethered():
            await running.wait()
    effect = coordinator.state.effects.by_key.get(key)
    if effect and effect.status != "not_done":
        if not is_named:
            _warn_if_merged(attempt, effect)
        return await _repeat(attempt, effect, tool, source)
    if not is_named and effect is None:
        _warn_if_reworded(attempt, tool)
    call = attempt.begin_call(tool, source, premises, key)
    if flag := coordinator.state.effects.by_key[key].fallen_premise():
        _warn(attempt, f"ran the effect {tool}, though {explain(flag)}; check its premises with ctx.retracted first")
    coordinator.running_effects[key] = anyio.Event()
    try:
        return await attempt.run_call(call, fn, args, timeout_s)
    finally:
        coordinator.running_effects.pop(key).set()


async def _repeat(attempt: Attempt, effect: Effect, tool: str, source: str | None) -> Any:
    refusal = None
    if effect.status == "unknown":
        refusal = ToolError("incomplete", f"{tool} may have run already; it is not run again until that is resolved")
    elif flag := effect.fallen_premise():
        refusal = attempt.verdict = ToolError("stale_effect", f"{tool} has run, but since then {explain(flag)}")
    call = attempt.begin_call(tool, source, (), effect.key, replayed=True)
    attempt.coordinator.write(Returned(call, refusal.kind if refusal else None))
    if refusal is None:
        return detached(effect.result)
    attempt.failed_calls.append((refusal, call))
    await anyio.lowlevel.checkpoint()
    raise refusal


def _warn_if_reworded(attempt: Attempt, tool: str) -> None:
    path, number = attempt.job.path, attempt.started.attempt
    earlier = attempt.coordinator.state.effects.by_task[path].values() if number > 1 else ()
    if any(e.call.tool == tool and e.status == "done" and e.last_asked_in < number for e in earlier):
        fix = 'if the two calls mean the same, give both one key with effect="..."'
        _warn(attempt, f"retried the effect {tool} with new arguments, so it ran again; {fix}")


def _warn_if_merged(attempt: Attempt, effect: Effect) -> None:
    """A key cannot see all that two calls may differ in, so a second call in one attempt may be new work."""
    if effect.status == "done" and effect.last_asked_in == attempt.started.attempt:
        fix = 'if they are different work, give each its own key with effect="..."'
        _warn(attempt, f"made two calls of the effect {effect.call.tool} that look alike, so only one ran; {fix}")


def _warn(attempt: Attempt, what: str) -> None:
    path = attempt.job.path
    attempt.coordinator.write(Noted("warning", {"task": path, "message": f"{path} {what}"}))
