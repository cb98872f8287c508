"""What an exploration tried, and what it found."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from relevo.schemas.fault import FaultKind
from relevo.schemas.text import count, one_line


class Failure(BaseModel):
    """The simplest run that was found to break something, standing for all that are like it."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    invariant: str
    """An invariant, `recovers`, `repeatable`, `raises`, `expect`, or the name of one of the user's checks."""
    detail: str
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
        lines = [f"{self.invariant}: {self.detail}", f"  by: {'; '.join(self.cause) or 'no fault at all'}"]
        if not self.repeatable:
            lines.append("  The agents are not repeatable: this run does not always fail.")
        return "\n".join(map(one_line, [*lines, f"  replay: {self.replay}"]))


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
    stopped: Literal["interrupted", "stuck"] | None
    """Why it ended early: Ctrl-C, or too many runs that never end."""
    checked: list[str]
    """What was judged beside the invariants."""
    failures: list[Failure]
    coverage: Coverage
    warnings: list[str]

    @property
    def ok(self) -> bool:
        """Whether it ran to its end and found nothing."""
        return not self.failures and not self.stopped

    def __str__(self) -> str:
        head = f"{count(len(self.failures), 'failure')} in {count(self.runs, 'run')} with seed {self.seed}"
        if self.stopped:
            head += f", and then it stopped ({self.stopped})"
        warnings = [f"warning: {one_line(warning)}" for warning in self.warnings]
        return "\n\n".join([head, *map(str, self.failures), *warnings])
