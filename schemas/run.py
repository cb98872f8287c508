"""The record of a whole run."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from relevo.schemas.decision import Decision
from relevo.schemas.duration import format_duration
from relevo.schemas.outcome import Outcome, Status
from relevo.schemas.summary import Summary
from relevo.schemas.text import count, first_few, one_line

_MAX_LISTED = 10
_MAX_LINE_CHARS = 240


class Round(BaseModel):
    """The tasks that ran side by side, and the decisions that they started from."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    round: int
    t: float
    """When it began, in seconds since the start of the run."""
    decisions: list[Decision]
    outcomes: list[Outcome]
    events: list[str]
    """In words, what else happened before the next round: flags, pauses, reopened tasks."""


class Metrics(BaseModel):
    """What a run took. Only a simulation knows the truth, so the real clock leaves two of these null."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    tool_calls: int
    repeated_calls: int
    """Calls that redid a claim which was still valid."""
    wasted_calls: int | None = None
    """Calls made on a premise that was false or stale in the world."""
    tokens: int
    cost: float
    """In uncached input tokens."""
    seconds: float
    correct: bool | None = None
    """The run is complete, no call failed for good, and every confirmed claim is sound in the world."""


class Violation(BaseModel):
    """A broken invariant."""

    invariant: str
    detail: str


class Run(BaseModel):
    """Every decision and outcome of a run, and what it came to."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    format: Literal[1] = 1
    name: str
    policy: str
    seed: int | None
    """Null on the real clock."""
    status: Status
    stopped: Literal["max_rounds", "stuck", "max_tokens"] | None
    """Why the run ended with work still open."""
    rounds: list[Round]
    summary: Summary
    metrics: Metrics
    violations: list[Violation] = []
    unmet: list[str] = []
    """The scenario's expectations that did not hold."""
    warnings: list[str] = []

    @property
    def ok(self) -> bool:
        """Whether the invariants and expectations held. Tasks may still have failed: see `status`."""
        return not self.violations and not self.unmet

    def __str__(self) -> str:
        """How it ended, each top-level task's last outcome with the unfinished first, and any warnings."""
        head = f"{self.name or 'Run'}: {self.status} after {count(len(self.rounds), 'round')}"
        head += f" and {format_duration(self.metrics.seconds)}"
        if self.stopped:
            head += f" (stopped: {self.stopped})"
        latest = {outcome.task: outcome for each in self.rounds for outcome in each.outcomes}
        outcomes = sorted(latest.values(), key=lambda outcome: outcome.status == "complete")
        broken = [f"Broken: {each.invariant}: {each.detail}" for each in self.violations]
        lines = [
            head,
            *first_few([_describe(outcome) for outcome in outcomes], _MAX_LISTED, "task"),
            *first_few(broken, _MAX_LISTED, "violation"),
            *first_few([f"Unmet: {problem}" for problem in self.unmet], _MAX_LISTED, "unmet expectation"),
            *first_few([f"Warning: {warning}" for warning in self.warnings], _MAX_LISTED, "warning"),
        ]
        return "\n  ".join(one_line(line, _MAX_LINE_CHARS) for line in lines)


def _describe(outcome: Outcome) -> str:
    line = f"{outcome.task}: {outcome.status}"
    if outcome.attempt > 1:
        line += f" in attempt {outcome.attempt}"
    if outcome.error:
        line += f"; {outcome.error.kind}: {outcome.error.message}"
    elif outcome.failed_calls:
        line += f"; went on without {count(len(outcome.failed_calls), 'failed call')}: {outcome.failed_calls[0]}"
    return line
