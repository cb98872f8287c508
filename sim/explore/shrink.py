"""Groups failing trials, and shrinks one of each group to the fewest, simplest faults that still fail.

Shrinking takes many runs, so only a new kind of failure is shrunk. A failure joins an earlier group if it breaks the
same invariant and its signature contains that of the group's shrunk trial. A signature is the user's line, if that is
known. Otherwise it is the set of tasks that the trial faults, its kinds of event, and whether it shuffles.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar

from relevo.schemas.exploration import Finding
from relevo.schemas.fault import Fault, FaultKind
from relevo.schemas.settings import Event
from relevo.sim.explore.trial import Judge, Trial, kind_of

REPEATS = 20
"""How often a trial is run again to show that it is repeatable. A coin toss slips through once in a million."""
_MAX_GROUPS_PER_INVARIANT = 25
_MAX_TRIES = 200
_MAX_TRIES_IF_STUCK = 15
_CONFIRMATIONS = 4
_UNCONFIRMED = ("repeatable", "expect")
"""Running the trial again says nothing of these: one is flaky by nature, and only the clean run checks the other."""
T = TypeVar("T")

_SIMPLEST_KINDS: tuple[FaultKind, ...] = ("crash", "timeout")


@dataclass
class FindingGroup:
    """Similar failures: one example, and how many trials failed like it."""

    finding: Finding
    trial: Trial
    is_repeatable: bool = True
    count: int = 0
    single_faults: set[Trial] = field(default_factory=set)
    """Those of its trials that have one fault, and so a cell in the table."""


class Groups:
    """The failures of one search. Iteration gives the smallest trials first."""

    def __init__(self, seed: int, must_stop: Callable[[], bool]) -> None:
        """Once `must_stop` is true, no more runs are made, and a trial stays as simple as it has become."""
        self._seed = seed
        self._must_stop = must_stop
        self._groups: dict[str, list[tuple[frozenset[object], FindingGroup]]] = {}
        self.reruns: dict[str, Trial] = {}
        """For each tool that ran again, the simplest trial that was found to cause it."""

    def __iter__(self) -> Iterator[FindingGroup]:
        found = (group for groups in self._groups.values() for _, group in groups)
        return iter(sorted(found, key=lambda group: group.trial.size))

    def add(self, judge: Judge, trial: Trial, finding: Finding) -> None:
        """Counts a failure in its group, or starts a new group. Beyond the limit, the last group takes the rest."""
        groups = self._groups.setdefault(finding.invariant, [])
        signature = _signature(trial, finding)
        group = next((group for needed, group in groups if needed <= signature), None)
        if group is None and (finding.where or len(groups) < _MAX_GROUPS_PER_INVARIANT):
            group = self._shrunk(judge, trial, finding)
            # A flaky failure has no known cause, so its empty signature matches every later failure.
            is_known = group.is_repeatable or finding.where
            groups.append((_signature(group.trial, finding) if is_known else frozenset(), group))
        group = group or groups[-1][1]
        group.count += 1
        if trial.size == 1:
            group.single_faults.add(trial)

    def add_rerun(self, judge: Judge, trial: Trial, tool: str) -> None:
        def still_reruns(trial: Trial) -> bool:
            return not self._must_stop() and tool in judge(trial, 0).reruns

        if tool not in self.reruns:
            trial = shrink(trial, still_reruns, self._seed, _MAX_TRIES)
            if trial.faults:  # Otherwise the seed or the shuffle is the cause.
                self.reruns[tool] = trial

    def _shrunk(self, judge: Judge, first: Trial, finding: Finding) -> FindingGroup:
        """Shrinks the trial, and then confirms that the result fails every time."""
        invariant, trial = finding.invariant, first
        found = {trial: finding}
        max_tries, confirmations = _MAX_TRIES, _CONFIRMATIONS
        if invariant == "terminates":  # A stuck run is slow to detect, and its memory is never freed.
            max_tries, confirmations = _MAX_TRIES_IF_STUCK, 1

        def still_fails(trial: Trial) -> bool:
            for each in judge(trial, REPEATS if invariant == "repeatable" else 0).findings:
                if (each.invariant, each.where) == (invariant, finding.where):
                    found[trial] = each
                    return True
            return False

        def is_confirmed() -> bool:
            return self._must_stop() or still_fails(trial) or self._must_stop()

        if trial.size:
            trial = shrink(trial, lambda each: not self._must_stop() and still_fails(each), self._seed, max_tries)
        if invariant in _UNCONFIRMED or all(is_confirmed() for _ in range(confirmations)):
            return FindingGroup(found[trial], trial)
        return FindingGroup(finding, first, is_repeatable=False)


def _signature(trial: Trial, finding: Finding) -> frozenset[object]:
    """Tasks that differ only in a number, as worker-1 and worker-2 do, count as one."""
    if finding.where:
        return frozenset([finding.where])
    parts: set[object] = {("task", re.sub(r"\d+", "#", fault.task)) for fault in trial.faults}
    parts.update(map(kind_of, trial.events))
    if trial.shuffle:
        parts.add("shuffle")
    return frozenset(parts)


def shrink(trial: Trial, still_fails: Callable[[Trial], bool], usual_seed: int, max_tries: int) -> Trial:
    """Takes the first simpler trial that still fails, again and again, until none does or the tries are used up."""
    tried = {trial}
    while True:
        for candidate in _simpler(trial, usual_seed):
            if len(tried) > max_tries:
                return trial
            if candidate not in tried:
                tried.add(candidate)
                if still_fails(candidate):
                    trial = candidate
                    break
        else:
            return trial


def _simpler(trial: Trial, usual_seed: int) -> Iterator[Trial]:
    """Yields the trials that are one step simpler, the largest steps first."""
    yield replace(trial, faults=(), events=())
    yield replace(trial, shuffle=False)
    yield replace(trial, seed=usual_seed)
    for index, fault in enumerate(trial.faults):
        others = _splice(trial.faults, index)
        yield replace(trial, faults=others)
        # Without this fault there is an attempt less, so those aimed at later attempts must move up.
        yield replace(trial, faults=tuple(_earlier(f) if f.attempt > fault.attempt else f for f in others))
    for index in range(len(trial.events)):
        yield replace(trial, events=_splice(trial.events, index))
    for index, fault in enumerate(trial.faults):
        for simpler_fault in _simpler_faults(fault):
            yield replace(trial, faults=_splice(trial.faults, index, simpler_fault))
    for index, event in enumerate(trial.events):
        for simpler_event in _simpler_events(event):
            yield replace(trial, events=_splice(trial.events, index, simpler_event))


def _simpler_faults(fault: Fault) -> Iterator[Fault]:
    if fault.outage is not None:
        yield from (fault.model_copy(update={"outage": outage}) for outage in (None, "ever"))
    if fault.times != 1:
        yield from (fault.model_copy(update={"times": times}) for times in (1, 2))
    if fault.attempt > 1:
        yield _earlier(fault)
    bare = Fault.model_validate(fault.model_dump(exclude={"delay", "retry_after"}))
    for kind in _SIMPLEST_KINDS:
        if kind == fault.kind:
            break
        yield bare.model_copy(update={"kind": kind})
    yield bare


def _simpler_events(event: Event) -> Iterator[Event]:
    if event.after_round != 1:
        yield event.model_copy(update={"at": None, "after_round": 1})
    if event.at is not None:
        yield event.model_copy(update={"at": float(int(event.at))})


def _earlier(fault: Fault) -> Fault:
    return fault.model_copy(update={"attempt": fault.attempt - 1})


def _splice(items: tuple[T, ...], index: int, *instead: T) -> tuple[T, ...]:
    """Replaces the item at `index`, or removes it if nothing is given instead."""
    return (*items[:index], *instead, *items[index + 1 :])
