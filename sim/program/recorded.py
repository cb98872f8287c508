"""A program with its recording: the clean run, and runs with faults."""

import difflib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

from relevo.agents.calls import glob
from relevo.agents.recording import load_program, recording_path
from relevo.agents.recording.conversations import assign_agents
from relevo.agents.recording.steps import Question, RecordedStep, steps_of
from relevo.agents.wire import WIRE_FAULTS, Exchange, WireFault, strike
from relevo.schemas.errors import InputError, unknown
from relevo.schemas.exploration import Finding, Result
from relevo.schemas.fault import Fault
from relevo.schemas.program import ProgramRun, SentRequest
from relevo.schemas.text import count, encodable, first_few, listed, shell_words
from relevo.sim.program.execution import Execution, Program
from relevo.sim.program.replay import FaultPlan, Replay, Sent, Traffic
from relevo.sim.program.sandbox import Sandbox

_CLEAN_CPU_S = 120
_MIN_CPU_S = 3
_CPU_FACTOR = 20
_MAX_DIFF_LINES = 20


@dataclass(frozen=True)
class Replayed:
    """One run."""

    steps: Sequence[RecordedStep]
    execution: Execution

    @property
    def traffic(self) -> Traffic:
        return cast(Traffic, self.execution.data or Traffic())

    @property
    def sent(self) -> list[Sent]:
        return self.traffic.sent

    @property
    def off_recording(self) -> str | None:
        """Why the run could not go on as it would have for real, if that is so."""
        execution = self.execution
        if execution.ended == "refused" or self.traffic.stopped == "off_recording":
            return execution.detail + (f", at {execution.frames[-1]}" if execution.frames else "")
        for sent in self.sent if execution.ended == "stuck" else ():
            step = self.step(sent)
            if step and sent.ended is None and not sent.fault and step.exchange.response.ending == "silence":
                return "it waits for a reply that the recorded run did not wait for"
        return None

    def step(self, sent: Sent) -> RecordedStep | None:
        return None if sent.place is None else self.steps[sent.place]

    def question(self, sent: Sent) -> Question:
        return Question.of(sent.changed) if sent.changed else self.steps[cast(int, sent.place)].question

    def model(self, name: str, faults: Sequence[Fault], outcome: Result, findings: Sequence[Finding]) -> ProgramRun:
        execution = self.execution
        return ProgramRun(
            name=name,
            faults=list(map(str, faults)),
            outcome=outcome,
            ending=self.off_recording or ending_of(execution),
            exit=execution.exit,
            output=execution.stdout,
            error_output=execution.stderr,
            files={path: data.decode(errors="replace") for path, data in execution.files.items()},
            seconds=round(execution.seconds, 6),
            requests=list(map(self._request_model, self.sent)),
            violations=list(findings),
        )

    def _request_model(self, sent: Sent) -> SentRequest:
        step, question = self.step(sent), self.question(sent)
        return SentRequest(
            agent=step and step.agent,
            call=step and step.number,
            attempt=sent.attempt,
            tool=question.tool,
            url=(sent.changed or cast(RecordedStep, step).exchange.request).url,
            text=encodable(question.text),
            where=str(sent.origin.stack[0]) if sent.origin.stack else None,
            t=round(sent.started, 6),
            seconds=None if sent.ended is None else round(sent.ended - sent.started, 6),
            fault=sent.fault and sent.fault.kind,
            status=sent.status,
            answered=sent.is_whole,
        )


def is_program(target: object) -> bool:
    """A `.py` file with no `:name`, or `-m MODULE`."""
    name = os.fspath(target) if isinstance(target, str | os.PathLike) else ""
    return name.startswith("-m ") or name.lower().endswith(".py")


