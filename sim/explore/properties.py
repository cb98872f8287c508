"""The properties that an exploration checks, in addition to the invariants of every run.

- User checks: functions of a `Run` that assert, or return whether all is well.
- Liveness (`recovers`): once the faults have stopped, the run completes.
- Determinism (`repeatable`): two runs of one trial take the same steps at the same virtual times.

`recovers` excuses a run if a call was denied, an effect is unknown or stale, a claim was refuted, an agent without
`expects` stopped silently, or a limit on rounds or reopenings was reached. It also excuses a task with fewer attempts
left after the last disturbance than it took in the clean run. For `repeatable`, the clean run is made twenty times, and
one other run in ten twice. A claim whose text varies earns only a warning.
"""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from relevo.agents.runtime import MAX_REOPENINGS
from relevo.agents.state import Call, ClaimRecord, Ended, Journal, Noted, Record, Reopened, RoundBegan
from relevo.agents.user_code import describe, load_object, origin, signature_of
from relevo.schemas.errors import InputError
from relevo.schemas.outcome import Outcome
from relevo.schemas.run import Run, Violation
from relevo.schemas.text import count
from relevo.schemas.world import Model
from relevo.sim.explore.clean_run import chances
from relevo.sim.run import Simulated

Check = Callable[[Run], bool | None]

_FORM = "write a plain function that takes a Run, and asserts or returns True or False"
_ADVICE = (
    "seed its randomness, read time from anyio, give asyncio.as_completed a list, "
    "and make its state anew in a function that returns the tasks"
)


def load_checks(given: Iterable[str | Check]) -> dict[str, Check]:
    """Returns the checks by name. A lambda, or a second check of one name, is named by its number."""
    checks: dict[str, Check] = {}
    for each in given:
        for check in _resolve_checks(each):
            name = getattr(check, "__name__", "")
            if not name.isidentifier() or name in checks:
                name = f"check_{len(checks) + 1}"
            checks[name] = check
    return checks


def _resolve_checks(given: str | Check) -> Sequence[Check]:
    """`file.py:name` may name one check or a list of them."""
    if isinstance(given, str):
        if ".py" not in given.lower():
            raise InputError(f"check {given!r}: name it as file.py:name")
        found, label = load_object(given), given
    else:
        found, label = given, repr(given)[:80]
    checks = found if isinstance(found, list | tuple) else [found]
    if not all(map(_takes_a_run, checks)):
        raise InputError(f"{label} is not a check; {_FORM}")
    return checks


def failed_checks(checks: dict[str, Check], run: Run) -> Iterator[Violation]:
    for name, check in checks.items():
        try:
            answer = check(run)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # What pytest.fail raises is no Exception.
            place = origin(error)
            words = describe(error).removeprefix("AssertionError: ").replace("AssertionError", "an assertion failed")
            yield Violation(invariant=name, detail=words + (f" ({place})" if place else ""))
            continue
        if answer is False:
            yield Violation(invariant=name, detail="the check returned False")
        elif answer is not None and answer is not True:
            raise InputError(f"the check {name} returned {repr(answer)[:80]}; {_FORM}")


def _takes_a_run(check: Check) -> bool:
    try:
        signature_of(check).bind(None)
    except (TypeError, ValueError):
        return False
    return not inspect.iscoroutinefunction(check)


@dataclass(frozen=True)
class Recovery:
    """The liveness check. It compares a run with the clean run, whose attempts and refuted keys it holds.

    It must raise no false alarm, so it excuses an unfinished run if anything but the agents could be the cause:

    - lasting damage: a call was denied, an effect is unknown or stale, a claim was refuted, or an agent stopped
      silently and nothing said what was expected of it;
    - a limit was reached: `max_rounds`, or a task's reopenings;
    - after the last fault or event, an unfinished task had fewer attempts left than it took in the clean run.
    """

    attempts: dict[str, int]
    refuted: frozenset[str]

    @classmethod
    def from_clean_run(cls, clean: Simulated) -> "Recovery":
        attempts = {task: outcome.attempt for task, outcome in last_outcomes(clean.run).items()}
        return cls(attempts, _refuted(clean.journal))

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
        injected = [note.fields for note in journal.of(Noted) if note.event == "fault.injected"]
        return (
            run.stopped is not None
            or any(effect.status == "unknown" for effect in run.summary.effects)
            or any(outcome.error and outcome.error.kind == "stale_effect" for outcome in outcomes)
            or any(fault["kind"] == "denied" for fault in injected)
            or any(fault["kind"] == "silent" and (fault["task"], fault["attempt"]) in complete for fault in injected)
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
    return frozenset(n.fields["target"] for n in journal.of(Noted) if n.event in ("world.refute", "world.revert"))


def _undisturbed_attempts(run: Run, journal: Journal) -> Counter[str]:
    """How many attempts each task made in the rounds that began after the last fault or event."""
    disturbances = [note.id for note in journal.of(Noted) if note.is_disturbance]
    last_disturbance = max(disturbances, default=-1)
    undisturbed = {began.number for began in journal.of(RoundBegan) if began.id > last_disturbance}
    return Counter(outcome.task for each in run.rounds if each.round in undisturbed for outcome in each.outcomes)


def _ending(outcome: Outcome) -> str:
    assert outcome.error
    return f"its last attempt ended with {outcome.error.kind}: {outcome.error.message}"


def first_divergence(first: Journal, second: Journal) -> str | None:
    """Describes the first step at which two runs differ. The text of claims is ignored: Relevo never acts on it."""
    steps = (map(_step, journal.of_any(Call, ClaimRecord, Ended)) for journal in (first, second))
    for one, other in zip_longest(*steps, fillvalue="the run ended"):
        if one != other:
            return f"the same run went two ways: once {one}, and once {other}; {_ADVICE}"
    return None


def reworded_claim(first: Journal, second: Journal) -> str | None:
    """Returns the key of the first claim whose text differs between two otherwise equal runs."""
    pairs = zip(first.of(ClaimRecord), second.of(ClaimRecord), strict=False)
    return next((one.key for one, other in pairs if one.text != other.text), None)


def _step(record: Record) -> str:
    when = f"at {round(record.t, 9)}s"
    if isinstance(record, Call):
        source = f" on {record.source}" if record.source else ""
        return f"{record.task} called {record.tool}{source} {when}"
    if isinstance(record, ClaimRecord):
        return f"{record.task} recorded {record.key} {when}"
    assert isinstance(record, Ended)
    outcome = record.outcome
    ending = f"with {outcome.error.kind}" if outcome.error else "complete"
    return f"{outcome.task} ended {ending} {when}"
