"""Writing the two records of each call of an attempt, and remembering which calls failed or were cancelled.

Nothing here waits, so a thread that makes an HTTP request can use it as well as the pipeline can.
"""

import math
from collections.abc import Sequence

import anyio

from relevo.agents.calls.hidden_failures import HiddenFailures
from relevo.agents.calls.pending_call import PendingCall, Stage
from relevo.agents.calls.replies import Replies
from relevo.agents.calls.returned import write_returned
from relevo.agents.calls.scope import AttemptScope
from relevo.agents.calls.sources import SourceWatcher
from relevo.agents.errors import ToolError, classify, is_cancellation, is_pause, leaves
from relevo.agents.session import AttemptFailure, message_of
from relevo.agents.state import NEVER_RAN, Call, Entry, Returned, Started, State
from relevo.agents.user_code import caller, origin
from relevo.schemas.outcome import ErrorKind


class CallLog:
    """The calls of one attempt. `stages` apply to all of them."""

    def __init__(
        self,
        state: State,
        started: Started,
        scope: AttemptScope,
        stages: Sequence[Stage],
        sources: SourceWatcher | None,
    ) -> None:
        self.state = state
        self.started = started
        self.scope = scope
        self.sources = sources
        self.stages = stages
        self.effect_stages: Sequence[Stage] = ()
        """Those and one more, for effects. It is made for the first effect, since most attempts have none."""
        self.count = 0
        self.failed: list[tuple[BaseException, Call]] = []
        self.cancelled: list[Call] = []
        """The calls, here or in a subtask, that were cancelled since the attempt last made progress."""
        self.late: Call | None = None
        """The first call that returned after the attempt's deadline."""
        self.replies = Replies(state, started)
        self.hidden = HiddenFailures(state)
        self.first_request: Call | None = None
        self.awaiting_requests: list[PendingCall] = []
        """An adapter's model calls that have sent nothing themselves. A framework may open a stream in another task."""
        self.driven: dict[PendingCall, None] = {}
        """The calls whose tools run elsewhere, and have not ended."""
        self._last_unmarked: Call | None = None
        self._raised: set[int] = set()
        """The ids of the errors in `failed`."""

    @property
    def failure(self) -> AttemptFailure | None:
        """Why a stage has ended the attempt, if one has."""
        for stage in self.effect_stages or self.stages:
            if stage.failure:
                return stage.failure
        return None

    def is_running(self, call: Call) -> bool:
        return call in self.state.tasks.by_path[self.started.task].in_flight

    def draft(self, call: PendingCall) -> None:
        """Gives a call the record that `open` will write."""
        started = self.started
        record = Call(started.task, started.attempt, started.session, 0, call.tool, call.source, None, call.premises)
        record.rerun, record.function, record.agent = call.rerun, call.function, call.agent
        record.inside = call.outer.record if call.outer else None
        record.is_refresh = call.is_refresh or (record.inside is not None and record.inside.is_refresh)
        call.record = record

    def open(self, call: PendingCall) -> None:
        if self.cancelled and not self.scope.cancel_scope.cancel_called:
            self.cancelled.clear()
        if not call.record.replayed:
            self.count += 1
        call.record.number = self.count
        self.state.write(call.record)
        if call.kind == "model" and not (self.first_request or call.outer):
            self.first_request = call.record

    def close(self, call: PendingCall, returned: Returned | None = None) -> None:
        """Ends a call: with success, unless `returned` has an error."""
        self.driven.pop(call, None)
        versions = self.sources.end_edit(call) if self.sources else None
        try:
            if not self.is_running(call.record):
                return  # The run was abandoned around it.
            write_returned(self.state, call, returned or Returned(call.record), versions)
            if call.kind == "model":
                self.replies.last_result = None if call.requests else call.result
            if call.reply:
                self.replies.count(call)
            if self.hidden.open and call.has_failed:
                self.hidden.forget(call.record)
            elif self.hidden.open:
                self.hidden.update(call)
        finally:
            for stage in self.effect_stages if call.effect else self.stages:
                stage.close(call)

    def fail(self, call: PendingCall, error: BaseException) -> None:
        kind, scope = classify(error, is_model=call.kind == "model").kind, self.scope
        returned, is_from_inside = Returned(call.record, kind), id(error) in self._raised
        if isinstance(error, call.not_run) or is_pause(error):
            returned.error = "denied"
        elif kind in NEVER_RAN:
            # Only the tool itself can say that it has done nothing. A status or an inner call's error cannot.
            returned.may_have_run = is_from_inside or not all(isinstance(leaf, ToolError) for leaf in leaves(error))
        is_stopped = scope.cancel_scope.cancel_called or scope.is_closing
        if returned.error == "cancelled" and (is_stopped or is_being_cancelled(error)):
            call.was_cancelled = True
            self.cancelled.append(call.record)
            returned.error, when = ("timeout", "time ran out") if scope.expired() else ("cancelled", "it was cancelled")
            returned.message = f"it had not returned when {when}"
        else:
            self.blame(call.record, error)
            returned.message = None if is_from_inside else message_of(error, origin(error) or caller())
        call.error, call.has_failed = error, True
        self.close(call, returned)
        call.error = None  # Its traceback holds the call.

    def blame(self, call: Call, error: BaseException) -> None:
        self.failed.append((error, call))
        self._raised.add(id(error))

    # An HTTP request that is inside no call is a call of its own.

    def begin_request(self, call: PendingCall) -> None:
        with self.state.transaction.lock:
            self.draft(call)
            self.open(call)
            self._last_unmarked = call.record

    def end_request(self, call: PendingCall, error: BaseException | None) -> None:
        with self.state.transaction.lock:
            if error:
                self.fail(call, error)
            else:
                self.close(call)

    def blame_last_request(self, raised: BaseException) -> ErrorKind | None:
        """A client raises its own exception for such a request. If this is one, gives the kind of that failure."""
        error, call = self.failed[-1] if self.failed else (None, None)
        if not (error and call and call is self._last_unmarked):
            return None
        kind, seen = classify(error).kind, classify(raised).kind
        if seen == kind or (kind, seen) == ("malformed", "crash"):  # Whatever reads a garbled reply may break.
            self.blame(call, raised)
            return kind
        return None

    # A scripted step only takes time. If no stage acts on it, it needs no pipeline, and its agent writes `Returned`.

    def is_plain(self, tool: str) -> bool:
        return not any(stage.acts_on(tool, self.count + 1) for stage in self.stages)

    def begin_plain(self, tool: str, source: str | None, premises: Sequence[Entry]) -> Call:
        started = self.started
        self.count += 1
        record = Call(started.task, started.attempt, started.session, self.count, tool, source, None, premises)
        return self.state.write(record)

    def fail_plain(self, record: Call, error: BaseException) -> None:
        call = PendingCall(record.tool)
        call.record = record
        self.fail(call, error)


def is_being_cancelled(error: BaseException) -> bool:
    """Whether a cancellation comes from a scope around the call, and not from the tool."""
    return is_cancellation(error) and anyio.current_effective_deadline() == -math.inf
