"""The stage that makes a call fail in the way that a fault describes.

A call that makes HTTP requests is struck on the wire: its first request, and the client's repeats of that. So it raises
what the real client raises. Any other call does not run, and raises one of Python's or Relevo's own exceptions.
"""

import asyncio
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import cast

import anyio

from relevo.agents import wire
from relevo.agents.calls.fingerprint import Fingerprint
from relevo.agents.calls.pending_call import PendingCall, Stage
from relevo.agents.errors import EarlyReturn, Halted, ToolError
from relevo.agents.session import AttemptFailure
from relevo.agents.state import FaultInjected, Journal, Started, State, Warned
from relevo.agents.wire import Answer, Chunk, Exchange, Request, Response, WireFault
from relevo.schemas.fault import Fault
from relevo.schemas.outcome import ErrorKind
from relevo.schemas.text import one_line

MAX_STRIKES = 100
"""An attempt that repeats a call so often, in an outage that never ends, is stopped."""
_MAX_SHOWN_CHARS = 200
_ERRORS: dict[str, tuple[ErrorKind, str]] = {
    "rate_limit": ("rate_limit", "too many requests"),
    "denied": ("denied", "permission denied"),
    "malformed": ("malformed", "the reply could not be parsed"),
    "overflow": ("overflow", "the context window is full"),
    "truncated": ("incomplete", "the reply was cut off at its output limit"),
    "cut_stream": ("malformed", "the stream ended before the reply did"),
    "broken_stream": ("crash", "the connection broke in the middle of the reply"),
}
_NOT_ON_THE_WIRE = ("cancel", "silent", "malformed", "returns")
_CHANGE_THE_RESPONSE = ("slow", "lost_reply", "truncated", "cut_stream", "broken_stream")


def is_model_call(call: PendingCall) -> bool:
    """With no recording, these are the calls that are expected to make requests."""
    return call.kind == "model" and call.fn is not None


class FaultInjector:
    """A run's faults. It gives a stage to each attempt that any of them is aimed at."""

    def __init__(self, faults: Sequence[Fault], uses_http: Callable[[PendingCall], bool] = is_model_call) -> None:
        self.uses_http = uses_http
        self.outages: defaultdict[str, dict[Hashable, tuple[Fault, float]]] = defaultdict(dict)
        """For each task, by what marks a repeat of the struck call, the fault and its end."""
        self._order = {fault: place for place, fault in enumerate(dict.fromkeys(faults))}
        self._globs = [(fault, glob(fault.task)) for fault in self._order if "*" in fault.task]
        self._by_task: defaultdict[str, list[Fault]] = defaultdict(list)
        for fault in self._order:
            self._by_task[fault.task].append(fault)

    def __call__(self, state: State, started: Started) -> Stage | None:
        if not self._globs and started.task not in self._by_task:
            return None
        matched = [fault for fault, pattern in self._globs if pattern.fullmatch(started.task)]
        aimed = dict.fromkeys(self._by_task.get(started.task, []) + matched)
        due = sorted((fault for fault in aimed if _is_due(fault, started.attempt)), key=self._order.__getitem__)
        outages = self.outages[started.task]
        return _Faults(state, due, outages, self.uses_http) if due or outages else None

    def warnings(self, journal: Journal) -> Iterator[str]:
        struck = {strike.fault for strike in journal.of(FaultInjected)}
        for fault in self._order:
            if str(fault) not in struck:
                yield f"{_named(fault)} never struck; check that its task makes that call in that attempt"


