"""From a failing trial to the fewest, simplest faults that still fail."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from relevo.schemas.fault import Fault, FaultKind
from relevo.schemas.settings import Event
from relevo.sim.explore.trial import Trial

T = TypeVar("T")

_PLAINEST: tuple[FaultKind, ...] = ("crash", "timeout")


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
    """Trials a step simpler, the boldest steps first."""
    yield replace(trial, faults=(), events=())
    yield replace(trial, shuffle=False)
    yield replace(trial, seed=usual_seed)
    for place, fault in enumerate(trial.faults):
        others = _with(trial.faults, place)
        yield replace(trial, faults=others)
        # Without this fault there is an attempt less, so those aimed at later attempts must move up.
        yield replace(trial, faults=tuple(_earlier(f) if f.attempt > fault.attempt else f for f in others))
    for place in range(len(trial.events)):
        yield replace(trial, events=_with(trial.events, place))
    for place, fault in enumerate(trial.faults):
        yield from (replace(trial, faults=_with(trial.faults, place, plainer)) for plainer in _plainer_faults(fault))
    for place, event in enumerate(trial.events):
        yield from (replace(trial, events=_with(trial.events, place, plainer)) for plainer in _plainer_events(event))


def _plainer_faults(fault: Fault) -> Iterator[Fault]:
    if fault.times != 1:
        yield from (fault.model_copy(update={"times": times}) for times in (1, 2))
    if fault.attempt > 1:
        yield _earlier(fault)
    bare = Fault(task=fault.task, kind=fault.kind, at=fault.at, times=fault.times, attempt=fault.attempt)
    for kind in _PLAINEST:
        if kind == fault.kind:
            break
        yield bare.model_copy(update={"kind": kind})
    yield bare


def _plainer_events(event: Event) -> Iterator[Event]:
    if event.after_round != 1:
        yield event.model_copy(update={"at": None, "after_round": 1})
    if event.at is not None:
        yield event.model_copy(update={"at": float(int(event.at))})


def _earlier(fault: Fault) -> Fault:
    return fault.model_copy(update={"attempt": fault.attempt - 1})


def _with(items: tuple[T, ...], place: int, *instead: T) -> tuple[T, ...]:
    return (*items[:place], *instead, *items[place + 1 :])
