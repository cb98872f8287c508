"""The stage that runs an effect at most once, whatever is retried.

| The effect with this key | The call                                                       |
|--------------------------|----------------------------------------------------------------|
| is new, or did not run   | runs                                                           |
| is running               | waits for it, and then looks again                             |
| is done                  | gets the stored result, unless a premise has been retracted    |
| is unknown               | is refused, until a person has resolved it                     |
"""

import anyio
import anyio.lowlevel

from relevo.agents.calls.idempotency_key import effect_key
from relevo.agents.calls.invocation import Invocation, Stage
from relevo.agents.errors import ToolError
from relevo.agents.state import EffectState, Noted, Started, State, explain
from relevo.agents.values import detached


class Idempotency(Stage):
    """Guards one attempt's effects. All attempts share `running`, which has an event for each effect under way."""

    def __init__(self, state: State, started: Started, running: dict[str, anyio.Event]) -> None:
        self.stale_effect: ToolError | None = None
        """An error that ends the attempt, even if the agent catches it."""
        self._state = state
        self._started = started
        self._running = running
        self._own: set[Invocation] = set()
        """The calls that have put their key in `running`."""

    async def admit(self, call: Invocation) -> None:
        # An effect that was begun under cancellation would count as unknown, though it never had a chance to run.
        await anyio.lowlevel.checkpoint_if_cancelled()
        if isinstance(call.effect, str):
            key = call.effect
        else:
            key = effect_key(self._started.task, call.tool, call.source, call.fn, call.args)
        call.effect_key = key
        while key in self._running:
            await self._running[key].wait()
        effect = self._state.effects.by_key.get(key)
        if effect and effect.status != "not_done":
            self._repeat(call, effect)
            return
        self._running[key] = anyio.Event()
        self._own.add(call)
        if effect is None and call.effect is True:
            self._warn_if_reworded(call.tool)

    async def before(self, call: Invocation) -> None:
        if call.refusal:
            await anyio.lowlevel.checkpoint()  # Or an agent that retries in a loop would never let go.
            raise call.refusal
        assert call.effect_key
        effects = self._state.effects
        flag = effects.retracted_premise(effects.by_key[call.effect_key])
        if flag:
            fix = "check its premises with ctx.retracted first"
            self._warn(f"ran the effect {call.tool}, though {explain(flag)}; {fix}")

    def close(self, call: Invocation) -> None:
        if call in self._own:
            assert call.effect_key
            self._own.remove(call)
            self._running.pop(call.effect_key).set()

    def _repeat(self, call: Invocation, effect: EffectState) -> None:
        call.is_repeat = True
        call.premises = ()
        if call.effect is True:
            self._warn_if_merged(effect)
        flag = self._state.effects.retracted_premise(effect)
        if effect.status == "unknown":
            why = f"{call.tool} may have run already; it is not run again until that is resolved"
            call.refusal = ToolError("incomplete", why)
        elif flag:
            why = f"{call.tool} has run, but since then {explain(flag)}"
            call.refusal = self.stale_effect = ToolError("stale_effect", why)
        else:
            call.answer(detached(effect.result))

    def _warn_if_reworded(self, tool: str) -> None:
        attempt = self._started.attempt
        if attempt == 1:
            return
        earlier = self._state.effects.by_task.get(self._started.task, {}).values()
        if any(e.call.tool == tool and e.status == "done" and e.last_asked_in < attempt for e in earlier):
            fix = 'if the two calls mean the same, give both one key with effect="..."'
            self._warn(f"retried the effect {tool} with new arguments, so it ran again; {fix}")

    def _warn_if_merged(self, effect: EffectState) -> None:
        """A key cannot see all that two calls may differ in, so a second call in one attempt may be new work."""
        if effect.status == "done" and effect.last_asked_in == self._started.attempt:
            fix = 'if they are different work, give each its own key with effect="..."'
            self._warn(f"made two calls of the effect {effect.call.tool} that look alike, so only one ran; {fix}")

    def _warn(self, what: str) -> None:
        path = self._started.task
        self._state.write(Noted("warning", {"task": path, "message": f"{path} {what}"}))
