"""What an exploration tried, and what it found."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from relevo.schemas.fault import FaultKind
from relevo.schemas.run import Violation
from relevo.schemas.text import count, first_few, one_line

RERUN_ADVICE = "If such a tool changes the world, mark it as an effect. If it only reads, a rerun does no harm."
Stopped = Literal["interrupted", "stuck", "time_limit", "off_recording"]
Result = Literal["recovered", "went_on", "raised", "hung", "off_recording"]
"""How a program came out of a fault. `went_on` means that it ended normally without the call's reply."""


class Finding(Violation):
    """A broken invariant, or `recovers`, `repeatable`, `raises`, `expect`, or one of the user's checks.

    Only a program's findings have the fields below.
    """

    model_config = ConfigDict(use_attribute_docstrings=True)

    where: str | None = None
    """The user's FILE:LINE."""
    url: str | None = None
    """Of the request that failed or was repeated, without its query."""
    told: str | None = None
    """What the coordinator, or whoever reads the output, was told."""
    lost: str | None = None
    fix: str | None = None


class Failure(Finding):
    """The simplest run that was found to break something, standing for all that are like it."""

    faults: list[str]
    """The faults that were added to the scenario's own."""
    events: list[str]
    """The events that were added, as `--event` takes them."""
    shuffle: bool
    seed: int
    count: int
    """How many runs failed in this way."""
    repeatable: bool
    """False if the same run does not always fail, so that its replay may pass."""
    replay: str
    """A shell command that shows it again, or a line of Python if what was explored has no name in a file."""

    @property
    def cause(self) -> list[str]:
        """All that was done to the run."""
        cause = self.faults + self.events
        if self.shuffle:
            cause.append("shuffled ties")
        return cause

    def __str__(self) -> str:
        lines = [f"{self.invariant}: {self.detail}"]
        lines += [f"  {name}: {text}" for name in ("where", "told", "lost", "fix") if (text := getattr(self, name))]
        lines.append(f"  by: {'; '.join(self.cause) or 'no fault at all'}")
        if not self.repeatable:
            lines.append("  The agents are not repeatable: this run does not always fail.")
        return "\n".join(map(one_line, [*lines, f"  replay: {self.replay}"]))


class Rerun(BaseModel):
    """A tool, not marked as an effect, that a fault made run again with the same arguments after it had finished."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    tool: str
    faults: list[str]
    """The simplest faults that were found to cause it."""
    replay: str
    """A shell command or a line of Python that shows it again."""

    def __str__(self) -> str:
        lines = [f"{self.tool} ran again", f"  by: {'; '.join(self.faults)}", f"  replay: {self.replay}"]
        return "\n".join(map(one_line, lines))


class Untried(BaseModel):
    """The runs that were planned and not made."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    single_faults: dict[FaultKind, int] = {}
    """For each kind that was not tried at every call of the clean run, the number of calls left."""
    seeded_runs: int = 0

    def __bool__(self) -> bool:
        return bool(self.single_faults or self.seeded_runs)

    def __str__(self) -> str:
        kinds: dict[int, list[str]] = {}
        for kind, calls in self.single_faults.items():
            kinds.setdefault(calls, []).append(kind)
        parts = [f"{', '.join(names)} at {count(calls, 'call')}" for calls, names in sorted(kinds.items())]
        if self.seeded_runs:
            parts.append(count(self.seeded_runs, "seeded run"))
        return "; ".join(parts)


class CallSite(BaseModel):
    """A tool that a task was seen to call, and the kinds of fault that struck it there."""

    task: str
    tool: str
    kinds: list[FaultKind]


class Coverage(BaseModel):
    """What really happened in the runs. A fault that was planned but never struck is not counted."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    sites: list[CallSite]
    faults: dict[FaultKind, int]
    """How often each kind struck."""
    events: dict[str, int]
    """How often each kind of event happened."""


class Agent(BaseModel):
    """One conversation of a program with a model, and the tools' requests that it caused."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    name: str
    system: str
    """The start of its system prompt."""
    prompt: str
    """The start of its first message."""
    calls: int
    tried: int
    """How many of its calls got faults. In a long agent, that is only a few at each line of code."""


class Cell(BaseModel):
    """What one fault at one call led to."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    agent: str
    call: int
    """1 for the agent's first."""
    tool: str
    """`model`, or a request's method and path."""
    kind: FaultKind
    lasting: bool
    """Whether it was an outage, which also strikes each repeat of the call."""
    outcome: Result
    """For tasks, what the attempt itself did."""
    broken: list[str]
    saved_by: Literal["retry", "deadline"] | None = None
    """What made a task complete all the same, after its attempt had raised or hung."""


class Exploration(BaseModel):
    """The result of running one target under many faults."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    format: Literal[1] = 1
    name: str
    policy: str
    seed: int
    runs: int
    """The clean run, the single faults and the seeded runs. Those made to shrink or confirm a failure are extra."""
    single_faults: int
    seeded_runs: int
    stopped: Stopped | None
    """Why it ended early: Ctrl-C, too many runs that never end, the time limit, or a clean run off the recording."""
    checked: list[str]
    """What was judged beside the invariants."""
    failures: list[Failure]
    coverage: Coverage
    warnings: list[str]
    untried: Untried = Untried()
    off_recording: int = 0
    """How many runs made a call that the recording cannot answer. Only the invariants are checked in those."""
    reruns: list[Rerun] = []
    """Found only with a recording. They are not failures."""
    agents: list[Agent] = []
    table: list[Cell] = []
    """The outcome of each single fault. A scenario has none."""

    @property
    def ok(self) -> bool:
        """Whether it ran to its end and found no failure."""
        return not self.failures and not self.stopped

    @property
    def survival(self) -> list[str]:
        """For tasks, a line on what the agents survived by themselves, and one on the calls that they went without."""
        once = [cell for cell in self.table if not cell.lasting]
        if not once or self.policy == "none":
            return []
        own, saved = sum(cell.outcome == "recovered" for cell in once), sum(bool(cell.saved_by) for cell in once)
        lines = [
            f"the agents recovered from {own:,} of {count(len(once), 'single fault')}; Relevo saved {saved:,} more"
        ]
        swallowed = (cell for cell in self.table if cell.outcome == "went_on" and cell.kind != "silent")
        if lost := dict.fromkeys(f"{cell.tool} in {cell.agent}" for cell in swallowed):
            lines.append(f"a task ended complete without the result of {', '.join(first_few(list(lost), 8))}")
        return lines

    def __str__(self) -> str:
        head = f"{count(len(self.failures), 'failure')} in {count(self.runs, 'run')} with seed {self.seed}"
        if self.stopped:
            head += f", and then it stopped ({self.stopped})"
        if self.untried:
            head += f"\nnot tried: {self.untried}"
        parts = [head, *map(one_line, self.survival), *map(str, self.failures), *map(str, self.reruns)]
        if self.reruns:
            parts.append(RERUN_ADVICE)
        parts += [f"warning: {one_line(warning)}" for warning in self.warnings]
        return "\n\n".join(parts)
