"""The HTTP requests of one attempt, and what its models replied.

A request belongs to the call that it is inside. One that is inside none is a call of its own, named `model` if it goes
to a model, and otherwise by its method and path.
"""

import math
from collections.abc import Sequence
from urllib.parse import urlsplit

from relevo.agents.calls.call_log import CallLog
from relevo.agents.calls.pending_call import PendingCall, Stage, enclosing_call
from relevo.agents.calls.replies import error_in, is_left_by_choice
from relevo.agents.errors import ToolError, kind_of_status
from relevo.agents.state import MODEL
from relevo.agents.wire import Answer, Chunk, Exchange, Request, Response, conversation_of, is_telemetry, reply_of
from relevo.agents.wire.exchange import parse_json
from relevo.schemas.secrets import scrub_text
from relevo.schemas.text import one_line

_ACCEPTED = Response(200, {"content-type": "application/json"}, (Chunk(0, b"{}"),))
_FAILURES = (401, 403, 408, 429, *range(500, 600))
"""Any other status may be just what the program wanted to know, as a 404 often is."""


class RequestHandler:
    """The wire's handler inside one attempt. It is called in whatever thread makes the request."""

    __slots__ = ("_calls", "_owners", "_stages")

    def __init__(self, calls: CallLog) -> None:
        self._calls = calls
        self._stages = calls.stages
        self._owners: dict[Exchange, PendingCall] = {}

    def answer(self, exchange: Exchange) -> Answer:
        request = exchange.request
        if self._calls.scope.is_over or is_telemetry(request):
            if not any(stage.is_offline for stage in self._stages):
                return None
            return _ACCEPTED if is_telemetry(request) else Response(ending="refused")
        call = enclosing_call.get()
        while call and not self._calls.is_running(call.record):  # A background task may outlive its call.
            call = call.outer
        if call in self._calls.awaiting_requests:
            self._calls.awaiting_requests.remove(call)
        elif self._calls.awaiting_requests and conversation_of(request):
            call = next((each for each in self._calls.awaiting_requests if each.outer is call), call)
        if call is None:
            call = _as_call(request)
            self._calls.begin_request(call)
        call.requests += 1
        self._owners[exchange] = call
        self._calls.replies.note_request(exchange)
        try:
            return self._ask(self._stages, call, exchange)
        except BaseException as error:
            del self._owners[exchange]
            if call.is_unmarked:
                self._calls.end_request(call, error)
            raise

    def _ask(self, stages: Sequence[Stage], call: PendingCall, exchange: Exchange) -> Answer:
        if not stages:
            return None
        return stages[0].answer(call, exchange, lambda: self._ask(stages[1:], call, exchange))

    def ended(self, exchange: Exchange) -> None:
        if not (call := self._owners.pop(exchange, None)):
            return
        for stage in self._stages:
            stage.ended(call, exchange)
        note_exchange(self._calls, call, exchange)


def note_exchange(calls: CallLog, call: PendingCall, exchange: Exchange) -> None:
    """Takes in what came of a call's request. That ends the call, if it was unmarked."""
    request, error = exchange.request, _error_in(exchange)
    with calls.state.transaction.lock:
        if reply := reply_of(request, exchange.response):
            calls.replies.note(call, reply, exchange)
        elif conversation_of(request):
            calls.replies.note_failure(exchange)
        if call.is_unmarked:
            calls.end_request(call, error)
        if reply and not (error or is_left_by_choice(exchange, reply)):
            error = error_in(reply)
        if error or calls.hidden.open:
            calls.hidden.note(call, request, error)


def _as_call(request: Request) -> PendingCall:
    if conversation := conversation_of(request):
        last = conversation.turns[-1].text if conversation.turns else ""
        return PendingCall(MODEL, is_unmarked=True, arguments={"model": conversation.model, "last_message": last})
    url = urlsplit(scrub_text(request.url))
    return PendingCall(f"{request.method} {url.path or '/'}", is_unmarked=True, arguments={"url": url.geturl()})


def _error_in(exchange: Exchange) -> ToolError | None:
    response, is_models = exchange.response, conversation_of(exchange.request) is not None
    status, ending = response.status, response.ending
    if status is None and ending in ("silence", "timed_out"):
        has_timed_out = response.wait >= (exchange.request.timeout or math.inf)
        has_timed_out |= ending == "timed_out" or exchange.has_timed_out
        return ToolError("timeout" if has_timed_out else "cancelled", "the server did not answer")
    if status is None or (ending == "broken" and is_models):
        return ToolError("crash", f"the connection was {ending}")
    if status in _FAILURES or (status >= 400 and is_models):
        text = response.body[:10_000].decode(errors="replace")
        return ToolError(kind_of_status(status, text) or "crash", f"HTTP {status}: {one_line(text, 300)}")
    is_json = status == 200 and ending == "clean" and "application/json" in response.headers.get("content-type", "")
    is_unread = is_json and (is_models or exchange.is_struck) and not reply_of(exchange.request, response)
    if is_unread and parse_json(response.body) is None:
        return ToolError("malformed", "the reply is not JSON")
    return None
