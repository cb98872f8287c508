"""The stage that runs an effect at most once, whatever is retried.

| The effect that the call is | The call                                                                    |
|-----------------------------|-----------------------------------------------------------------------------|
| is new, or did not run      | runs, unless it has a retracted premise or comes of an unfinished reply     |
| is running                  | waits for it, and then looks again                                          |
| is done                     | gets the stored result, unless a premise is retracted or its edit is lost   |
| is unknown, or in doubt     | is refused, until a person has resolved it                                  |

`repeats.py` says which effect a call is.
"""

from collections.abc import Container

import anyio
import anyio.lowlevel

from relevo.agents.calls.captures import capture, digests
from relevo.agents.calls.fingerprint import Fingerprint
from relevo.agents.calls.pending_call import PendingCall, Stage
from relevo.agents.calls.repeats import Repeats, SharedCalls
from relevo.agents.calls.replies import Replies
from relevo.agents.errors import ToolError
from relevo.agents.session import AttemptFailure
from relevo.agents.state import EffectState, Started, State, Warned, explain
from relevo.agents.values import Lost, detached


class Idempotency(Stage):
    """Guards one attempt's effects. `skipped` has the keys of the claims that the agent has found it knows."""

    def __init__(
        self, state: State, started: Started, replies: Replies, shared: SharedCalls, skipped: Container[str]
    ) -> None:
        self._state = state
        self._replies = replies
        self._shared = shared
        self._repeats = Repeats(state, started, shared, skipped)
        self._holding: dict[PendingCall, str] = {}

    async def admit(self, call: PendingCall) -> None:
        # An effect that was begun under cancellation would count as unknown, though it never had a chance to run.
        await anyio.lowlevel.checkpoint_if_cancelled()
        call.is_named_in_reply = call.offered is None and self._replies.asks_for(call.tool)
        record, fingerprint = call.record, Fingerprint(call.identified_by)
        record.identity = fingerprint.digest
        if call.effect is True:
            call.beside_arguments = [call.origin or call.fn, *fingerprint.partly_seen]
        await self._hold_its_name(call)
        key, record.doubt, record.resembles = self._repeats.match(call)
        record.effect = key
        effect = self._state.effects.by_key.get(key)
        if effect and effect.status != "not_done":
            record.replayed, record.premises = True, ()
            if effect.status == "done" and isinstance(effect.result, Lost):
                record.doubt = f"it has run, but the store could not keep its result ({effect.result}); give a --result"
            return
        record.replayed = record.doubt is not None
        if call.beside_arguments:
            self._shared.captures[key] = capture(call.beside_arguments)
            record.captured = digests(self._shared.captures[key]) or None

    async def before(self, call: PendingCall) -> None:
        effect = self._state.effects.by_key[call.record.effect or ""]
        self._repeats.note(call, effect.key)
        refusal = self._why_not_repeat(call, effect) if call.is_repeat else self._why_not_run(call, effect)
        if refusal:
            call.is_held_back = not call.is_repeat
            await anyio.lowlevel.checkpoint()  # Or an agent that retries in a loop would never let go.
            raise refusal
        if call.is_repeat:
            self._report_other_arguments(call, effect)
            call.answer(detached(effect.result))

    def close(self, call: PendingCall) -> None:
        if call in self._holding:
            self._shared.running.pop(self._holding.pop(call)).set()

    async def _hold_its_name(self, call: PendingCall) -> None:
        """Waits until no call that may be the same effect is under way."""
        name, running = self._repeats.name(call), self._shared.running
        while name in running:
            await running[name].wait()
        running[name] = anyio.Event()
        self._holding[call] = name

    def _why_not_run(self, call: PendingCall, effect: EffectState) -> ToolError | None:
        if call.record.is_refresh:
            return ToolError("denied", f"{call.tool} is an effect, so a refresh may not run it")
        # An adapter runs no tool of an unfinished reply. So for its tools, that reply is some other agent's.
        if (why := self._replies.unfinished) and call.offered is None and not call.is_inside_an_effect:
            return ToolError(why.kind, f"{call.tool} was not run, as {why.message}")
        if flag := self._state.effects.retracted_premise(effect):
            return ToolError("incomplete", f"{call.tool} was not run, as its premise has fallen: {explain(flag)}")
        return None

    def _why_not_repeat(self, call: PendingCall, effect: EffectState) -> ToolError | None:
        if effect.status != "done":
            return ToolError("incomplete", effect.how_to_settle())
        why_stale = self._state.effects.why_stale(effect)
        if why_stale:
            self.failure = AttemptFailure(
                "stale_effect", f"{call.tool} has run, but since then {why_stale}", call.record
            )
            return ToolError("stale_effect", self.failure.message)
        return None

    def _report_other_arguments(self, call: PendingCall, effect: EffectState) -> None:
        """The key says that they are one effect. But this may be the first sign that it is too short."""
        task, first = call.record.task, effect.call
        is_other_attempt_of_its_task = first.task == task and first.attempt != call.record.attempt
        if effect.identity != call.record.identity and not is_other_attempt_of_its_task:
            what = f"did not run {call.tool}, as {first.task} has used its key {effect.key!r} with other arguments"
            fix = "if they are different work, put what differs in the key"
            self._state.write(Warned(f"{task} {what}; {fix}", task=task))
