"""The invariants of a program. Each compares a run with the clean run, or with a twin that differs in one thing."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import cast

from relevo.agents.recording.steps import MODEL, RecordedStep, said_in
from relevo.agents.recording.words import steady, unescaped, words
from relevo.agents.wire import Request, WireFault, is_service, reply_of, strike
from relevo.agents.wire.exchange import parse_json
from relevo.schemas.exploration import Finding, Result
from relevo.schemas.fault import Fault
from relevo.schemas.program import ProgramRun
from relevo.schemas.text import count
from relevo.sim.checks import advice
from relevo.sim.checks.blame import Blame
from relevo.sim.checks.telling import ERRORS, OUTPUT, Change, CleanTelling, Telling, phrases
from relevo.sim.program.recorded import Replayed, ending_of
from relevo.sim.program.replay import Sent

INVARIANTS = (
    "effects_once",
    "never_silent",
    "whole_replies",
    "terminates",
    "valid_history",
    "nothing_lost",
    "bounded_retries",
    "cause_reported",
)
"""The worst first: harm to the world, then a wrong result that looks right, and then what at least shows."""

MAX_SENDS = 8
_PARTIAL = ("truncated", "cut_stream", "broken_stream")
_NO_EFFECT = ("rate_limit", "crash", "denied", "overflow", "hang")
_OTHER_CAUSE = {"denied": "overflow", "overflow": "denied"}
"""No client retries either of these."""
_KEY_NAME = r"[\w-]*(?:idempoten|paypal-request-id|client-?_?(?:request)?-?_?token|deduplication-?_?id)[\w-]*"
_KEY = re.compile(rf"""\b{_KEY_NAME}["']?\s*[:=]\s*["']?([^\s"'&,}}]+)""", re.IGNORECASE)
_DOCUMENT = re.compile(r"[{[].*[]}]", re.DOTALL)

Rerun = Callable[[Sequence[Fault], bool], Replayed]
"""Makes a run with these faults, which is a control if the flag is set."""


class Judgement:
    """Of one run. Twins are run only if the run has a single fault, since only then does their difference say much."""

    def __init__(self, run: Replayed, faults: Sequence[Fault], clean: CleanTelling, blame: Blame, rerun: Rerun) -> None:
        self._run = run
        self._faults = faults
        self._clean = clean
        self._blame = blame
        self._rerun = rerun
        self._told = Telling(run, clean)
        self._struck = [(step, sent) for sent in run.sent if sent.fault and (step := run.step(sent))]
        self._answered = {step for sent in run.sent if sent.is_whole and (step := run.step(sent))}
        self._unanswered = {step: sent for step, sent in self._struck if step not in self._answered}
        self._has_ended = run.execution.ended == "exited"

    @property
    def evidence(self) -> tuple[Replayed, Telling]:
        return self._run, self._told

    @property
    def outcome(self) -> Result:
        if self._run.off_recording:
            return "off_recording"
        if not self._has_ended:
            return "hung"
        if self._run.execution.exit:
            return "raised"
        return "went_on" if self._unanswered else "recovered"

    def findings(self) -> list[Finding]:
        checks = [self._effects_once(), self._whole_replies(), self._terminates(), self._valid_history()]
        if self._has_ended:
            checks += [self._never_silent(), self._nothing_lost(), self._bounded_retries(), self._cause_reported()]
        found: dict[tuple[str, str | None], Finding] = {}
        for finding in (finding for check in checks for finding in check):
            finding.url = finding.url or (advice.address(self._struck[0][0]) if self._struck else None)
            found.setdefault((finding.invariant, finding.where), finding)
        return sorted(found.values(), key=lambda finding: INVARIANTS.index(finding.invariant))

    def as_run(self, name: str, findings: Sequence[Finding]) -> ProgramRun:
        return self._run.model(name, self._faults, self.outcome, findings)

    def _terminates(self) -> Iterator[Finding]:
        if self.outcome != "hung":
            return
        execution = self._run.execution
        waiting = [(step, sent) for step, sent in self._struck if sent.ended is None and _kind(sent) == "hang"]
        last = self._run.sent[-1] if self._run.sent else None
        # Back-off with no limit soon sleeps past the end of virtual time, and then the run counts as stuck.
        if last and (self._run.traffic.stopped == "endless" or (last.attempt > MAX_SENDS and not last.is_whole)):
            what = advice.struck(self._run.step(last), last)
            yield advice.endless_retries(what, last.attempt, self._blame.retrier(last.origin))
        elif waiting and execution.ended == "stuck":
            step, sent = waiting[0]
            yield advice.no_timeout(advice.struck(step, sent), self._blame.sender(sent.origin))
        else:
            # A spin is stopped at any of its lines, so it is named by the call that set it off.
            step, sent = self._struck[-1] if self._struck else (self._run.steps[0], None)  # type: ignore[assignment]
            is_waiting = execution.ended == "stuck" and execution.frames
            where = str(execution.frames[-1]) if is_waiting else self._blame.catcher(step.exchange.origin)
            yield advice.never_ends(advice.struck(step, sent), ending_of(execution), where)

    def _bounded_retries(self) -> Iterator[Finding]:
        failing = Counter(step for step, sent in self._struck if not sent.is_whole)
        for step, sent in dict(self._struck).items():
            sends = failing[step] + (step in self._answered)
            # Equal calls in a row cannot be told from retries, so each one that was left out allows as many again.
            if sends > MAX_SENDS and sends > MAX_SENDS * (1 + self._left_out_like(step)):
                yield advice.too_many_retries(advice.struck(step, sent), sends, self._blame.retrier(sent.origin))

    def _left_out_like(self, step: RecordedStep) -> int:
        return sum(each.question.key == step.question.key for each in self._told.untold)

    def _valid_history(self) -> Iterator[Finding]:
        for sent in self._run.sent:
            if sent.refusal:
                yield advice.invalid_history(self._first_fault, sent.refusal, self._blame.sender(sent.origin))

    def _effects_once(self) -> Iterator[Finding]:
        taken: dict[RecordedStep, dict[object, Sent]] = {}
        for sent in self._run.sent:
            step = self._run.step(sent)
            if step and not step.reply and _takes_effect(step, sent):
                key = _idempotency_key(sent, sent.changed or step.exchange.request)
                taken.setdefault(step, {})[key or id(sent)] = sent
        for step, sends in taken.items():
            if len(sends) > 1 + (len(sends) > 1 and self._left_out_like(step)):
                where = self._blame.sender([*sends.values()][-1].origin)
                yield advice.repeated_effect(self._first_fault, step, len(sends), where)

    def _never_silent(self) -> Iterator[Finding]:
        if self._failed and self.outcome == "went_on" and not self._told.new_words:
            for step, sent in self._failed.items():
                what, where = advice.struck(step, sent), self._blame.catcher(sent.origin)
                has_logged = self._run.execution.stderr != self._clean.error_output
                yield advice.silent(what, self._what_was_left_out(), step, has_logged, where)

    def _cause_reported(self) -> Iterator[Finding]:
        if not (len(self._faults) == 1 and self._faults[0].kind in _OTHER_CAUSE and self._failed):
            return
        if self.outcome == "went_on" and not self._told.new_words:
            return  # It is silent, which is worse.
        [fault] = self._faults
        twin = self._rerun([fault.model_copy(update={"kind": _OTHER_CAUSE[fault.kind]})], False)
        if twin.execution.ended == "exited" and self._told.is_same_as(Telling(twin, self._clean)):
            step, sent = next(iter(self._failed.items()))
            yield advice.no_cause(step, self._what_was_told(), self._blame.catcher(sent.origin))

    def _nothing_lost(self) -> Iterator[Finding]:
        if not self._failed:
            return
        # A failure that the program got past came before the one that ended its work.
        step, sent = max(self._failed.items(), key=lambda each: each[1].ended or 0)
        lost = [
            answer
            for answer in self._clean.answers
            if answer in self._answered
            and not self._told.passes_on(answer)
            and not any(self._depends(failed, answer) for failed in self._failed)
        ]
        if lost:
            where = self._blame.starter(sent.origin)
            yield advice.work_lost(advice.struck(step, sent), self._what_was_told(), lost, where)

    def _depends(self, step: RecordedStep, answer: RecordedStep) -> bool:
        """A tool's request may hold as little of an answer as one word. A JSON answer may choose what runs next.

        An answer may also be right only once a write has succeeded, as "Your refund is on its way" is.
        """
        if step in self._clean.listeners[answer]:
            return True
        if (answer.exchange.ended or 0) > step.exchange.started:
            return False
        if step.question.tool == MODEL:
            is_next_stage = answer.exchange.origin.stack != step.exchange.origin.stack
            return is_next_stage and _is_document_at(answer, len(answer.said) // 2)
        new = set(words(answer.said)) - set(words(answer.question.text))
        return _is_write(step) or not new.isdisjoint(words(f"{step.question.tool} {step.question.news}"))

    def _whole_replies(self) -> Iterator[Finding]:
        for step, (sent, part) in self._parts.items():
            what = advice.struck(step, sent)
            if step in self._answered:
                if change := self._beside_the_whole(step, part):
                    yield advice.part_beside_whole(what, advice.heard(change, part), self._blame.retrier(sent.origin))
            elif len(self._faults) == 1:
                change = self._use_of_part(step, part) or self._turn_taken(step, part)
                if change and self._ignores_stop_reason:
                    yield advice.part_as_whole(what, advice.heard(change, part), part, self._blame.sender(sent.origin))

    @cached_property
    def _ignores_stop_reason(self) -> bool:
        return self._told.is_same_as(Telling(self._rerun(self._faults, True), self._clean))

    @cached_property
    def _parts(self) -> dict[RecordedStep, tuple[Sent, str]]:
        """The text that each partial reply had."""
        parts = {}
        for step, sent in self._struck:
            if step.reply and _kind(sent) in _PARTIAL and step not in parts:
                request = step.exchange.request
                response = strike(cast(WireFault, _kind(sent)), request, step.exchange.response)
                if reply := response and reply_of(request, response):
                    parts[step] = sent, said_in(reply)
        return parts

    def _use_of_part(self, step: RecordedStep, part: str) -> Change | None:
        """Where a part was passed on or acted on. To quote it in an error, or to ask again, is neither."""
        assert step.reply
        changes = [change for change in self._told.changes if change.listener not in (ERRORS, step)]
        acts = [each for each in changes if each.question and each.question.tool != MODEL]
        heard = [each for each in changes if not _is_correction(step, each) and _holds(each, part)]
        if step.reply.calls:
            if act := next((each for each in acts if _is_of(step.agent, each) or _lacks(step, each)), None):
                return act
            # The output may only show the call, and a program that raised has refused it.
            heard = [each for each in heard if each.listener != OUTPUT and not self._run.execution.exit]
        if _is_document_at(step, len(part)):
            # Half a document does not parse. So any other new words are an error message.
            own = set(words(steady(part)))
            return next((each for each in heard if all(w in own or w.isdigit() for w in each.words()[1])), None)
        if not (heard or acts or self._run.execution.exit) and self._clean.listeners.get(step):
            # The end of the reply is missing from where it went, while its start is elsewhere, as with a list of steps.
            is_split = self._told.passes_on(step) and (len(self._faults) > 1 or self._ignores_stop_reason)
            heard = [each for each in changes if each.words()[0]] if is_split else []
        return next(iter(heard or acts), None)

    def _turn_taken(self, step: RecordedStep, part: str) -> Change | None:
        """Where the program says something else because of a part, such as another verdict, and reports no failure."""
        if self.outcome != "went_on" or _is_document_at(step, len(part)):
            return None
        new = [each for each in self._told.changes if each.listener is not step and not _is_correction(step, each)]
        change = next((each for each in new if each.words()[1]), None)
        if change is None:
            return None
        denied = self._rerun([self._faults[0].model_copy(update={"kind": "denied"})], False)
        is_a_report = not denied.execution.exit and Telling(denied, self._clean).new_words & self._told.new_words
        return None if is_a_report else change

    def _beside_the_whole(self, step: RecordedStep, part: str) -> Change | None:
        """Output that was printed as it came cannot be taken back. There, a line that says so in between is enough."""
        start, whole = _squeezed(part), _squeezed(step.said)
        for change in self._told.changes if start else ():
            text = _squeezed(change.raw)
            if change.listener in (ERRORS, step) or whole not in text:
                continue
            if start + whole in text or whole + start in text.replace(whole + whole, whole):
                return change
            is_told_twice = text.count(start) > text.count(whole) and len(words(part)) > 2
            if is_told_twice and change.question and not _is_of(step.agent, change):
                return change
        return None

    @cached_property
    def _failed(self) -> dict[RecordedStep, Sent]:
        """The calls that failed for good: no retry or fallback answered them, and their replies are missed."""
        failed = dict(self._unanswered)
        for step, (_, part) in self._parts.items():
            if step in failed and self._use_of_part(step, part):
                del failed[step]
        if not failed or self._run.execution.exit:
            return failed
        told = self._told
        if not told.untold and not any(change.lines()[0] or change.words()[1] for change in told.changes):
            return {step: sent for step, sent in failed.items() if self._matters_unseen(step, sent)}
        if any(self._stands_in(step, failed) for step in self._answered):
            return {}
        if len(failed) > 1:  # Any of them may be one whose reply nothing uses.
            return {step: sent for step, sent in failed.items() if self._clean.listeners.get(step)}
        return failed

    def _matters_unseen(self, step: RecordedStep, sent: Sent) -> bool:
        """For a call whose failure changes nothing that is told. Most such calls are extras, such as a ping."""
        if step.reply:  # A check that fails open. With several such calls, as in a vote or a race, one may well fail.
            return self._blame.keeps_result(sent.origin) and not any(_is_beside(step, each) for each in self._answered)
        if not _is_write(step) or _kind(sent) not in _NO_EFFECT:
            return False
        delivers = any(step in listeners for listeners in self._clean.listeners.values())
        return delivers or not self._blame.is_handled(sent.origin)

    def _stands_in(self, step: RecordedStep, failed: Iterable[RecordedStep]) -> bool:
        """Whether its reply went in place of theirs, as in a race. A draft does not stand in for its own review."""
        if not self._told.passes_on_anew(step) or not self._clean.listeners.get(step, set()).isdisjoint(failed):
            return False
        return self._told.new_words <= {word for each in self._answered for word in words(steady(each.said))}

    @property
    def _first_fault(self) -> str:
        return advice.struck(*self._struck[0]) if self._struck else "No fault struck"

    def _what_was_told(self) -> str:
        if self._run.execution.error:
            return f"Nothing but the error: {ending_of(self._run.execution)}"
        telling = [change for change in self._told.changes if change.words()[1]]
        return advice.heard(telling[0]) if telling else f"Nothing: {ending_of(self._run.execution)}."

    def _what_was_left_out(self) -> str:
        if other := next((change for change in self._told.changes if change.words()[1]), None):
            return advice.heard(other)
        if self._told.changes:
            return advice.less(self._told.changes)
        if self._told.untold:
            return f"The program just left out {count(len(self._told.untold), 'later call')}."
        return "The program went on just as in the clean run."


def _kind(sent: Sent) -> str | None:
    return sent.fault.kind if sent.fault else None


def _is_write(step: RecordedStep) -> bool:
    request = step.exchange.request
    return request.method in ("POST", "PATCH", "PUT", "DELETE") and not is_service(request)


def _is_beside(step: RecordedStep, other: RecordedStep) -> bool:
    """Whether two model calls come from the same lines, or are under way at once."""
    ours, theirs = step.exchange, other.exchange
    is_at_once = ours.started < (theirs.ended or 0) and theirs.started < (ours.ended or 0)
    return bool(other.reply) and (is_at_once or ours.origin.stack == theirs.origin.stack)


def _takes_effect(step: RecordedStep, sent: Sent) -> bool:
    request, status = step.exchange.request, step.exchange.response.status
    if request.method not in ("POST", "PATCH") or _kind(sent) in _NO_EFFECT:
        return False
    return (status or 0) < 400 and not is_service(request)


def _idempotency_key(sent: Sent, request: Request) -> str | None:
    """In a header, the URL or the body."""
    places = [*(f"{name}: {value}" for name, value in sent.headers.items()), request.url]
    match = _KEY.search("\n".join([*places, request.body.decode(errors="ignore")]))
    return match and match[1]


def _is_of(agent: str, change: Change) -> bool:
    """A request that is off the recording may be anyone's."""
    return not isinstance(change.listener, RecordedStep) or change.listener.agent == agent


