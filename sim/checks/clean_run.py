"""Finding the tasks that failed though no fault was injected.

Such a task is broken, and so is any search through it: its later calls are never made, so no fault can strike them.
A task counts if its last attempt failed, unless something else explains that:

- a fault struck, anywhere in the run, since tasks may share a lock or a session;
- the scenario's events or its model can cause that kind of error;
- the scenario expects the error;
- it is a subtask that did not crash, and its parent completed without it, as with the loser of a race.
"""

from collections.abc import Iterator

from relevo.agents.state import Ended, FaultInjected, Journal, RunBegan, WorldEvent
from relevo.schemas.outcome import Outcome
from relevo.schemas.settings import Settings
from relevo.schemas.world import Model

_ONLY_PRICES = {"cache", "output", "prefix", "sessions", "summary_tokens"}
_CAUSED_BY_EVENTS = {"incomplete", "stale_effect"}
_CAUSED_BY_CHANCE = {"timeout", "cancelled", *_CAUSED_BY_EVENTS}


def failed_without_fault(journal: Journal, settings: Settings) -> list[Outcome]:
    """The last outcome of each such task. A parent that only passes on its subtask's error is left out."""
    excused = _excused_kinds(journal, settings)
    found = []
    for top in _last_outcomes_since_any_fault(journal):
        for outcome in _failures(top, is_needed=True):
            assert outcome.error
            if outcome.error.kind not in excused and settings.expect.errors.get(outcome.task) != outcome.error.kind:
                found.append(outcome)
    return found


def chances(model: Model) -> list[str]:
    """The names of the model's parameters that may make a task fail by bad luck."""
    return sorted(model.model_dump(exclude_defaults=True).keys() - _ONLY_PRICES)


def _excused_kinds(journal: Journal, settings: Settings) -> set[str]:
    if chances(settings.model) or settings.expect.status in ("partial", "failed"):
        return _CAUSED_BY_CHANCE
    if any(event.target is not None for event in journal.of(WorldEvent)):
        return _CAUSED_BY_EVENTS
    return set()


def _last_outcomes_since_any_fault(journal: Journal) -> list[Outcome]:
    """Of the top-level tasks. With a store, a fault excuses only the run that it struck, and earlier ones."""
    last: dict[str, Ended] = {}
    has_struck = False
    for record in journal.of_any(RunBegan, FaultInjected, Ended):
        match record:
            case RunBegan():
                has_struck = False
            case FaultInjected():
                has_struck = True
                last.clear()
            case Ended() if not has_struck and "/" not in record.outcome.task:
                last[record.outcome.task] = record
    return [ended.outcome for ended in last.values() if not ended.interrupted]


def _failures(outcome: Outcome, is_needed: bool) -> Iterator[Outcome]:
    error = outcome.error
    below = [each for child in outcome.children for each in _failures(child, is_needed and error is not None)]
    if error and (is_needed or error.kind == "crash"):
        is_passed_on = any(each.error and each.error.message == error.message for each in below)
        if not is_passed_on:
            yield outcome
    yield from below
