"""Whether a run gets to its end once its faults have stopped.

It must raise no false alarm, so an unfinished run is excused whenever anything but its agents could be the reason:

- something lasting happened: a call was denied, an effect is unknown or stale, a claim was refuted, or an agent
  stopped silently and nothing said what was expected of it;
- a limit was reached: `max_rounds`, or a task's reopenings;
- after the last disturbance, some unfinished task had fewer attempts left than it took in the clean run.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from relevo.agents.runtime.coordinator import MAX_REOPENINGS
from relevo.agents.state.journal import History
from relevo.agents.state.records import Ended, Noted, Reopened, RoundBegan
from relevo.schemas.outcome import Outcome
from relevo.schemas.run import Run
from relevo.schemas.text import count
from relevo.schemas.world import Model
from relevo.sim.run import Simulated

_ONLY_PRICES = {"cache", "summary_tokens"}


@dataclass(frozen=True)
class Recovery:
    """What the clean run took, to hold other runs against."""

    attempts: dict[str, int]
    refuted: frozenset[str]

    @classmethod
    def like(cls, clean: Simulated) -> "Recovery":
        attempts = {task: outcome.attempt for task, outcome in last_outcomes(clean.run).items()}
        return cls(attempts, _refuted(clean.history))

    def check(self, run: Run, history: History) -> Iterator[str]:
        unfinished = [outcome for outcome in last_outcomes(run).values() if outcome.error]
        if not unfinished or self._is_lasting(run, history):
            return
        calm = _calm_attempts(run, history)
        refused = [outcome for outcome in unfinished if outcome.error and not outcome.error.retryable]
        for outcome in refused:
            yield f"{outcome.task} gave up for good, though every fault was transient; {_ending(outcome)}"
        if not refused and all(calm[o.task] >= self.attempts.get(o.task, 1) for o in unfinished):
            for outcome in unfinished:
                tries = count(calm[outcome.task], "undisturbed attempt")
                yield f"{outcome.task} is still unfinished after {tries}; {_ending(outcome)}"

    def _is_lasting(self, run: Run, history: History) -> bool:
        outcomes = [ended.outcome for ended in history.of(Ended)]
        complete = {(outcome.task, outcome.attempt) for outcome in outcomes if outcome.error is None}
        strikes = [note.fields for note in history.of(Noted) if note.event == "fault.injected"]
        return (
            run.stopped is not None
            or any(effect.status == "unknown" for effect in run.summary.effects)
            or any(outcome.error and outcome.error.kind == "stale_effect" for outcome in outcomes)
            or any(strike["kind"] == "denied" for strike in strikes)
            or any(s["kind"] == "silent" and (s["task"], s["attempt"]) in complete for s in strikes)
            or not _refuted(history) <= self.refuted
            or MAX_REOPENINGS in Counter(record.task for record in history.of(Reopened)).values()
        )


def why_not_judged(clean: Run, model: Model) -> str | None:
    """Why a target's recovery cannot be judged, if it cannot."""
    if chances := sorted(model.model_dump(exclude_defaults=True).keys() - _ONLY_PRICES):
        return f"under model.{chances[0]} a task may fail by bad luck alone"
    if clean.status == "complete":
        return None
    endings = [f"for {o.task}, {_ending(o)}" for o in last_outcomes(clean).values() if o.error]
    return "; ".join(["even the clean run is not complete", *endings[:1]])


def last_outcomes(run: Run) -> dict[str, Outcome]:
    return {outcome.task: outcome for each in run.rounds for outcome in each.outcomes}


def _refuted(history: History) -> frozenset[str]:
    return frozenset(n.fields["target"] for n in history.of(Noted) if n.event in ("world.refute", "world.revert"))


def _calm_attempts(run: Run, history: History) -> Counter[str]:
    """How many attempts each task made in the rounds that began after the last fault or event."""
    disturbed = max((n.id for n in history.of(Noted) if n.event.startswith(("fault.", "world."))), default=-1)
    calm = {began.number for began in history.of(RoundBegan) if began.id > disturbed}
    return Counter(outcome.task for each in run.rounds if each.round in calm for outcome in each.outcomes)


def _ending(outcome: Outcome) -> str:
    assert outcome.error
    return f"its last attempt ended with {outcome.error.kind}: {outcome.error.message}"