class RecordedProgram:
    """Making one does the clean run. Its requests become the steps that all later runs are matched against.

    So those runs need not get over the same edits, times and ids again. A worker can be sent one by pickle.
    """

    def __init__(self, target: str, recording: str | os.PathLike[str] | None = None) -> None:
        self.name, self.folder = target, os.path.realpath(os.getcwd())
        is_module = target.startswith("-m ")
        program = target.removeprefix("-m ").strip() if is_module else target
        if not (is_module or os.path.isfile(program)):
            raise InputError(f"{program}: no such file; check the path")
        path = os.fspath(recording_path(program, is_module) if recording is None else recording)
        if recording is None and not os.path.lexists(path):
            tasks = "" if is_module else f", or name its tasks, as in {target}:tasks"
            raise InputError(
                f"{target}: it has no recording; run it once for real with `relevo record {shell_words(target)}`{tasks}"
            )
        loaded = load_program(path, program, is_module)
        self._consumed = loaded.end.consumed
        steps = steps_of(loaded.exchanges())
        if not steps:
            raise InputError(f"{path}: it holds no HTTP request, so no fault could strike; {self._record_again}")
        connection = next((each.where for each in loaded.unreplayable if each.kind == "socket"), None)
        self._sandbox = Sandbox(
            Program(
                program,
                self.folder,
                is_module,
                args=loaded.header.arguments,
                stdin=loaded.end.stdin,
                env=loaded.end.environment,
                started_at=loaded.header.started_at,
                created=list(map(os.path.expanduser, loaded.end.created)),
                connection=connection,
                seed=loaded.header.seed,
            ),
            Replay(steps, loaded, self.folder),
        )
        try:
            self.steps = _steps_as_sent(self._run_clean(steps))
            self.agents = assign_agents(self.steps)
            self._sandbox.replace_hook(Replay(self.steps, loaded, self.folder))
            self.clean = self._run_clean(self.steps)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._sandbox.close()

    def run(self, faults: Iterable[Fault], is_control: bool = False) -> Replayed:
        aimed: dict[int, list[Fault]] = {}
        for fault in faults:
            for step in self.targets(fault):
                aimed.setdefault(step.place, []).append(fault)
        cpu_limit = max(_MIN_CPU_S, _CPU_FACTOR * self.clean.execution.cpu_seconds)
        return Replayed(self.steps, self._sandbox.run(FaultPlan(aimed, is_control), cpu_limit))

    def targets(self, fault: Fault) -> list[RecordedStep]:
        """The call that a fault names, in each agent that it names."""
        names = filter(glob(fault.task).fullmatch, self.agents) if "*" in fault.task else [fault.task]
        calls = (self.agents.get(name, ()) for name in names)
        found = (next((step for step in own if fault.at in (step.number, step.question.tool)), None) for own in calls)
        return [step for step in found if step]

    def check(self, fault: Fault) -> None:
        """Refuses a fault that could not strike."""
        place, targets = f"in fault {str(fault)!r}", self.targets(fault)
        if fault.kind not in WIRE_FAULTS:
            raise InputError(f"{place}, a program takes no `{fault.kind}`; choose from {', '.join(WIRE_FAULTS)}")
        named = [own for name, own in self.agents.items() if glob(fault.task).fullmatch(name)]
        if not named:
            raise InputError(f"{place}, {unknown('agent', fault.task, self.agents)}")
        if not targets:
            raise InputError(f"{place}, the agent makes {count(max(map(len, named)), 'call')}; name one by its number")
        if not any(fault.kind in kinds_for(step) for step in targets):
            kinds = ", ".join(kinds_for(targets[0])) or "nothing, as the recorded run never got its reply"
            raise InputError(f"{place}, `{fault.kind}` cannot happen to {targets[0].label}; it takes {kinds}")

    @property
    def _record_again(self) -> str:
        again = f"record it again with `relevo record {shell_words(self.name)}`"
        files = listed(first_few(self._consumed, 3)) if self._consumed else None
        return f"put back {files}, which the recorded run read and then changed; or {again}" if files else again

    def _run_clean(self, steps: Sequence[RecordedStep]) -> Replayed:
        run = Replayed(steps, self._sandbox.run(FaultPlan(), _CLEAN_CPU_S))
        execution = run.execution
        if execution.ended == "refused":
            problem = f"it cannot be replayed, as {run.off_recording}"
            raise InputError(f"{self.name}: {problem}; give the program a fake for that, and {self._record_again}")
        if why := run.off_recording:
            error = InputError(f"{self.name}: with no fault it left the recording: {why}; {self._record_again}")
            for line in _diff(run):
                error.add_note(line)
            raise error
        if execution.ended != "exited" or execution.exit:
            fix = f"set any variable that it needs, or mend it and {self._record_again}"
            error = InputError(f"{self.name}: with no fault {ending_of(execution)}; {fix}")
            for line in execution.stderr.splitlines()[-_MAX_DIFF_LINES:]:
                error.add_note(line)
            raise error
        if not any(sent.is_whole for sent in run.sent):
            raise InputError(
                f"{self.name}: it got no reply to a request, so no fault could strike; {self._record_again}"
            )
        return run


def kinds_for(step: RecordedStep) -> list[WireFault]:
    request, response = step.exchange.request, step.exchange.response
    return [kind for kind in WIRE_FAULTS if response.status is not None and strike(kind, request, response)]


def ending_of(execution: Execution) -> str:
    """How a run ended, in words that start with `it`."""
    if error := execution.error:
        where = f" at {error.frames[-1]}" if error.frames else ""
        return f"it raised {error.type}{where}: {error.message}".removesuffix(": ")
    if execution.ended == "exited":
        return f"it exited with status {execution.exit}" if execution.exit else "it ended normally"
    return execution.detail + (f", at {execution.frames[-1]}" if execution.frames else "")


def _steps_as_sent(run: Replayed) -> list[RecordedStep]:
    steps: list[RecordedStep] = []
    for sent in run.sent:
        if step := run.step(sent):
            request, response = sent.changed or step.exchange.request, step.exchange.response
            exchange = Exchange(request, sent.origin, sent.started, sent.ended, response)
            steps.append(RecordedStep(len(steps), exchange, sent.identity))
    return steps


def _diff(run: Replayed) -> list[str]:
    """Between the last request and the recorded one that is most like it."""
    if not run.sent or run.sent[-1].place is not None:
        return []
    closest = run.traffic.closest
    questions = [None if closest is None else run.steps[closest].question, run.question(run.sent[-1])]
    recorded, sent = ([each.tool, *each.text.splitlines()] if each else [] for each in questions)
    return list(difflib.unified_diff(recorded, sent, "recorded", "sent", n=1, lineterm=""))[:_MAX_DIFF_LINES]
