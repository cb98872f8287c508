"""What one attempt at a task hands to its coordinator."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from relevo.schemas.text import one_line

ClaimKind = Literal["finding", "hypothesis", "decision"]
Status = Literal["complete", "partial", "failed"]
ErrorKind = Literal[
    "timeout", "crash", "rate_limit", "denied", "malformed", "overflow", "cancelled", "incomplete", "stale_effect"
]


class Claim(BaseModel):
    """Something an agent has found, supposed or decided."""

    model_config = ConfigDict(frozen=True)

    key: str
    kind: ClaimKind
    text: str
    task: str = ""
    """The task that made it. Several tasks may each have a claim under one key."""


class Observation(BaseModel):
    """A finished tool call. Its arguments and result are excerpts, or null if they were not kept."""

    model_config = ConfigDict(frozen=True)

    tool: str
    source: str | None
    arguments: str | None
    result: str | None


class Where(BaseModel):
    """The task that an error came from, and its call if one is to blame."""

    task: str
    tool: str | None = None
    call: int | None = None


class Error(BaseModel):
    """Why an attempt fell short, in enough detail to choose what to do next."""

    kind: ErrorKind
    message: str
    attempted: str
    where: Where
    retryable: bool
    retry_after: float | None = None
    unknown_effects: list[str] = []

    def blames(self, failed: "FailedCall") -> bool:
        return (self.where.task, self.where.call, self.kind) == (failed.task, failed.call, failed.kind)


class FailedCall(BaseModel):
    """A call that failed and never succeeded, whether or not its agent caught the error."""

    task: str
    attempt: int
    call: int
    tool: str
    arguments: str | None
    """An excerpt. Null for a framework's model request."""
    kind: ErrorKind
    message: str

    def __str__(self) -> str:
        arguments = "" if self.arguments in (None, "{}", "[]") else f" {one_line(self.arguments, 120)}"
        return f"{self.tool}{arguments} in {self.task}: {self.kind}: {self.message}"


class Outcome(BaseModel):
    """How an attempt ended, with all that its task and its subtasks hold so far."""

    task: str
    attempt: int
    status: Status
    confirmed: list[Claim]
    hypotheses: list[Claim]
    pending: list[str]
    error: Error | None
    children: list["Outcome"]
    observations: list[Observation] = []
    answer: str | None = None
    failed_calls: list[FailedCall] = []
