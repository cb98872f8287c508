"""What is being explored, and the verdict on one trial of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from relevo.agents.state.records import Noted
from relevo.agents.user_code import describe
from relevo.schemas.decision import Policy
from relevo.schemas.errors import InputError, NestedInputError
from relevo.schemas.run import Violation
from relevo.schemas.settings import Expect
from relevo.sim.explore.checks import Check, failed_checks, load_checks
from relevo.sim.explore.recovery import Recovery, last_outcomes
from relevo.sim.explore.repeatability import difference
from relevo.sim.explore.trial import Trial
from relevo.sim.run import Options, Simulated, run_plan
from relevo.sim.scenario.plan import Plan


class Verdict(NamedTuple):
    broken: dict[str, str]
    """The first detail of each thing that did not hold, by its name."""
    simulated: Simulated | None
    """None if the run raised."""

    @property
    def is_stuck(self) -> bool:
        return "terminates" in self.broken


@dataclass(frozen=True)
class Subject:
    """It can be pickled, if the user's own parts can."""

    plan: Plan
    policy: str | Policy
    given_checks: Sequence[str | Check]
    recovery: Recovery | None = None

    @cached_property
    def checks(self) -> dict[str, Check]:
        return load_checks(self.given_checks)

    def __reduce__(self) -> tuple[Any, ...]:
        return Subject, (self.plan, self.policy, self.given_checks, self.recovery)

    def simulate(self, trial: Trial) -> Simulated:
        """The scenario's own faults and events stay. What it expects was said of those alone, so that goes."""
        own = self.plan.settings
        added = {"faults": own.faults + trial.faults, "events": own.events + trial.events, "expect": Expect()}
        plan = replace(self.plan, settings=own.model_copy(update=added))
        return run_plan(plan, Options(trial.seed, self.policy, trial.shuffle))

    def judge(self, trial: Trial, repeats: int = 0) -> Verdict:
        """Runs a trial, and then again up to `repeats` times to see whether it goes the same way."""
        try:
            simulated = self.simulate(trial)
        except Exception as error:
            return Verdict(_raised(error), None)
        run, history = simulated
        found = list(run.violations)
        if not trial.size:
            found += _crashes(simulated)
        if self.recovery and not found:
            found += [Violation(invariant="recovers", detail=detail) for detail in self.recovery.check(run, history)]
        if run.stopped != "stuck":
            # Before any repeat, since a check may look at what this run left in the user's fakes.
            found += failed_checks(self.checks, run)
            if parting := next(filter(None, (self._parting(trial, simulated) for _ in range(repeats))), None):
                found.append(Violation(invariant="repeatable", detail=parting))
        broken: dict[str, str] = {}
        for violation in found:
            broken.setdefault(violation.invariant, violation.detail)
        return Verdict(broken, simulated)

    def _parting(self, trial: Trial, first: Simulated) -> str | None:
        try:
            return difference(first.history, self.simulate(trial).history)
        except Exception as error:
            return f"the same run once ended and once raised {describe(error)}"


def _crashes(simulated: Simulated) -> Iterator[Violation]:
    """An agent whose own code raises with nothing done to it has a bug, which hides every call that comes after."""
    if any(note.event.startswith("fault.") for note in simulated.history.of(Noted)):
        return
    for outcome in last_outcomes(simulated.run).values():
        if (error := outcome.error) and error.kind == "crash" and error.where.tool is None:
            yield Violation(invariant="raises", detail=f"{error.where.task} raised {error.message}")


def _raised(error: Exception) -> dict[str, str]:
    if isinstance(error, NestedInputError) and error.path[:1] == ("faults",):
        return {"repeatable": f"the tasks are not the same in every run: {error}"}
    return {"raises": str(error) if isinstance(error, InputError) else describe(error)}
