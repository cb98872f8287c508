"""`recovers`: once the faults have stopped, the run completes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from relevo.agents.runtime import MAX_REOPENINGS
from relevo.agents.state import Ended, FaultInjected, Journal, Reopened, RoundBegan, WorldEvent
from relevo.schemas.outcome import Outcome
from relevo.schemas.run import Run
from relevo.schemas.text import count
from relevo.schemas.world import Model
from relevo.sim.checks.clean_run import chances


@dataclass(frozen=True)
class Recovery:
    """The liveness check. It compares a run with the clean run, whose attempts and refuted keys it holds.

    It must raise no false alarm, so it excuses an unfinished run if anything but the agents could be the cause:

    - lasting damage: a call was denied, an effect is unknown or stale, a claim was refuted, a fresh context
      overflowed, or an agent stopped silently and nothing said what was expected of it;
    - a limit was reached: `max_rounds`, or a task's reopenings;
    - after the last fault or event, an unfinished task had fewer attempts left than it took in the clean run.
    """

    attempts: dict[str, int]
    refuted: frozenset[str]

    @classmethod
    def from_clean_run(cls, run: Run, journal: Journal) -> "Recovery":
        attempts = {task: outcome.attempt for task, outcome in last_outcomes(run).items()}
        return cls(attempts, _refuted(journal))

    def check(self, run: Run, journal: Journal) -> Iterator[str]:
        unfinished = [outcome for outcome in last_outcomes(run).values() if outcome.error]
        if not unfinished or self._is_excused(run, journal):
            return
        undisturbed = _undisturbed_attempts(run, journal)
        refused = [outcome for outcome in unfinished if outcome.error and not outcome.error.retryable]
        for outcome in refused:
            yield f"{outcome.task} gave up for good, though every fault was transient; {_ending(outcome)}"
        if not refused and all(undisturbed[o.task] >= self.attempts.get(o.task, 1) for o in unfinished):
            for outcome in unfinished:
                tries = count(undisturbed[outcome.task], "undisturbed attempt")
                yield f"{outcome.task} is still unfinished after {tries}; {_ending(outcome)}"

    def _is_excused(self, run: Run, journal: Journal) -> bool:
        outcomes = [ended.outcome for ended in journal.of(Ended)]
        complete = {(outcome.task, outcome.attempt) for outcome in outcomes if outcome.error is None}
        injected = journal.of(FaultInjected)
        return (
            run.stopped is not None
            or any(effect.status == "unknown" for effect in run.summary.effects)
            or any(outcome.error and outcome.error.kind == "stale_effect" for outcome in outcomes)
            or any(fault.kind == "denied" for fault in injected)
            or any(each.error and each.error.kind == "overflow" and not each.error.retryable for each in outcomes)
            or any(fault.kind == "silent" and (fault.task, fault.attempt) in complete for fault in injected)
            or not _refuted(journal) <= self.refuted
            or MAX_REOPENINGS in Counter(record.task for record in journal.of(Reopened)).values()
        )


def why_not_judged(clean: Run, model: Model) -> str | None:
    """Returns the reason why liveness cannot be checked for this target, or None if it can."""
    if chances(model):
        return f"under model.{chances(model)[0]} a task may fail by bad luck alone"
    if clean.status == "complete":
        return None
    endings = [f"for {o.task}, {_ending(o)}" for o in last_outcomes(clean).values() if o.error]
    return "; ".join(["even the clean run is not complete", *endings[:1]])


def last_outcomes(run: Run) -> dict[str, Outcome]:
    return {outcome.task: outcome for each in run.rounds for outcome in each.outcomes}


def _refuted(journal: Journal) -> frozenset[str]:
    return frozenset(event.target for event in journal.of(WorldEvent) if event.target and event.what != "change")


def _undisturbed_attempts(run: Run, journal: Journal) -> Counter[str]:
    """How many attempts each task made in the rounds that began after the last fault or event."""
    disturbances = [note.id for note in journal.of_any(FaultInjected, WorldEvent)]
    last_disturbance = max(disturbances, default=-1)
    undisturbed = {began.number for began in journal.of(RoundBegan) if began.id > last_disturbance}
    return Counter(outcome.task for each in run.rounds if each.round in undisturbed for outcome in each.outcomes)


def _ending(outcome: Outcome) -> str:
    assert outcome.error
    return f"its last attempt ended with {outcome.error.kind}: {outcome.error.message}"
