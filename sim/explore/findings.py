"""Failing runs, shrunk and grouped with their like.

Two failures are alike if, once shrunk, they break the same thing through faults in the same tasks and the same kinds
of event. Shrinking takes many runs, so a failure that reads like an earlier one joins that one's group unshrunk.
"""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from relevo.sim.explore.shrink import shrink
from relevo.sim.explore.subject import Subject
from relevo.sim.explore.trial import Trial, kind_of

REPEATS = 20
"""How often a trial is run again to show that it is repeatable. A coin toss slips through once in a million."""
_MAX_SHRUNK_PER_INVARIANT = 25
_MAX_TRIES = 200
_MAX_TRIES_IF_STUCK = 15
_CONFIRMATIONS = 4


@dataclass
class Finding:
    invariant: str
    detail: str
    trial: Trial
    is_repeatable: bool = True
    count: int = 0


class Findings:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._groups: dict[Hashable, Finding] = {}
        self._by_looks: dict[str, dict[Hashable, Finding]] = {}

    def __iter__(self) -> Iterator[Finding]:
        return iter(sorted(self._groups.values(), key=lambda finding: finding.trial.size))

    def add(self, subject: Subject, trial: Trial, invariant: str, detail: str) -> None:
        seen = self._by_looks.setdefault(invariant, {})
        looks = _cause(trial) if trial.size <= 1 else _without_numbers(detail)
        group = seen.get(looks) or self._groups.get((invariant, _cause(Trial())))
        if group is None and len(seen) >= _MAX_SHRUNK_PER_INVARIANT:
            group = next(iter(seen.values()))
        if group is None:
            finding = self._shrunk(subject, Finding(invariant, detail, trial))
            likeness = _cause(finding.trial) if finding.is_repeatable else None
            group = seen[looks] = self._groups.setdefault((invariant, likeness), finding)
        group.count += 1

    def _shrunk(self, subject: Subject, finding: Finding) -> Finding:
        invariant, details = finding.invariant, {finding.trial: finding.detail}
        is_stuck = invariant == "terminates"  # Such a run is slow to give up on, and its memory is never freed.

        def still_fails(trial: Trial) -> bool:
            broken = subject.judge(trial, REPEATS if invariant == "repeatable" else 0).broken
            if invariant in broken:
                details[trial] = broken[invariant]
            return invariant in broken

        trial = finding.trial
        if trial.size:
            trial = shrink(trial, still_fails, self._seed, _MAX_TRIES_IF_STUCK if is_stuck else _MAX_TRIES)
        if invariant == "repeatable" or all(still_fails(trial) for _ in range(1 if is_stuck else _CONFIRMATIONS)):
            return Finding(invariant, details[trial], trial)
        return Finding(invariant, finding.detail, finding.trial, is_repeatable=False)


def _cause(trial: Trial) -> Hashable:
    tasks = frozenset(_without_numbers(fault.task) for fault in trial.faults)
    return tasks, frozenset(map(kind_of, trial.events)), trial.shuffle


def _without_numbers(text: str) -> str:
    return re.sub(r"\d+", "#", text)