def _is_document_at(step: RecordedStep, place: int) -> bool:
    """Whether a reply is a tool call, or has JSON at this place. That may stand in a code fence or among prose."""
    if step.reply and step.reply.calls:
        return True
    found = _DOCUMENT.search(step.said)
    return bool(found and found.start() <= place < found.end() and parse_json(found[0]))


def _lacks(step: RecordedStep, change: Change) -> bool:
    """Whether a listener misses words that the whole reply had given it."""
    return not change.words()[0].keys().isdisjoint(words(steady(step.said)))


def _is_correction(step: RecordedStep, change: Change) -> bool:
    """Whether a request sends a part back to the model that gave it, to ask for the rest or for another try."""
    question, asked = change.question, step.question
    return (
        question is not None
        and question.turn > asked.turn
        and question.turns[: len(asked.turns)] == asked.turns
        and _is_of(step.agent, change)
    )


def _holds(change: Change, part: str) -> bool:
    """Whether what a listener got in place of the whole reply is the part, or was made of it."""
    own, (_, new) = phrases(steady(part)), change.words()
    if own and not own.isdisjoint(phrases("\n".join(change.lines()[1]))):
        return True
    return bool(new) and new.keys() <= set(words(steady(part))) if own else any(w in new for w in words(part)[-1:])


def _squeezed(text: str) -> str:
    return "".join(words(unescaped(text)))
