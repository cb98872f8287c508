"""A trial is one run with added faults and events. This module runs a trial and judges it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from relevo.agents.state import Journal, Noted
from relevo.agents.user_code import describe
from relevo.schemas.decision import Policy
from relevo.schemas.errors import InputError, NestedInputError
from relevo.schemas.fault import Fault
from relevo.schemas.outcome import Outcome
from relevo.schemas.run import Violation
from relevo.schemas.settings import Event, Expect
from relevo.sim.explore.clean_run import failed_without_fault
from relevo.sim.explore.properties import Check, Recovery, failed_checks, first_divergence, load_checks
from relevo.sim.explore.reruns import Work
from relevo.sim.run import Options, Simulated, run_plan
from relevo.sim.scenario import Plan

EVENT_KINDS = ("change", "refute", "revert", "pause")


@dataclass(frozen=True)
class Trial:
    """Everything that makes a run differ from the clean run. The same trial always gives the same run."""

    seed: int = 0
    faults: tuple[Fault, ...] = ()
    events: tuple[Event, ...] = ()
    shuffle: bool = False

    @property
    def size(self) -> int:
        return len(self.faults) + len(self.events) + self.shuffle


def kind_of(event: Event) -> str:
    return next(kind for kind in EVENT_KINDS if getattr(event, kind) is not None)


def format_event(event: Event) -> str:
    """Formats an event as `--event` takes it."""
    return ", ".join(f"{key}: {_scalar(value)}" for key, value in event.model_dump(exclude_defaults=True).items())


def _scalar(value: object) -> str:
    if not isinstance(value, str):
        return json.dumps(value).removesuffix(".0")
    is_plain = re.fullmatch(r"[A-Za-z][\w./-]*(:[\w./-]+)*", value, re.ASCII) and value.lower() != "null"
    return value if is_plain else json.dumps(value, ensure_ascii=not value.isprintable())


class Verdict(NamedTuple):
    """The result of one trial."""

    broken: dict[str, str]
    """For each violated invariant or property, the detail of its first violation."""
    simulated: Simulated | None
    """None if the run raised."""
    off_recording: str | None = None
    """How the run left the recording, if it did."""
    reruns: Sequence[str] = ()
    """The tools that ran again."""

    @property
    def is_stuck(self) -> bool:
        return "terminates" in self.broken


@dataclass(frozen=True)
class TrialRunner:
    """Runs trials of one target. It can be pickled for a worker if the user's tasks, policy and checks can."""

    plan: Plan
    policy: str | Policy
    given_checks: Sequence[str | Check]
    recovery: Recovery | None = None
    clean_work: Work | None = None
    """What the clean run did, if it is the replay of a recording."""

    @cached_property
    def checks(self) -> dict[str, Check]:
        return load_checks(self.given_checks)

    def __reduce__(self) -> tuple[Any, ...]:
        # Leaves out the loaded checks: a worker loads them again from their files.
        return TrialRunner, (self.plan, self.policy, self.given_checks, self.recovery, self.clean_work)

    def simulate(self, trial: Trial) -> Simulated:
        """Keeps the scenario's own faults and events. Drops its `expect`, which holds only with nothing added."""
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
        found = list(simulated.run.violations)
        off_recording = _off_recording(simulated.journal)
        if not off_recording:
            found = self._violations(trial, simulated, repeats)
        elif not trial.size:
            detail = f"the run left the recording with no fault added; {off_recording}"
            found.append(Violation(invariant="clean_run", detail=detail))
        broken: dict[str, str] = {}
        for violation in found:
            broken.setdefault(violation.invariant, violation.detail)
        return Verdict(broken, simulated, off_recording, self._reruns(trial, simulated))

    def _reruns(self, trial: Trial, simulated: Simulated) -> list[str]:
        if self.clean_work is None or trial.events:
            return []
        return Work.of(simulated.journal).reruns(self.clean_work)

    def _violations(self, trial: Trial, simulated: Simulated, repeats: int) -> list[Violation]:
        """Of the invariants and all other properties. A run that left the recording would break those unfairly."""
        run, journal, _ = simulated
        found = list(run.violations)
        if not trial.size:
            found += map(_as_violation, failed_without_fault(journal, self.plan.settings))
        if self.recovery and not found:
            found += [Violation(invariant="recovers", detail=detail) for detail in self.recovery.check(run, journal)]
        if run.stopped != "stuck":
            # Before any repeat, since a check may look at what this run left in the user's fakes.
            found += failed_checks(self.checks, run)
            if divergence := self._repeat(trial, simulated, repeats):
                found.append(Violation(invariant="repeatable", detail=divergence))
        return found

    def _repeat(self, trial: Trial, first: Simulated, repeats: int) -> str | None:
        """Runs the trial again until a run differs from `first`, and describes how."""
        try:
            for _ in range(repeats):
                if divergence := first_divergence(first.journal, self.simulate(trial).journal):
                    return divergence
        except Exception as error:
            return f"the same run once ended and once raised {describe(error)}"
        return None


def _off_recording(journal: Journal) -> str | None:
    for note in journal.of(Noted):
        if note.event == "replay.off_recording":
            return f"in {note.fields['task'] or 'some task'}, {note.fields['message']}"
    return None


def _as_violation(failed: Outcome) -> Violation:
    error = failed.error
    assert error
    if error.kind == "crash" and error.where.tool is None:
        return Violation(invariant="raises", detail=f"{error.where.task} raised {error.message}")
    detail = f"{failed.task} failed with no fault injected; {error.kind} while {error.attempted}: {error.message}"
    return Violation(invariant="clean_run", detail=detail)


def _raised(error: Exception) -> dict[str, str]:
    if isinstance(error, NestedInputError) and error.path[:1] == ("faults",):
        return {"repeatable": f"the tasks are not the same in every run: {error}"}
    return {"raises": str(error) if isinstance(error, InputError) else describe(error)}
