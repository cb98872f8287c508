"""Answering a contained run's requests from a recording, and striking them with faults. This runs inside the run."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, NoReturn, cast
from urllib.parse import urlsplit

from relevo.agents.recording import Recording, replayed_subprocesses, scrub_request
from relevo.agents.recording.matcher import StepIndex, StepMatcher
from relevo.agents.recording.steps import Question, RecordedStep, identity
from relevo.agents.wire import (
    Chunk,
    Exchange,
    Origin,
    Request,
    Response,
    WireFault,
    history_error,
    intercept,
    is_telemetry,
    prepare,
    refusal_of,
    shortened,
    strike,
)
from relevo.schemas.fault import Fault
from relevo.schemas.text import one_line
from relevo.sim.program.contained import stop

MAX_ATTEMPTS = 200
"""A call that has failed this often is taken to be retried without end."""
_MAX_REPEATS = 2 * MAX_ATTEMPTS
_ACCEPTED = Response(200, {"content-type": "application/json"}, (Chunk(0, b"{}"),))


class FaultPlan(NamedTuple):
    """What to do to one run."""

    faults: Mapping[int, Sequence[Fault]] = {}
    """By the place of the step that they are aimed at."""
    is_control: bool = False
    """Each partial reply comes with a normal stop reason, as if it were whole."""


@dataclass(slots=True)
class Sent:
    """One request of a run."""

    identity: bytes
    origin: Origin
    started: float
    place: int | None = None
    """That of its step, if it has one."""
    attempt: int = 1
    changed: Request | None = None
    """The request, scrubbed, unless it is just its step's own."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """Only of a tool's request, which may have an idempotency key."""
    ended: float | None = None
    fault: Fault | None = None
    status: int | None = None
    is_whole: bool = False
    """The program got the whole recorded reply."""
    refusal: str | None = None
    """Why the provider refused its history."""


@dataclass
class Traffic:
    """All the requests of a run, and why the replay stopped it, if it did."""

    sent: list[Sent] = field(default_factory=list)
    stopped: Literal["off_recording", "endless"] | None = None
    closest: int | None = None
    """The place of the step that is most like a last request which is off the recording."""


class Replay:
    """The sandbox's hook."""

    def __init__(self, steps: Sequence[RecordedStep], recording: Recording, folder: str) -> None:
        self.script = StepIndex(steps)
        self.subprocesses = recording.subprocesses
        self.folder = folder
        self.replies = {step.reply.id: step.reply for step in steps if step.reply and step.reply.id}
        self.lax_routes = {step.question.route for step in steps if history_error(step.exchange.request)}
        """A compatible server may accept a history that the provider would not. Then none is refused."""

    def prepare(self) -> None:
        prepare()

    def __call__(self, plan: FaultPlan) -> Callable[[], Traffic]:
        handler = _Answerer(self, plan)
        stack = ExitStack()
        stack.enter_context(intercept(handler, root=self.folder))
        stack.enter_context(replayed_subprocesses(self.subprocesses, handler.miss_command))

        def finish() -> Traffic:
            handler.is_over = True
            stack.close()
            return handler.traffic

        return finish