class _Faults(Stage):
    """The faults of one attempt. Each strikes one call, unless it is an outage. The first on a call wins."""

    def __init__(
        self,
        state: State,
        faults: list[Fault],
        outages: dict[Hashable, tuple[Fault, float]],
        uses_http: Callable[[PendingCall], bool],
    ) -> None:
        self._state = state
        self._waiting = faults
        self._outages = outages
        self._uses_http = uses_http
        self._aimed: dict[PendingCall, Fault] = {}
        self._noted: set[PendingCall] = set()
        self._requests: dict[Hashable, tuple[PendingCall, Fault]] = {}
        """The requests that have been struck."""
        self._strikes: Counter[Fault] = Counter()

    def acts_on(self, tool: str, number: int) -> bool:
        return bool(self._outages) or any(fault.at in (number, tool) for fault in self._waiting)

    async def before(self, call: PendingCall) -> None:
        fault = self._aimed_at(call) or (self._outage_of(_repeat_mark(call)) if self._outages else None)
        if fault is None:
            return
        if self._strikes[fault] >= MAX_STRIKES and self.failure:
            await anyio.Event().wait()  # The agent has caught even `Halted`. Its loop must not spin.
        self._refuse_if_impossible(fault, call)
        self._aimed[call] = fault
        if fault.kind not in _NOT_ON_THE_WIRE and self._uses_http(call):
            call.is_struck = True
            return
        self._note(call, fault)
        await _before_tool(fault, call.tool)
        if fault.value is not None:
            value = json.loads(fault.value)  # Parsed at each strike, as the agent may change what it gets.
            call.answer(call.from_value(value) if call.from_value else value)
            if call.effect:
                self._warn(call, f"the effect {call.tool} did not run, but counts as done: {_named(fault)} answered it")

    async def after(self, call: PendingCall) -> None:
        fault = self._aimed.pop(call, None)
        if fault and not call.is_struck:
            _after_tool(fault, call.tool)
        elif fault and call not in self._noted and (not call.requests or fault.kind in ("slow", "lost_reply")):
            self._note(call, fault)  # It has used no HTTP after all, or a client whose responses cannot be changed.
            await strike(fault, call.tool)

    def answer(self, call: PendingCall, exchange: Exchange, later_stages: Callable[[], Answer]) -> Answer:
        request, fault = exchange.request, self._fault_on(call, exchange.request)
        usual = later_stages()
        if fault is None:
            return usual

        def struck(response: Response) -> Response:
            changed = _on_the_wire(fault, request, response)
            if changed:
                exchange.is_struck = True
                self._requests[_identity(request)] = call, fault
                self._note(call, fault, request)
                _raise_if_stopped(fault)
            return changed or response

        if isinstance(usual, Response):
            return struck(usual)
        return struck if fault.kind in _CHANGE_THE_RESPONSE else struck(Response())

    def _fault_on(self, call: PendingCall, request: Request) -> Fault | None:
        first, fault = self._requests.get(_identity(request), (None, None))
        # Each unmarked request is a call, so only this header of the providers' clients shows a repeat.
        is_repeat = first is call or (call.is_unmarked and request.headers.get("x-stainless-retry-count", "0") != "0")
        if fault and is_repeat and fault.outage is None:
            return fault
        if call.is_unmarked:
            return self._aimed_at(call) or self._outage_of(_request_mark(request))
        if call.is_struck and call not in self._noted and call in self._aimed:
            return self._aimed[call]
        return self._outage_of(_request_mark(request))

    def _aimed_at(self, call: PendingCall) -> Fault | None:
        fault = next((fault for fault in self._waiting if fault.at in (call.record.number, call.tool)), None)
        if fault:
            self._waiting.remove(fault)
        return fault

    def _outage_of(self, mark: Hashable) -> Fault | None:
        fault, end = self._outages.get(mark, (None, 0))
        return fault if self._state.now() < end else None

    def _note(self, call: PendingCall, fault: Fault, request: Request | None = None) -> None:
        record = call.record
        if fault.outage is not None:
            end = math.inf if fault.outage == "ever" else self._state.now() + fault.outage
            if request:
                self._outages.setdefault(_request_mark(request), (fault, end))
            if not (request and call.kind == "model") and not call.is_unmarked:
                self._outages.setdefault(_repeat_mark(call), (fault, end))
        if call not in self._noted or fault.outage is not None:
            self._noted.add(call)
            self._state.write(
                FaultInjected(record.task, record.attempt, record.number, record.tool, fault.kind, str(fault))
            )
        self._strikes[fault] += 1
        if self._strikes[fault] >= MAX_STRIKES and fault.outage in ("ever", None):
            self.failure = AttemptFailure("timeout", f"it was stopped after {MAX_STRIKES} tries of {call.tool}", record)
            raise Halted

    def _refuse_if_impossible(self, fault: Fault, call: PendingCall) -> None:
        why = call.why_not_fault(fault) if call.why_not_fault else None
        if why:
            message = f"cannot inject {_named(fault)}: {why}"
            self._warn(call, message)  # The agent may catch the error.
            raise ToolError("denied", message)  # This kind is not retried, and leaves no effect in doubt.

    def _warn(self, call: PendingCall, message: str) -> None:
        self._state.write(Warned(message, task=call.record.task))


