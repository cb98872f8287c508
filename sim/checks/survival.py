"""What a task's own code made of one fault, apart from what Relevo's retry or deadline did for it."""

from collections.abc import Iterator
from typing import Literal

from relevo.agents.state import Call, Ended, FaultInjected, Journal, Returned, Started
from relevo.schemas.duration import format_duration
from relevo.schemas.exploration import Cell, Result
from relevo.schemas.fault import Fault
from relevo.schemas.outcome import Outcome
from relevo.schemas.run import Run, Violation
from relevo.sim.checks.recovery import last_outcomes

_MAX_TRIES = 8
_STOPPED = ("ran past its limit", "it was stopped after")
"""Relevo's own words for an attempt that it has ended. A timeout that the agent raised has others."""
_TAKE_TIME = ("hang", "slow")
"""These may use up a deadline by themselves."""


class Survival:
    """A run in which one fault was added, and has struck."""

    def __init__(self, run: Run, journal: Journal, fault: Fault, strikes: list[FaultInjected]) -> None:
        self._run = run
        self._journal = journal
        self._fault = fault
        self._first = strikes[0]
        self._task, self._tool = self._first.task, self._first.tool
        self._endings: dict[str, Ended] = {}
        """Of the struck attempt and those above it, from the inside out."""
        for ended in journal.of(Ended):
            if ended.id > self._first.id and f"{self._task}/".startswith(f"{ended.outcome.task}/"):
                self._endings.setdefault(ended.outcome.task, ended)
        self._tries = len({note.call for note in strikes if self._is_in_the_attempt(note)})

    @classmethod
    def of(cls, run: Run, journal: Journal, fault: Fault) -> "Survival | None":
        strikes = [note for note in journal.of(FaultInjected) if note.fault == str(fault)]
        return cls(run, journal, fault, strikes) if strikes else None

    def violations(self) -> Iterator[Violation]:
        """The waits and loops that only a deadline has ended."""
        if self._fault.kind in _TAKE_TIME or self._fault.retry_after:
            return
        for task, ended in self._endings.items():
            if not _has_run_out_of_time(ended.outcome):
                continue
            if task == self._task and self._tries > _MAX_TRIES and self._fault.outage == "ever":
                what = f"{task} retries {self._tool} without end: it had tried {self._tries} times when it was stopped"
                yield Violation(invariant="terminates", detail=f"{what}; give the loop a limit")
            elif self._fault.outage is None and (idle := self._idle_seconds(ended)):
                what = (
                    f"{self._tool} failed in {self._task}, and {task} waited {format_duration(idle)} for its deadline"
                )
                fix = "have whatever waits for that work hear of its failure too"
                yield Violation(invariant="terminates", detail=f"{what}, with no call under way; {fix}")

    def is_tried_again(self) -> bool:
        """Whether the attempt itself called the failed tool again, so that an outage would show more."""
        number = self._first.call
        ends = [each for each in self._journal.of(Returned) if self._is_its_call(each.call)]
        has_failed = self._fault.kind != "slow" and any(each.call.number == number for each in ends)
        return has_failed and any(each.call.id > self._first.id for each in ends)

    def cell(self, broken: list[str], *, is_off_recording: bool) -> Cell:
        outcome = "off_recording" if is_off_recording else self._outcome()
        top = last_outcomes(self._run).get(self._task.partition("/")[0])
        saved_by: Literal["retry", "deadline"] | None = None
        if outcome in ("raised", "hung") and top and top.error is None:
            saved_by = "retry" if outcome == "raised" else "deadline"
        return Cell(
            agent=self._task,
            call=self._first.call,
            tool=self._tool,
            kind=self._fault.kind,
            lasting=self._fault.outage is not None,
            outcome=outcome,
            saved_by=saved_by,
            broken=broken,
        )

    def _outcome(self) -> Result:
        outcomes = [ended.outcome for ended in self._endings.values()]
        if self._run.stopped == "stuck" or not outcomes:
            return "hung"
        if outcomes[-1].error:
            return "hung" if any(map(_has_run_out_of_time, outcomes)) else "raised"
        own = [ended.outcome for ended in self._journal.of(Ended) if ended.outcome.task == self._task]
        is_lost = outcomes[-1].failed_calls or own[-1].error or self._fault.kind == "silent"
        return "went_on" if is_lost else "recovered"

    def _idle_seconds(self, ended: Ended) -> float:
        """Zero unless the attempt did nothing for most of its time."""
        task = ended.outcome.task
        began = [each for each in self._journal.of(Started) if each.task == task and each.id < ended.id][-1]
        ends = (each for each in self._journal.of(Returned) if began.id < each.id < ended.id)
        last = max((each.t for each in ends if f"{each.call.task}/".startswith(f"{task}/")), default=ended.t)
        return ended.t - last if ended.t - last > last - began.t else 0

    def _is_in_the_attempt(self, note: FaultInjected) -> bool:
        return (note.task, note.attempt) == (self._task, self._first.attempt)

    def _is_its_call(self, call: Call) -> bool:
        return (call.task, call.attempt, call.tool) == (self._task, self._first.attempt, self._tool)


def _has_run_out_of_time(outcome: Outcome) -> bool:
    error = outcome.error
    return bool(error and error.kind == "timeout" and any(words in error.message for words in _STOPPED))
