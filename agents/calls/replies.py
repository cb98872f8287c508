"""What follows from the models' replies in one attempt: their tokens, and whether the last one was left unfinished."""

from relevo.agents.calls.pending_call import PendingCall
from relevo.agents.calls.tokens import Meter
from relevo.agents.errors import ToolError
from relevo.agents.session import MAX_ANSWER_CHARS, AttemptFailure, as_text
from relevo.agents.state import Started, State
from relevo.agents.wire import Exchange, Reply, why_unfinished


def error_in(reply: Reply | None) -> ToolError | None:
    """Why a reply is no answer. None if it is one, or if nothing is known of it."""
    return None if reply is None or reply.finished else ToolError(*why_unfinished(reply))


class Replies:
    """An unfinished reply stands until the agent has asked again, and has got a finished one."""

    def __init__(self, state: State, started: Started) -> None:
        self.last: Reply | None = None
        self.last_result: object = None
        """What the last model request returned, unless the wire has seen its reply."""
        self.unfinished: AttemptFailure | None = None
        self.said = ""
        """The text of all the replies, but for those of inner agents."""
        self.failed: tuple[object, int] = None, 0
        """The body of the last model request, if it failed, and how many times in a row it did."""
        self.unclaimed = 0
        """How many requests of the agent's own have been counted, less those that it has counted itself since."""
        self._state = state
        self._started = started
        self._meter: Meter | None = None
        self._uncounted: dict[PendingCall, list[Reply]] = {}
        self._asked_since: set[Exchange] = set()
        """The requests that began after the unfinished reply. One that ran beside it says nothing of it."""

    def asks_for(self, tool: str) -> bool:
        """Whether the last reply names a tool."""
        if self.last and any(each.name == tool for each in self.last.calls):
            return True
        return self.last_result is not None and f'"{tool}"' in as_text(self.last_result)

    def note_request(self, exchange: Exchange) -> None:
        if self.unfinished:
            self._asked_since.add(exchange)

    def note_failure(self, exchange: Exchange) -> None:
        body, (earlier, count) = exchange.request.body, self.failed
        self.failed = body, count + 1 if body == earlier else 1

    def note(self, call: PendingCall, reply: Reply, exchange: Exchange | None = None) -> None:
        """A stream's reply may come after its call has ended."""
        with self._state.transaction.lock:
            self.last = call.reply = reply
            self.failed = None, 0
            outer = call.record.inside
            if reply.text and call.kind == "model" and not (outer and outer.task == call.record.task):
                self.said = f"{self.said[-MAX_ANSWER_CHARS:]}\n{reply.text}" if self.said else reply.text
            if reply.finished and (exchange is None or exchange in self._asked_since):
                self.unfinished = None
            elif (error := error_in(reply)) and not (exchange and is_left_by_choice(exchange, reply)):
                self.unfinished = AttemptFailure(error.kind, error.message, call.record)
                self._asked_since.clear()
            if any(reply.usage) and not call.read_reply:
                self.unclaimed += 1
            self._uncounted.setdefault(call, []).append(reply)
            if call.record not in self._state.tasks.by_path[call.record.task].in_flight:
                self.count(call)

    def count(self, call: PendingCall) -> None:
        """Writes the tokens of a call that has ended."""
        for reply in self._uncounted.pop(call, ()):
            self._meter = self._meter or Meter(self._state, self._started)
            self._meter.count(call.record, reply)


def is_left_by_choice(exchange: Exchange, reply: Reply) -> bool:
    """The agent stopped reading a stream, or started a background job that it will ask about later."""
    is_job = exchange.request.json.get("background") and not exchange.request.json.get("stream")
    return reply.stop_reason is None and bool(is_job or exchange.response.ending == "silence")