def _identity(request: Request) -> Hashable:
    return request.method, request.url, request.body


def _repeat_mark(call: PendingCall) -> Hashable:
    return call.tool, call.outer and call.outer.tool, Fingerprint(call.identified_by).digest


def _request_mark(request: Request) -> Hashable:
    """A model request is repeated by one at the same turn of the same conversation, whatever notes a retry adds."""
    if not (sent := wire.conversation_of(request)):
        return _identity(request)
    prompt = sent.turns[0].text.partition("\n\n")[0] if sent.turns else ""
    return request.url, sent.model, sent.system, prompt, sum(turn.role == "assistant" for turn in sent.turns)


def _on_the_wire(fault: Fault, request: Request, usual: Response) -> Response | None:
    if fault.kind == "timeout":
        return Response(ending="timed_out")
    if fault.kind in _NOT_ON_THE_WIRE:  # Only for an unmarked request, which has no other place to fail in.
        return Response(200, {"content-type": "application/json"}, (Chunk(0, (fault.value or '{"').encode()),))
    response = wire.strike(cast(WireFault, fault.kind), request, usual, delay=fault.delay)
    if response and fault.kind == "rate_limit":
        wait = {} if fault.retry_after is None else {"retry-after": f"{fault.retry_after:.12g}"}
        return replace(response, headers={"content-type": "application/json", **wait})
    return response


def _named(fault: Fault) -> str:
    return f"the fault {one_line(str(fault), _MAX_SHOWN_CHARS)}"


async def strike(fault: Fault, tool: str) -> None:
    """Does all that a fault does, from inside a tool that has finished its work."""
    await _before_tool(fault, tool)
    _after_tool(fault, tool)


async def _before_tool(fault: Fault, tool: str) -> None:
    await anyio.sleep(fault.delay if fault.kind == "slow" else 0)  # A real failure also yields before it raises.
    _raise_if_stopped(fault)
    match fault.kind:
        case "hang":
            await anyio.Event().wait()
        case "timeout":
            raise TimeoutError(f"{tool} did not answer")
        case "crash":
            raise RuntimeError(f"{tool} broke unexpectedly")
        case kind if kind in _ERRORS:
            raise ToolError(*_ERRORS[kind], fault.retry_after)


def _raise_if_stopped(fault: Fault) -> None:
    if fault.kind == "cancel":
        raise asyncio.CancelledError
    if fault.kind == "silent":
        raise EarlyReturn


def _after_tool(fault: Fault, tool: str) -> None:
    if fault.kind == "lost_reply":
        raise TimeoutError(f"the reply from {tool} was lost")


def _is_due(fault: Fault, attempt: int) -> bool:
    times = math.inf if fault.times == "always" else fault.times
    return fault.attempt <= attempt < fault.attempt + times


def glob(pattern: str) -> re.Pattern[str]:
    """A pattern for a task's path, in which `*` matches any text."""
    first, *rest = map(re.escape, pattern.split("*"))
    # Atomic groups, so that many stars cannot make matching take exponential time.
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    last = f".*{rest[-1]}" if rest else ""
    return re.compile(first + middle + last)
