"""Runs a batch of trials, here or in a worker, and counts which faults and events really occurred."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from relevo.schemas.exploration import CallSite, Cell, Coverage, Finding
from relevo.schemas.fault import FaultKind
from relevo.sim.explore.deadline import Deadline
from relevo.sim.explore.generate import Combinations
from relevo.sim.explore.trial import EVENT_KINDS, FaultSpace, Judge, Keep, Trial, Verdict

MAX_STUCK = 20
"""This many stuck runs end the search. Each is slow to detect, and its memory is never freed."""
_REPEATED_ONE_IN = 10


@dataclass
class BatchResult:
    """The counts and failures of a batch of trials. Results add up to the total of a search."""

    runs: int = 0
    follow_ups: int = 0
    stuck: int = 0
    injected: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    events: Counter[str] = field(default_factory=Counter)
    space: FaultSpace = field(default_factory=FaultSpace)
    table: list[Cell] = field(default_factory=list)
    kept: dict[Trial, Any] = field(default_factory=dict)
    failed: list[tuple[Trial, Finding]] = field(default_factory=list)
    reruns: list[tuple[Trial, str]] = field(default_factory=list)
    """Each trial in which a tool ran again, and that tool."""
    off_recording: int = 0
    first_off_recording: tuple[Trial, str] | None = None
    is_out_of_time: bool = False

    def add(self, other: "BatchResult") -> None:
        """Adds everything but the failures and reruns, whose number has no bound."""
        self.runs += other.runs
        self.stuck += other.stuck
        self.injected.update(other.injected)
        self.events.update(other.events)
        self.space.add(other.space)
        self.table += other.table
        self.kept |= other.kept
        self.off_recording += other.off_recording
        self.first_off_recording = self.first_off_recording or other.first_off_recording

    def count(self, trial: Trial, verdict: Verdict) -> None:
        self.runs += 1
        self.stuck += verdict.is_stuck
        self.injected.update(verdict.injected)
        self.events.update(verdict.events)
        self.failed += [(trial, finding) for finding in verdict.findings]
        if verdict.space:
            self.space.add(verdict.space)
        if verdict.cell:
            self.table.append(verdict.cell)
        if trial.faults:
            self.reruns += [(trial, tool) for tool in verdict.reruns]
        if verdict.off_recording:
            self.off_recording += 1
            self.first_off_recording = self.first_off_recording or (trial, verdict.off_recording)

    def coverage(self, kinds: Sequence[FaultKind]) -> Coverage:
        called = [(site.task, site.tool) for site in self.space.sites]
        called += [(task, tool) for task, tool, _ in self.injected]
        sites = [
            CallSite(task=task, tool=tool, kinds=[kind for kind in kinds if self.injected[task, tool, kind]])
            for task, tool in dict.fromkeys(called)
        ]
        faults = {kind: sum(self.injected[site.task, site.tool, kind] for site in sites) for kind in kinds}
        return Coverage(sites=sites, faults=faults, events={kind: self.events[kind] for kind in EVENT_KINDS})


def try_single_faults(judge: Judge, deadline: Deadline, keep: Keep | None, trials: Iterable[Trial]) -> BatchResult:
    """The trials are of one kind. Once that has left a task stuck, it is not tried on that task again."""
    result = BatchResult()
    stuck = set()
    for trial in trials:
        task = trial.faults[0].task
        if task in stuck or not (verdict := _try(judge, deadline, trial, result)):
            continue
        verdicts = {trial: verdict}
        if verdict.follow_up and (second := _try(judge, deadline, verdict.follow_up, result)):
            verdicts[verdict.follow_up] = second
            result.follow_ups += 1
        if keep:
            result.kept |= {each: keep(its) for each, its in verdicts.items()}
        if any(each.is_stuck for each in verdicts.values()):
            stuck.add(task)
    return result


def try_combinations(judge: Judge, deadline: Deadline, combinations: Combinations, numbers: range) -> BatchResult:
    result = BatchResult()
    for number in numbers:
        _try(judge, deadline, combinations.trial(number), result)
    result.table.clear()  # The table is of the single faults alone.
    return result


def _try(judge: Judge, deadline: Deadline, trial: Trial, result: BatchResult) -> Verdict | None:
    result.is_out_of_time = deadline.has_passed()
    if result.is_out_of_time or result.stuck >= MAX_STUCK:
        return None
    verdict = judge(trial, int(result.runs % _REPEATED_ONE_IN == 0))
    if verdict.is_out_of_time:
        result.is_out_of_time = True
        return None
    result.count(trial, verdict)
    return verdict
