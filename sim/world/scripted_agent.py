"""The simulated subagent. It follows a script, and writes the records that a user's agent would.

By default each step takes the time that the script gives, works, and is reported at once. The model can add noise:
latency, failing tools, reading sources again, and mistakes. Each draw is keyed by the task, the step, the attempt and
what it decides. With `salvage` off the agent reports nothing until its last step has run, so a failure loses it all.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from relevo.agents.calls import PendingCall, strike
from relevo.agents.errors import ToolError
from relevo.agents.runtime import Context, Refresh, Task, allow_refresh, invoke
from relevo.agents.session import source_name
from relevo.agents.state import Call, ClaimRecord, FaultInjected, Returned, SessionState, Spent, WorldEvent
from relevo.schemas.fault import Fault
from relevo.schemas.outcome import ClaimKind
from relevo.schemas.scenario import Script, Step
from relevo.schemas.world import DEFAULT_MODEL
from relevo.sim.scenario import walk
from relevo.sim.world.environment import World

Belief = Literal["true", "discarded"] | None
_Work = Callable[[], Awaitable[None]]

_NOISE = ("latency", "failures", "reread", "mistakes", "salvage")
_CHARS_PER_TOKEN = 4


class _ScriptedTask(Task):
    """It expects its subtasks' keys only so that they show as pending. Having them all does not excuse a subtask."""

    __slots__ = ()
    _needs_every_subtask = True


def scripted_tasks(scripts: Sequence[Script], world: World) -> list[Task]:
    """A task for each script, with a simulated subagent for its body."""
    origins = None
    if any(getattr(world.model, name) != getattr(DEFAULT_MODEL, name) for name in _NOISE):
        origins = {step.key: step for _, script in walk(scripts) for step in script.steps if step.key}
    return [_task(script, world, origins) for script in scripts]


def _task(script: Script, world: World, origins: Mapping[str, Step] | None) -> Task:
    subtasks = [_task(subtask, world, origins) for subtask in script.subtasks]
    return _ScriptedTask(
        script.id,
        None if script.alternatives else ScriptedAgent(script, subtasks, world, origins).run,
        timeout=script.timeout,
        expects=script.all_keys,
        after=script.after,
        session=script.session,
        max_attempts=script.max_attempts,
        alternatives=[_task(branch, world, origins) for branch in script.alternatives],
    )


class _Unreported(NamedTuple):
    """A claim that an agent is keeping to itself."""

    step: Step
    context_tokens: int
    premises: Sequence[str]
    """What it rests on, among the sources and claims that the ledger knows."""


