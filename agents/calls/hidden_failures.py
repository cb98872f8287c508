"""The requests that failed without failing their call.

A tool may catch its client's error, a stream may break after its call has returned, and a reply that was cut off raises
nothing. Such a call is listed among the failed ones, until the same thing is asked again and is answered.
"""

from typing import NamedTuple

from relevo.agents.calls.pending_call import PendingCall
from relevo.agents.calls.returned import arguments_excerpt
from relevo.agents.errors import ToolError
from relevo.agents.state import Amended, Call, State
from relevo.agents.wire import Request, conversation_of


class _Unanswered(NamedTuple):
    call: PendingCall
    request: Request
    error: ToolError


class HiddenFailures:
    """Those of one attempt."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.open: list[_Unanswered] = []
        self._listed: set[PendingCall] = set()

    def note(self, call: PendingCall, request: Request, error: ToolError | None) -> None:
        """A request has ended."""
        if error is None:
            self._mend([each for each in self.open if _is_asked_again(each.request, request)])
        elif error.kind != "cancelled" and not call.has_failed:
            self.open.append(_Unanswered(call, request, error))
            self.update(call)

    def forget(self, call: Call) -> None:
        """Its failure has come to light."""
        self._mend([each for each in self.open if each.call.record is call])

    def update(self, call: PendingCall) -> None:
        """Puts a call on the list, or takes it off. One that is still running may yet raise, or try again."""
        if call.record in self._state.tasks.by_path[call.record.task].in_flight:
            return
        if error := next((each.error for each in self.open if each.call is call), None):
            self._listed.add(call)
            message = self._state.secrets.scrub(error.message)
            self._state.write(Amended(call.record, arguments_excerpt(call), error.kind, message))
        elif call in self._listed:
            self._listed.remove(call)
            self._state.write(Amended(call.record, arguments_excerpt(call)))

    def _mend(self, mended: list[_Unanswered]) -> None:
        self.open = [each for each in self.open if each not in mended]
        for each in mended:
            self.update(each.call)


def _is_asked_again(failed: Request, later: Request) -> bool:
    """A model is asked again by any request that has the same last turn in it, so also by one that goes on from it."""
    first, second = conversation_of(failed), conversation_of(later)
    if not (first and second and first.turns):
        return (failed.method, failed.url, failed.body) == (later.method, later.url, later.body)
    last = first.turns[-1]
    is_stored = second.previous is not None and second.previous != first.previous  # The provider has the turns.
    return is_stored or any(last.text in turn.text and last.answers == turn.answers for turn in second.turns)
