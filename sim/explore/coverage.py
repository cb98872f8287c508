"""Runs a batch of trials, here or in a worker, and counts which faults and events really occurred."""

from collections import Counter
from dataclasses import dataclass, field

from relevo.agents.state import Noted
from relevo.schemas.exploration import CallSite, Coverage
from relevo.sim.explore.deadline import Deadline
from relevo.sim.explore.generate import FAULT_KINDS, Combinations, FaultSpace, SingleFaults, collect_sites
from relevo.sim.explore.trial import EVENT_KINDS, Trial, TrialRunner, Verdict, kind_of

MAX_STUCK = 20
"""This many stuck runs end the search. Each is slow to detect, and its memory is never freed."""
_REPEATED_ONE_IN = 10
_MAX_CALL_NUMBER = 100  # A fault may cause a long loop, whose calls would swamp the fault space.


@dataclass
class BatchResult:
    """The counts and failures of a batch of trials. Results add up to the total of a search."""

    runs: int = 0
    stuck: int = 0
    injected: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """The faults that were injected, by task, tool and kind."""
    events: Counter[str] = field(default_factory=Counter)
    space: FaultSpace = field(default_factory=FaultSpace)
    failed: list[tuple[Trial, dict[str, str]]] = field(default_factory=list)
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
        self.off_recording += other.off_recording
        self.first_off_recording = self.first_off_recording or other.first_off_recording

    def count(self, runner: TrialRunner, trial: Trial, verdict: Verdict) -> None:
        self.runs += 1
        self.stuck += verdict.is_stuck
        if verdict.broken:
            self.failed.append((trial, verdict.broken))
        if trial.faults:
            self.reruns += [(trial, tool) for tool in verdict.reruns]
        if verdict.off_recording:
            self.off_recording += 1
            self.first_off_recording = self.first_off_recording or (trial, verdict.off_recording)
        if verdict.simulated is None:
            return
        # Only the trial's own faults and events count. Its events are numbered after those of the scenario.
        faults = set(map(str, trial.faults))
        events = dict(enumerate(trial.events, len(runner.plan.settings.events)))
        for note in verdict.simulated.journal.of(Noted):
            if note.event == "fault.injected" and note.fields.get("fault") in faults:
                self.injected[note.fields["task"], note.fields["tool"], note.fields["kind"]] += 1
            elif note.event.startswith("world.") and (event := events.get(note.fields.get("index", -1))):
                self.events[kind_of(event)] += 1

    def coverage(self) -> Coverage:
        called = [(site.task, site.tool) for site in self.space.sites]
        called += [(task, tool) for task, tool, _ in self.injected]
        sites = [
            CallSite(task=task, tool=tool, kinds=[kind for kind in FAULT_KINDS if self.injected[task, tool, kind]])
            for task, tool in dict.fromkeys(called)
        ]
        faults = {kind: sum(self.injected[site.task, site.tool, kind] for site in sites) for kind in FAULT_KINDS}
        return Coverage(sites=sites, faults=faults, events={kind: self.events[kind] for kind in EVENT_KINDS})


def try_single_faults(runner: TrialRunner, deadline: Deadline, batch: SingleFaults) -> BatchResult:
    """Also collects each run's sites, since a fault brings out calls that the clean run never makes."""
    result = BatchResult()
    stuck_on = set()
    for number, trial in enumerate(batch.trials, batch.start):
        if deadline.has_passed():
            result.is_out_of_time = True
            break
        [fault] = trial.faults
        if (fault.task, fault.kind) not in stuck_on and result.stuck < MAX_STUCK:
            verdict = _judge(runner, trial, number, result)
            if verdict.is_stuck:
                stuck_on.add((fault.task, fault.kind))
            elif verdict.simulated:
                result.space.add(collect_sites(verdict.simulated.journal, _MAX_CALL_NUMBER))
    return result


def try_combinations(
    runner: TrialRunner, deadline: Deadline, combinations: Combinations, numbers: range
) -> BatchResult:
    result = BatchResult()
    for number in numbers:
        if deadline.has_passed():
            result.is_out_of_time = True
            break
        if result.stuck < MAX_STUCK:
            _judge(runner, combinations.trial(number), result.runs, result)
    return result


def _judge(runner: TrialRunner, trial: Trial, number: int, result: BatchResult) -> Verdict:
    verdict = runner.judge(trial, repeats=int(number % _REPEATED_ONE_IN == 0))
    result.count(runner, trial, verdict)
    return verdict