class ScriptedAgent:
    """Follows one script. `origins` has the step that writes each key, or is None if the model has no noise."""

    __slots__ = ("_lost", "_origins", "_refreshed", "_script", "_subtasks", "_unreported", "_world")

    def __init__(
        self, script: Script, subtasks: Sequence[Task], world: World, origins: Mapping[str, Step] | None
    ) -> None:
        self._script = script
        self._subtasks = subtasks
        self._world = world
        self._origins = origins
        self._unreported: dict[str, _Unreported] = {}
        self._refreshed: dict[tuple[str, str | None], Call] = {}
        self._lost: tuple[str, ...] = ()
        """The keys that earlier attempts worked out, and never reported."""

    async def run(self, ctx: Context) -> None:
        self._lost += tuple(self._unreported)
        self._unreported.clear()
        action = ctx.action
        if action == "fresh_summary" or (action == "fork" and ctx._session.record.before):
            self._spend(ctx, self._world.model.summary_tokens, "summary")
        self._refreshed.clear()
        if ctx._session.replaces:
            await self._refresh(ctx)
        if self._script.score:
            ctx.score(self._script.score)
        blocked = await self._follow_steps(ctx)
        for key, claim in self._unreported.items():
            self._report(ctx, claim.step, key)
            self._maybe_mistake(ctx, claim.step, key, claim.context_tokens)
        self._unreported.clear()
        self._lost = ()
        if self._subtasks:
            await ctx.delegate(self._subtasks)
        if blocked:  # With no key to stay pending, the step would be skipped in silence.
            raise ToolError("incomplete", blocked)

    async def _follow_steps(self, ctx: Context) -> str | None:
        """Returns why a step that makes no claim could not be taken, if one could not."""
        blocked, is_noisy, calls = None, self._origins is not None, ctx._attempt.calls
        ledger, write, sleep = ctx._state.ledger, ctx._state.write, self._world.loop.sleep
        task, session, usual_output = ctx._task, ctx._session.record, self._world.model.output.tokens
        for place, step in enumerate(self._script.steps):
            key = step.key
            if key and (key in ledger.claims or ledger.has_flags or is_noisy) and self._belief(ctx, key):
                continue
            if step.needs and (unmet := self._unmet(ctx, step.needs)):
                if key and "discarded" in unmet.values():
                    ctx.drop(key, step.text, because=unmet)
                elif not key and "discarded" not in unmet.values():
                    blocked = f"{step.tool} needs {', '.join(unmet)}, which nobody has"
                continue
            if is_noisy or step.effect or step.read_only or (calls.stages and not calls.is_plain(step.tool)):
                await self._perform(ctx, step, place)
                if key:
                    (self._claim_with_noise if is_noisy else self._report)(ctx, step, key)
                continue

            # Most steps of most runs come here. They write the same records as above, by a shorter way.
            write(Spent(session, step.tokens, "step", (usual_output if step.output is None else step.output) or None))
            premises = ctx._premises(step.needs) if step.needs else ()
            call = calls.begin_plain(step.tool, step.source and source_name(step.source), premises)
            try:
                await sleep(step.takes)
            except BaseException as error:
                calls.fail_plain(call, error)
                raise
            write(Returned(call))
            if key and step.confirms and step.source and not (step.needs or ledger.has_flags):
                read = (call,)
                write(ClaimRecord(task.path, task.attempts, session, task.branch_path, key, "finding", step.text, read))
            elif key:
                self._report(ctx, step, key)
        return blocked

    async def _refresh(self, ctx: Context) -> None:
        """Repeats the stale read-only steps, whether or not this script will need them."""
        refresh = Refresh(ctx)
        for tool, (source, takes, tokens) in refresh.due(lambda _: True):
            call = PendingCall(tool, self._work(ctx, source, takes, asks_model=False), source=source)
            allow_refresh(ctx, call, [source, takes, tokens])
            if await refresh.run(call, size=tokens * _CHARS_PER_TOKEN):
                self._spend(ctx, tokens, "refresh")
                self._refreshed[tool, source] = call.record

    async def _perform(self, ctx: Context, step: Step, place: int) -> None:
        world, refresh = self._world, self._refreshed.pop((step.tool, step.source), None) if step.read_only else None
        await self._maybe_reread_needs(ctx, step)
        if refresh and refresh not in world.state.ledger.retractions:
            # The result is in the context, but the model must still be asked what follows from it.
            self._spend(ctx, 0, "step", step.output)
            await world.loop.sleep(world.rng.duration(world.model.latency.model, ctx.task, place, ctx.attempt, "model"))
            return
        self._spend(ctx, step.tokens, "step", step.output)
        call = PendingCall(step.tool, self._work(ctx, place, step.takes), source=step.source)
        call.effect = f"{ctx.task}:{step.tool}:{place + 1}" if step.effect is True else step.effect
        call.premises = ctx._premises(self._premises(step))
        if step.read_only:
            allow_refresh(ctx, call, [step.source, step.takes, step.tokens])
        await invoke(ctx, call)

    def _belief(self, ctx: Context, key: str) -> Belief:
        """What the agent makes of a key. It may go on believing a retracted claim that is still in its context."""
        world, ledger = self._world, ctx._state.ledger
        if key in self._unreported:
            return "true"
        if key not in ledger.claims and not ledger.has_flags:
            return None
        retracted = ledger.has_flags and ctx.retracted(key)
        if ctx.knows(key) and (
            not retracted or world.rng.happens(world.model.trust_stale, ctx.task, key, ctx.attempt, "trust")
        ):
            return "true"
        return "discarded" if retracted == "discarded" else None

    def _unmet(self, ctx: Context, needs: Sequence[str]) -> dict[str, Belief]:
        beliefs = {need: self._belief(ctx, need) for need in needs}
        return {need: belief for need, belief in beliefs.items() if belief != "true"}

    def _spend(
        self, ctx: Context, tokens: int, kind: Literal["step", "summary", "refresh"], output: int | None = None
    ) -> None:
        if output is None and kind == "step":
            output = self._world.model.output.tokens
        ctx._state.write(Spent(ctx._session.record, tokens, kind, output or None))

    async def _maybe_reread_needs(self, ctx: Context, step: Step) -> None:
        for need in step.needs:
            origin = self._origins and self._origins[need]
            if origin and origin.source and origin.source != step.source:
                await self._maybe_reread(ctx, need, origin.source, origin.tokens)

    def _premises(self, step: Step) -> Sequence[str]:
        """What a step needs. A claim that is still unreported gives way to its own premises."""
        if self._world.model.salvage:
            return step.needs
        names: list[str] = []
        for need in step.needs:
            names += self._unreported[need].premises if need in self._unreported else [need]
        return list(dict.fromkeys(names))

    async def _maybe_reread(self, ctx: Context, key: str, source: str, tokens: int) -> None:
        """A claim that came in a summary or a handover lacks the detail that work on it may need."""
        world = self._world
        if _has_read(ctx._session, source):
            return
        if not world.rng.happens(world.model.reread, ctx.task, source, "reread"):
            return
        self._spend(ctx, tokens, "step")
        await ctx.call("reread", self._work(ctx, source, 0), source=source)
        if world.has_changed_unflagged(source, key):
            ctx.changed(source, "seen on reading it again")
            raise ToolError("incomplete", f"{source} has changed since {key} was recorded")
        _note(ctx, "repeat", key)

    def _work(self, ctx: Context, step_id: int | str, seconds: float, *, asks_model: bool = True) -> _Work:
        async def work() -> None:  # It takes no arguments, as a failed call would show them.
            if self._origins is None:
                await self._world.loop.sleep(seconds)
            else:
                await self._take_time_or_fail(ctx, step_id, seconds, asks_model)

        return work

    async def _take_time_or_fail(self, ctx: Context, step_id: int | str, seconds: float, asks_model: bool) -> None:
        world, draw = self._world, (ctx.task, step_id, ctx.attempt)
        rng, latency = world.rng, world.model.latency
        seconds += asks_model * rng.duration(latency.model, *draw, "model") + rng.duration(latency.tool, *draw, "tool")
        await world.loop.sleep(seconds)
        call = next(reversed(world.state.tasks.by_path[ctx.task].in_flight))
        if rng.happens(self._failure_rate(ctx, call.number, call.tool), *draw, "failure"):
            kinds = world.model.failures.kinds
            kind = kinds[int(rng.draw(*draw, "kind") * len(kinds))]
            fault = Fault(task=ctx.task, kind=kind, at=call.number, attempt=ctx.attempt)
            world.state.write(FaultInjected(ctx.task, ctx.attempt, call.number, call.tool, kind, str(fault)))
            await strike(fault, call.tool)

    def _failure_rate(self, ctx: Context, call_number: int, tool: str) -> float:
        failures, error = self._world.model.failures, ctx.last_error
        follows_failure = call_number == 1 and error and error.where.task == ctx.task and error.where.tool
        if follows_failure and failures.after_failure is not None:
            return failures.after_failure
        return failures.tools.get(tool, failures.rate)

    def _claim_with_noise(self, ctx: Context, step: Step, key: str) -> None:
        if self._world.model.salvage:
            self._report(ctx, step, key)
            self._maybe_mistake(ctx, step, key, ctx.tokens)
        else:
            if key in self._lost and not step.effect:
                _note(ctx, "repeat", key)
            premises = [*filter(None, [step.source]), *self._premises(step)]
            self._unreported[key] = _Unreported(step, ctx.tokens, premises)

    def _report(self, ctx: Context, step: Step, key: str) -> None:
        because = (step.source, *step.needs) if step.source else step.needs
        kind: ClaimKind = "finding" if step.confirms else "hypothesis" if step.supposes else "decision"
        ctx._claim(key, kind, step.text, because, False)

    def _maybe_mistake(self, ctx: Context, step: Step, key: str, context_tokens: int) -> None:
        mistakes = self._world.model.mistakes
        chance = mistakes.rate * (1 + (mistakes.growth - 1) * context_tokens / mistakes.at_tokens)
        if step.confirms and self._world.rng.happens(chance, ctx.task, key, ctx.attempt, "mistake"):
            _note(ctx, "mistake", key, f"{ctx.task} got {key} wrong, and no flag says so")


def _note(ctx: Context, what: Literal["mistake", "repeat"], key: str, story: str | None = None) -> None:
    ctx._state.write(WorldEvent(what, task=ctx.task, attempt=ctx.attempt, key=key, story=story))


def _has_read(session: SessionState | None, source: str) -> bool:
    while session and source not in session.observations:
        session = None if session.record.before else session.parent
    return session is not None
