"""Tasks and scenarios as a subject: a trial is one simulated run, with added faults and events."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, get_args

from relevo.agents.runtime import check_faults
from relevo.agents.session import policy_name
from relevo.agents.state import (
    Call,
    ClaimRecord,
    Declared,
    FaultInjected,
    Journal,
    OffRecording,
    Returned,
    RoundBegan,
    WorldEvent,
)
from relevo.agents.user_code import describe
from relevo.agents.wire import Response
from relevo.schemas.decision import Policy
from relevo.schemas.errors import InputError, NestedInputError
from relevo.schemas.exploration import Agent, Finding
from relevo.schemas.fault import FailureKind, FaultKind, PartialKind
from relevo.schemas.outcome import Outcome
from relevo.schemas.run import Run, Violation
from relevo.schemas.settings import Event, Expect
from relevo.sim.checks import failed_without_fault
from relevo.sim.checks.determinism import first_divergence, reworded_claim
from relevo.sim.checks.recovery import Recovery, why_not_judged
from relevo.sim.checks.reruns import Work
from relevo.sim.checks.survival import Survival
from relevo.sim.checks.user_checks import Check, failed_checks, load_checks
from relevo.sim.explore.deadline import Deadline
from relevo.sim.explore.repro import ExploreRequest
from relevo.sim.explore.trial import FaultSpace, Site, Trial, Verdict, is_parseable, kind_of
from relevo.sim.guard import SideEffectError
from relevo.sim.parallel import anchored, portable_plan, portable_policy, run_here
from relevo.sim.run import Options, Simulated, run_plan
from relevo.sim.scenario import Plan, load_plan

_CALLS_PER_BATCH = 2000
_MAX_BATCH = 50
_KINDS: Sequence[FaultKind] = get_args(FailureKind)
_MAX_CALL_NUMBER = 100  # A fault may cause a long loop, whose calls would swamp the fault space.


class TasksSubject:
    """The subject. Its clean run is the baseline for `recovers`, if that run is repeatable."""

    has_outages = False
    """An outage is tried only where an agent has shown that it repeats a failed call."""
    default_runs = 1000
    worst_first: Sequence[str] = ()

    def __init__(self, request: ExploreRequest, deadline: Deadline) -> None:
        if request.ignore:
            raise InputError("ignore: only a program's findings can be ignored; leave it out")
        self._request = request
        plan = load_plan(request.target).with_settings(request.settings).with_recording(request.recording)
        self._plan = plan.guarded(unless=request.fakes)
        checks = [anchored(check) if isinstance(check, str) else check for check in request.checks]
        portable = portable_plan(self._plan, request.target)
        self.judge = TrialRunner(portable, portable_policy(request.policy), checks, deadline=deadline)
        self.checked = ["repeatable", *load_checks(request.checks)]
        self._clean = self._run_clean()
        if request.recording is not None:
            self.judge = replace(self.judge, clean_work=Work.of(self._clean.journal))
        self.name, self.policy = self._plan.settings.name, policy_name(request.policy)
        self.space = _fault_space(self._clean)
        self.kinds: Sequence[FaultKind] = max(self.space.sites.values(), key=len, default=_KINDS)
        self.batch_size = max(1, min(_MAX_BATCH, _CALLS_PER_BATCH // (len(self.space.sites) + 1)))
        calls = Counter(site.task for site in self.space.sites if not self._clean.is_scripted)
        self.agents = [Agent(name=task, system="", prompt="", calls=each, tried=each) for task, each in calls.items()]
        self.warnings: list[str] = []

    def judge_clean_run(self, repeats: int) -> Verdict:
        if self._clean.is_out_of_time:
            return Verdict(is_out_of_time=True)
        unmet = [Finding(invariant="expect", detail=detail) for detail in self._clean.run.unmet[:1]]
        verdict, _ = self._judge_beside_clean_run(Trial(self._request.seed), repeats)
        if any(finding.invariant == "repeatable" for finding in verdict.findings):
            self.judge = replace(self.judge, recovery=None)
            self.checked = [name for name in self.checked if name != "recovers"]
            self.warnings = ["recovery was not judged, as there is no one clean run to judge it by"]
        if not self.space.sites:
            self.warnings.append("no tool was called, so no fault could strike; make tool calls through ctx.call")
        return verdict._replace(findings=[*unmet, *verdict.findings], space=self.space)

    def replay(
        self, repeats: int, faults: Iterable[str], events: Iterable[Mapping[str, Any] | Event], shuffle: bool
    ) -> tuple[Trial, Verdict, Run | None]:
        added = self._plan.with_settings({"faults": (), "events": ()}).adding(faults, events).settings
        check_faults(added.faults, {terms.task: True for terms in self._clean.journal.of(Declared)})
        trial = Trial(self._request.seed, added.faults, added.events, shuffle)
        verdict, simulated = self._judge_beside_clean_run(trial, repeats)
        violations = [Violation(invariant=each.invariant, detail=each.detail) for each in verdict.findings]
        update = {"violations": violations, "policy": self.policy}
        return trial, verdict, simulated.run.model_copy(update=update) if simulated else None

    def command(self, trial: Trial, invariant: str | None = None) -> str:
        only_here = ["raises", "clean_run", *self.checked, *([] if self._clean.is_scripted else ["terminates"])]
        return self._request.replay(trial, is_plain=invariant not in only_here)

    def close(self) -> None:
        """A simulation holds nothing open."""

    def _run_clean(self) -> Simulated:
        options = Options(self._request.seed, self._request.policy, must_stop=self.judge.deadline.for_a_run())
        return run_here(partial(run_plan, self._plan), options)

    def _judge_beside_clean_run(self, trial: Trial, repeats: int) -> tuple[Verdict, Simulated | None]:
        divergence = self._compare_clean_runs()
        verdict, simulated = self.judge.run(trial, 0 if divergence else repeats)
        if divergence:
            verdict = verdict._replace(findings=[*verdict.findings, Finding(invariant="repeatable", detail=divergence)])
        return verdict, simulated

    def _compare_clean_runs(self) -> str | None:
        """Repeats the clean run, and returns how it differs. If it does not, it becomes the liveness baseline."""
        run, journal = self._clean.run, self._clean.journal
        if run.stopped == "stuck":
            return None
        second = self._run_clean()
        if second.is_out_of_time:
            return None
        again = second.journal
        if divergence := first_divergence(journal, again):
            return divergence
        if key := reworded_claim(journal, again):
            self.warnings.append(f"the text of {key} is not repeatable, so a replay may word it differently")
        if reason := why_not_judged(run, self._plan.settings.model):
            self.warnings.append(f"recovery was not judged, as {reason}")
        else:
            self.judge = replace(self.judge, recovery=Recovery.from_clean_run(run, journal))
            self.checked.insert(0, "recovers")
        return None


@dataclass(frozen=True)
class TrialRunner:
    """Runs trials of one target. It can be pickled for a worker if the user's tasks, policy and checks can."""

    plan: Plan
    policy: str | Policy
    given_checks: Sequence[str | Check]
    recovery: Recovery | None = None
    clean_work: Work | None = None
    """What the clean run did, if it is the replay of a recording."""
    deadline: Deadline = field(default_factory=Deadline)

    @cached_property
    def checks(self) -> dict[str, Check]:
        return load_checks(self.given_checks)

    def __reduce__(self) -> tuple[Any, ...]:
        # Leaves out the loaded checks: a worker loads them again from their files.
        return TrialRunner, (self.plan, self.policy, self.given_checks, self.recovery, self.clean_work, self.deadline)

    def simulate(self, trial: Trial) -> Simulated:
        """Keeps the scenario's own faults and events. Drops its `expect`, which holds only with nothing added."""
        own = self.plan.settings
        added = {"faults": own.faults + trial.faults, "events": own.events + trial.events, "expect": Expect()}
        plan = replace(self.plan, settings=own.model_copy(update=added))
        return run_plan(plan, Options(trial.seed, self.policy, trial.shuffle, must_stop=self.deadline.for_a_run()))

    def __call__(self, trial: Trial, repeats: int) -> Verdict:
        return self.run(trial, repeats)[0]

    def run(self, trial: Trial, repeats: int) -> tuple[Verdict, Simulated | None]:
        try:
            simulated = self.simulate(trial)
        except SideEffectError:
            raise
        except Exception as error:
            return Verdict([_raised(error)]), None
        if simulated.is_out_of_time:
            return Verdict(is_out_of_time=True), None
        journal, found = simulated.journal, list(simulated.run.violations)
        off_recording = _off_recording(journal)
        is_single = trial.size == len(trial.faults) == 1 and not simulated.is_scripted
        survival = Survival.of(simulated.run, journal, trial.faults[0]) if is_single else None
        if not off_recording:
            found = self._violations(trial, simulated, repeats, survival)
        elif not trial.size:
            detail = f"the run left the recording with no fault added; {off_recording}"
            found.append(Violation(invariant="clean_run", detail=detail))
        broken: dict[str, str] = {}
        for violation in found:
            broken.setdefault(violation.invariant, violation.detail)
        is_stuck = simulated.run.stopped == "stuck"
        follow_up = None
        if survival and not (broken or off_recording or trial.faults[0].outage) and survival.is_tried_again():
            follow_up = replace(trial, faults=(trial.faults[0].model_copy(update={"outage": "ever"}),))
        injected, events = self._what_happened(trial, journal)
        verdict = Verdict(
            findings=[Finding(invariant=name, detail=detail) for name, detail in broken.items()],
            space=_fault_space(simulated, _MAX_CALL_NUMBER) if trial.size == 1 and not is_stuck else None,
            injected=injected,
            events=events,
            off_recording=off_recording,
            reruns=Work.of(journal).reruns(self.clean_work) if self.clean_work and not trial.events else (),
            is_stuck=is_stuck,
            run=simulated,
            cell=survival.cell(list(broken), is_off_recording=bool(off_recording)) if survival else None,
            follow_up=follow_up,
        )
        return verdict, simulated

    def _what_happened(self, trial: Trial, journal: Journal) -> tuple[list[tuple[str, str, str]], list[str]]:
        """Only the trial's own faults and events count. Its events are numbered after those of the scenario."""
        faults = set(map(str, trial.faults))
        events = dict(enumerate(trial.events, len(self.plan.settings.events)))
        injected = [(each.task, each.tool, each.kind) for each in journal.of(FaultInjected) if each.fault in faults]
        happened = [kind_of(events[each.index]) for each in journal.of(WorldEvent) if each.index in events]
        return injected, happened

    def _violations(
        self, trial: Trial, simulated: Simulated, repeats: int, survival: Survival | None
    ) -> list[Violation]:
        """Of the invariants and all other properties. A run that left the recording would break those unfairly."""
        run, journal = simulated.run, simulated.journal
        found = [*run.violations, *(survival.violations() if survival else ())]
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
                if self.deadline.has_passed() or (again := self.simulate(trial)).is_out_of_time:
                    return None
                if divergence := first_divergence(first.journal, again.journal):
                    return divergence
        except SideEffectError:
            raise
        except Exception as error:
            return f"the same run once ended and once raised {describe(error)}"
        return None