class _Answerer:
    def __init__(self, replay: Replay, plan: FaultPlan) -> None:
        self._replay = replay
        self.traffic = Traffic()
        self.is_over = False
        self._plan = plan
        self._matcher = StepMatcher(replay.script)
        self._attempts: Counter[int | None] = Counter()
        self._failures: Counter[int | None] = Counter()
        self._first_struck: dict[tuple[Fault, int], Exchange] = {}
        self._under_way: dict[Exchange, tuple[Sent, RecordedStep | None]] = {}

    def answer(self, exchange: Exchange) -> Response:
        request = exchange.request
        sent = Sent(identity(request), exchange.origin, exchange.started)
        step = self._matcher.exact(sent.identity, sent.origin)
        if step is None and is_telemetry(request):
            return _ACCEPTED
        self.traffic.sent.append(sent)
        found = step or self._look_up(scrub_request(request), sent)
        if isinstance(found, RecordedStep):
            step, sent.place = found, found.place
            sent.headers = {} if step.reply else request.headers
        self._attempts[sent.place] += 1
        sent.attempt = self._attempts[sent.place]
        self._under_way[exchange] = sent, step
        response = self._play(found, sent, exchange) if isinstance(found, RecordedStep) else found
        self._stop_if_endless(sent)
        return response

    def _look_up(self, request: Request, sent: Sent) -> RecordedStep | Response:
        """The step of a request that may have changed, or the provider's refusal. With neither, the run ends."""
        if step := self._matcher.exact(identity(request), sent.origin):
            return step
        sent.changed, question = request, Question.of(request)
        previous = self._replay.replies.get(question.follows)
        if question.route not in self._replay.lax_routes and (refusal := refusal_of(request, previous)):
            sent.refusal = history_error(request, previous)
            return refusal
        if step := self._matcher.nearest(question, sent.origin):
            return step
        closest = self._matcher.closest(question)
        self.traffic.closest = closest.place if closest else None
        return self._stop("off_recording", f"no recorded request is like this one ({question.tool}: {question.news})")

    def ended(self, exchange: Exchange) -> None:
        sent, step = self._under_way.pop(exchange, (None, None))
        if sent is None:
            return
        taken = exchange.response
        sent.ended, sent.status = None if self.is_over else exchange.ended, taken.status
        if (taken.status or 0) >= 400:  # urllib closes an error only with its exception: after a backoff, or never.
            sent.ended = exchange.started + taken.wait
        if step and taken.status is not None and (sent.fault is None or sent.fault.kind == "slow"):
            sent.is_whole = not taken.is_event_stream or len(taken.body) >= len(step.exchange.response.body)
        if step and sent.is_whole:
            self._matcher.answered(step)
        elif step and self._first_struck:
            self._matcher.failed(step, exchange.origin)

    def miss_command(self, command: str) -> NoReturn:
        self._stop("off_recording", f"the recording has no such command ({command})")

    def _play(self, step: RecordedStep, sent: Sent, exchange: Exchange) -> Response:
        recorded = step.exchange.response
        for fault in self._plan.faults.get(step.place, ()):
            if self._is_due(fault, step, sent.attempt, exchange):
                if self._plan.is_control:
                    struck = shortened(exchange.request, recorded)
                else:
                    kind = cast(WireFault, fault.kind)
                    struck = strike(kind, exchange.request, recorded, delay=fault.delay, retry_after=fault.retry_after)
                if struck:
                    sent.fault = fault
                    self._matcher.failed(step, exchange.origin)
                    return struck
        return recorded

    def _is_due(self, fault: Fault, step: RecordedStep, attempt: int, exchange: Exchange) -> bool:
        if attempt < fault.attempt:
            return False
        first = self._first_struck.setdefault((fault, step.place), exchange)
        if first is exchange:
            return True
        if _is_fallback(fault, first.request, exchange.request):
            return False
        if fault.times == "always" or attempt < fault.attempt + fault.times:
            return True
        return exchange.started - first.started < (math.inf if fault.outage == "ever" else fault.outage or 0)

    def _stop_if_endless(self, sent: Sent) -> None:
        if sent.fault or sent.refusal:
            self._failures[sent.place] += 1
            if self._failures[sent.place] >= MAX_ATTEMPTS:
                self._stop("endless", f"it had sent one failing request {MAX_ATTEMPTS} times, and was still trying")
        elif sent.attempt > _MAX_REPEATS:
            self._stop("off_recording", "it asks again and again, and the recording has only the same reply")

    def _stop(self, why: Literal["off_recording", "endless"], detail: str) -> NoReturn:
        self.traffic.stopped = why
        stop(one_line(detail, 160))


def _is_fallback(fault: Fault, first: Request, repeat: Request) -> bool:
    """An outage does not follow a call to another server or model, nor an overflow to a shorter request."""
    if first.body == repeat.body and first.url == repeat.url:
        return False
    if fault.kind == "overflow" and len(repeat.body) < len(first.body):
        return True
    is_same_server = urlsplit(first.url).netloc == urlsplit(repeat.url).netloc
    return not is_same_server or Question.of(first).model != Question.of(repeat).model
