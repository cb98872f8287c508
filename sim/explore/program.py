"""A recorded program as a subject: a trial is one contained replay, with faults on the wire."""

import os
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from relevo.agents.recording.steps import MODEL, RecordedStep
from relevo.agents.recording.words import steady
from relevo.agents.wire import WIRE_FAULTS
from relevo.schemas.errors import InputError, unknown
from relevo.schemas.exploration import Agent, Cell, Finding
from relevo.schemas.fault import Fault, FaultKind, parse_faults
from relevo.schemas.program import ProgramRun
from relevo.schemas.settings import Event
from relevo.schemas.text import one_line
from relevo.sim.checks.blame import Blame
from relevo.sim.checks.program import INVARIANTS, Judgement
from relevo.sim.checks.telling import CleanTelling
from relevo.sim.checks.user_checks import Check, failed_checks, load_checks
from relevo.sim.explore.repro import ExploreRequest
from relevo.sim.explore.trial import FaultSpace, Site, Trial, Verdict
from relevo.sim.parallel import anchored
from relevo.sim.program.recorded import RecordedProgram, Replayed, kinds_for

_MAX_CALLS_AT_A_SITE = 5
_MAX_AGENTS_AT_A_SITE = 25
_MAX_PROMPT_CHARS = 200
_RUNS_KEPT = 64


class ProgramSubject:
    kinds: Sequence[FaultKind] = WIRE_FAULTS
    has_outages = True
    default_runs = 200
    batch_size = 10
    policy = "none"
    worst_first: Sequence[str] = INVARIANTS

    def __init__(self, request: ExploreRequest) -> None:
        if request.policy != "default" or request.settings:
            raise InputError("a program has no policy or settings, as Relevo does not run its agents; leave them out")
        self._request = request
        self.checked = list(load_checks(request.checks))
        for name in (pattern.partition(":")[0] for pattern in request.ignore):
            if name not in (*INVARIANTS, *self.checked):
                raise InputError(f"ignore: {unknown('invariant', name, (*INVARIANTS, *self.checked))}")
        self.name = os.fspath(request.target)  # type: ignore[arg-type]
        self._program = program = RecordedProgram(self.name, request.recording)
        checks = [anchored(check) if isinstance(check, str) else check for check in request.checks]
        self.judge = ProgramJudge(program, checks, request.ignore)
        tried = _sample(program.steps)
        self.space = FaultSpace({_site(step): kinds_for(step) for step in tried})
        counts = Counter(step.agent for step in tried)
        self.agents = [_agent(steps, counts[name]) for name, steps in program.agents.items()]
        self.warnings: list[str] = []

    def judge_clean_run(self, repeats: int) -> Verdict:
        return self.judge(Trial(), 0)._replace(space=self.space)

    def replay(
        self, repeats: int, faults: Iterable[str], events: Iterable[Mapping[str, Any] | Event], shuffle: bool
    ) -> tuple[Trial, Verdict, ProgramRun]:
        if shuffle or list(events):
            raise InputError("a program takes no events, and is not shuffled; give only faults")
        trial = Trial(self._request.seed, parse_faults(faults))
        for fault in trial.faults:
            self._program.check(fault)
        verdict, run = self.judge.tell(trial)
        if trial.faults and not verdict.injected:
            raise InputError(f"the fault {trial.faults[0]} never struck; check that the call is sent that often")
        return trial, verdict, run

    def command(self, trial: Trial, invariant: str | None = None) -> str:
        return self._request.replay(trial, is_plain=invariant not in self.checked)

    def close(self) -> None:
        self._program.close()