def _fault_space(simulated: Simulated, max_call_number: float = float("inf")) -> FaultSpace:
    journal = simulated.journal
    space = FaultSpace(rounds=max(1, len(journal.of(RoundBegan))))
    for call in journal.of(Call):
        if not call.replayed:
            site = Site(call.task, call.attempt, call.tool, call.tool)
            if site in space.sites or not is_parseable("task", call.tool):
                site = site._replace(at=call.number)
            if isinstance(site.at, str) or site.at <= max_call_number:
                space.sites[site] = _kinds_for(simulated.replies.get(call))
        if call.source:
            space.targets["change", call.source] = None
    for claim in journal.of(ClaimRecord):
        if claim.key:
            kind = "revert" if claim.kind == "decision" else "refute"
            space.targets[kind, claim.key] = None
    space.moments = dict.fromkeys([0.0, *(round(returned.t, 3) for returned in journal.of(Returned))])
    return space


def _kinds_for(reply: Response | None) -> Sequence[FaultKind]:
    """Only a model's reply on the wire can be cut short."""
    if reply is None:
        return _KINDS
    return (*_KINDS, *get_args(PartialKind)) if reply.is_event_stream else (*_KINDS, "truncated")


def _off_recording(journal: Journal) -> str | None:
    return next((f"in {each.task or 'some task'}, {each.message}" for each in journal.of(OffRecording)), None)


def _as_violation(failed: Outcome) -> Violation:
    error = failed.error
    assert error
    if error.kind == "crash" and error.where.tool is None:
        return Violation(invariant="raises", detail=f"{error.where.task} raised {error.message}")
    detail = f"{failed.task} failed with no fault injected; {error.kind} while {error.attempted}: {error.message}"
    return Violation(invariant="clean_run", detail=detail)


def _raised(error: Exception) -> Finding:
    if isinstance(error, NestedInputError) and error.path[:1] == ("faults",):
        return Finding(invariant="repeatable", detail=f"the tasks are not the same in every run: {error}")
    return Finding(invariant="raises", detail=str(error) if isinstance(error, InputError) else describe(error))
