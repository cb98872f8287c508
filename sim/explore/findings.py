"""Failing runs, shrunk and grouped with their like.

A failure is like an earlier one if it breaks the same thing and has all of that one's ingredients: faults in the same
tasks, the same kinds of event, shuffled ties. Only a failure that is like no other is shrunk, as that takes many runs.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from relevo.sim.explore.shrink import shrink
from relevo.sim.explore.subject import Subject
from relevo.sim.explore.trial import Trial, kind_of

REPEATS = 20
"""How often a trial is run again to show that it is repeatable. A coin toss slips through once in a million."""
_MAX_GROUPS_PER_INVARIANT = 25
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
        self._groups: dict[str, list[tuple[frozenset[object], Finding]]] = {}

    def __iter__(self) -> Iterator[Finding]:
        findings = (finding for groups in self._groups.values() for _, finding in groups)
        return iter(sorted(findings, key=lambda finding: finding.trial.size))

    def add(self, subject: Subject, trial: Trial, invariant: str, detail: str) -> None:
        groups, ingredients = self._groups.setdefault(invariant, []), _ingredients(trial)
        finding = next((finding for needed, finding in groups if needed <= ingredients), None)
        if finding is None and len(groups) < _MAX_GROUPS_PER_INVARIANT:
            finding = self._shrunk(subject, Finding(invariant, detail, trial))
            # What fails by chance has no ingredients to go by.
            groups.append((_ingredients(finding.trial) if finding.is_repeatable else frozenset(), finding))
        (finding or groups[-1][1]).count += 1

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


def _ingredients(trial: Trial) -> frozenset[object]:
    """Tasks that differ only in a number, as worker-1 and worker-2 do, count as one."""
    tasks = (("task", re.sub(r"\d+", "#", fault.task)) for fault in trial.faults)
    return frozenset([*tasks, *map(kind_of, trial.events), *(["shuffle"] if trial.shuffle else [])])
