"""Running a batch of trials, which a worker may do, and what comes back from it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from relevo.agents.state.records import Noted
from relevo.schemas.exploration import CallSite, Coverage
from relevo.sim.explore.draw import FAULT_KINDS, Combinations
from relevo.sim.explore.subject import Subject, Verdict
from relevo.sim.explore.terrain import Terrain, survey
from relevo.sim.explore.trial import EVENT_KINDS, Trial, kind_of

MAX_STUCK = 20
"""A run that never ends is slow to give up on, and its memory is never freed. This many end the search."""
_REPEATED_ONE_IN = 10
_MAX_CALLS_SURVEYED = 100


@dataclass
class Tally:
    """What some runs came to."""

    runs: int = 0
    stuck: int = 0
    strikes: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """By task, tool and kind of fault."""
    events: Counter[str] = field(default_factory=Counter)
    terrain: Terrain = field(default_factory=Terrain)
    failed: list[tuple[Trial, dict[str, str]]] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        """Takes in all but the failures, of which there may be no end."""
        self.runs += other.runs
        self.stuck += other.stuck
        self.strikes.update(other.strikes)
        self.events.update(other.events)
        self.terrain.add(other.terrain)

    def count(self, subject: Subject, trial: Trial, verdict: Verdict) -> None:
        self.runs += 1
        self.stuck += verdict.is_stuck
        if verdict.broken:
            self.failed.append((trial, verdict.broken))
        faults = set(map(str, trial.faults))
        events = dict(enumerate(trial.events, len(subject.plan.settings.events)))
        for note in verdict.simulated.history.of(Noted) if verdict.simulated else ():
            if note.event == "fault.injected" and note.fields.get("fault") in faults:
                self.strikes[note.fields["task"], note.fields["tool"], note.fields["kind"]] += 1
            elif note.event.startswith("world.") and (event := events.get(note.fields.get("index", -1))):
                self.events[kind_of(event)] += 1

    def coverage(self) -> Coverage:
        called = [*((site.task, site.tool) for site in self.terrain.sites), *(key[:2] for key in self.strikes)]
        sites = [
            CallSite(task=task, tool=tool, kinds=[kind for kind in FAULT_KINDS if self.strikes[task, tool, kind]])
            for task, tool in dict.fromkeys(called)
        ]
        faults = {kind: sum(self.strikes[site.task, site.tool, kind] for site in sites) for kind in FAULT_KINDS}
        return Coverage(sites=sites, faults=faults, events={kind: self.events[kind] for kind in EVENT_KINDS})


def try_single_faults(subject: Subject, trials: Iterable[Trial]) -> Tally:
    """Also surveys each run, since a fault brings out calls that the clean run never makes."""
    tally, stuck_on = Tally(), set()
    for trial in trials:
        [fault] = trial.faults
        if (fault.task, fault.kind) not in stuck_on and tally.stuck < MAX_STUCK:
            verdict = _judge(subject, trial, tally)
            if verdict.is_stuck:
                stuck_on.add((fault.task, fault.kind))
            elif verdict.simulated:
                tally.terrain.add(_without_long_loops(survey(verdict.simulated.history)))
    return tally


def try_combinations(subject: Subject, combinations: Combinations, numbers: range) -> Tally:
    tally = Tally()
    for number in numbers:
        if tally.stuck < MAX_STUCK:
            _judge(subject, combinations.trial(number), tally)
    return tally


def _judge(subject: Subject, trial: Trial, tally: Tally) -> Verdict:
    verdict = subject.judge(trial, repeats=int(tally.runs % _REPEATED_ONE_IN == 0))
    tally.count(subject, trial, verdict)
    return verdict


def _without_long_loops(terrain: Terrain) -> Terrain:
    terrain.sites = {site: None for site in terrain.sites if isinstance(site.at, str) or site.at <= _MAX_CALLS_SURVEYED}
    return terrain