class ProgramJudge:
    """Runs trials. It keeps its last few runs, since twins and shrinking ask for the same ones again."""

    def __init__(self, program: RecordedProgram, checks: Sequence[str | Check], ignore: Sequence[str]) -> None:
        self._program = program
        self._given_checks = checks
        self._ignore = ignore
        self._blame = Blame(program.folder, program.name)
        self._runs: dict[tuple[tuple[Fault, ...], bool], Replayed] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ProgramJudge, (self._program, self._given_checks, self._ignore)

    @cached_property
    def _checks(self) -> dict[str, Check]:
        return load_checks(self._given_checks)

    @cached_property
    def _clean(self) -> CleanTelling:
        return CleanTelling(self._program.clean)

    def __call__(self, trial: Trial, repeats: int) -> Verdict:
        """A replay is repeatable by construction, so there is nothing to repeat."""
        return self._judge(trial)[0]

    def tell(self, trial: Trial) -> tuple[Verdict, ProgramRun]:
        verdict, judgement = self._judge(trial)
        return verdict, judgement.as_run(self._program.name, verdict.findings)

    def _judge(self, trial: Trial) -> tuple[Verdict, Judgement]:
        run = self._run(trial.faults, False)
        judgement = Judgement(run, trial.faults, self._clean, self._blame, self._run)
        findings = judgement.findings()
        if self._checks and judgement.outcome not in ("hung", "off_recording"):
            misuse = () if trial.faults else (TypeError, AttributeError)
            failed = failed_checks(self._checks, judgement.as_run(self._program.name, findings), misuse)
            findings += [Finding(**violation.model_dump()) for violation in failed]
        findings = [finding for finding in findings if not self._is_ignored(finding)]
        struck = list({(step, sent.fault): None for sent in run.sent if sent.fault and (step := run.step(sent))})
        cell = None
        if len(trial.faults) == len(struck) == 1:
            step, fault = struck[0][0], trial.faults[0]
            cell = Cell(
                agent=step.agent,
                call=step.number,
                tool=step.question.tool,
                kind=fault.kind,
                lasting=fault.outage is not None,
                outcome=judgement.outcome,
                broken=list(dict.fromkeys(finding.invariant for finding in findings)),
            )
        injected = [(step.agent, step.question.tool, fault.kind) for step, fault in struck]
        verdict = Verdict(findings, injected=injected, off_recording=run.off_recording, cell=cell, run=judgement)
        return verdict, judgement

    def _run(self, faults: Sequence[Fault], is_control: bool) -> Replayed:
        key = tuple(faults), is_control
        if not faults:
            return self._program.clean
        if key not in self._runs:
            if len(self._runs) >= _RUNS_KEPT:
                del self._runs[next(iter(self._runs))]
            self._runs[key] = self._same_as_once(faults, is_control) or self._program.run(faults, is_control)
        return self._runs[key]

    def _same_as_once(self, faults: Sequence[Fault], is_control: bool) -> Replayed | None:
        """If the program never repeats the call, an outage gives the very run that a single strike does."""
        once = self._runs.get((tuple(fault.model_copy(update={"outage": None}) for fault in faults), is_control))
        return once if once and once.sent and all(sent.attempt == 1 for sent in once.sent) else None

    def _is_ignored(self, finding: Finding) -> bool:
        for invariant, _, pattern in (each.partition(":") for each in self._ignore):
            places = filter(None, [finding.where, finding.url, urlsplit(finding.url or "").path])
            if invariant == finding.invariant and (not pattern or any(fnmatchcase(p, pattern) for p in places)):
                return True
        return False


def _sample(steps: Sequence[RecordedStep]) -> list[RecordedStep]:
    """A few calls stand for the many that one line makes: in a long agent, and in a crowd of agents with one role."""
    in_each_agent = _few_of_each(steps, lambda step: step.agent, _MAX_CALLS_AT_A_SITE)
    return _few_of_each(in_each_agent, lambda step: (steady(step.question.system), step.number), _MAX_AGENTS_AT_A_SITE)


def _few_of_each(
    steps: Sequence[RecordedStep], group: Callable[[RecordedStep], Hashable], limit: int
) -> list[RecordedStep]:
    sites: dict[Hashable, list[RecordedStep]] = {}
    for step in steps:
        # One line may serve several tools. What follows the first part of a GET's path is likely to be an argument.
        tool = re.sub(r"\d+", "", steady(step.question.tool))
        tool = "/".join(tool.split("/")[:2]) if tool.startswith("GET") else tool
        sites.setdefault((group(step), step.exchange.origin.stack, tool), []).append(step)
    few = (own if len(own) <= limit else [own[0], own[len(own) // 2], own[-1]] for own in sites.values())
    return sorted((step for own in few for step in own), key=lambda step: step.place)


def _site(step: RecordedStep) -> Site:
    return Site(step.agent, 1, step.number, step.question.tool)


def _agent(steps: Sequence[RecordedStep], tried: int) -> Agent:
    first = steps[0].question
    system, prompt = (one_line(text, _MAX_PROMPT_CHARS) for text in (first.system, first.news))
    prompt = prompt if first.tool == MODEL else ""
    return Agent(name=steps[0].agent, system=system, prompt=prompt, calls=len(steps), tried=tried)
