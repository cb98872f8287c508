"""One replay of a recorded program."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from relevo.schemas.exploration import Finding, Result
from relevo.schemas.fault import FaultKind


class SentRequest(BaseModel):
    """One HTTP request. Each retry of a call is a request of its own."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    agent: str | None
    """Null if the request is off the recording."""
    call: int | None
    attempt: int
    """1 for the first sending of its call."""
    tool: str
    """`model`, or the method and path."""
    url: str
    text: str
    """All that it says: the prompts and history, or a tool's URL and body."""
    where: str | None
    """The user's FILE:LINE."""
    t: float
    seconds: float | None
    """Null if it never ended."""
    fault: FaultKind | None
    status: int | None
    answered: bool
    """Whether the program got the whole recorded reply."""

    @property
    def result(self) -> str:
        """What came of it, in a few words."""
        if self.agent is None:
            return f"refused with {self.status}" if self.status else "not in the recording"
        if self.answered:
            return "answered late" if self.fault else "answered"
        if self.fault:
            return self.fault + (f" ({self.status})" if self.status and self.status >= 400 else "")
        return "given up before its reply"


class ProgramRun(BaseModel):
    """What a program sent, printed and wrote, and the invariants that it broke. Times are virtual."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    format: Literal[1] = 1
    name: str
    faults: list[str]
    outcome: Result
    ending: str
    """How it ended, in words."""
    exit: int | None
    """Null if it did not end by itself."""
    output: str
    error_output: str
    files: dict[str, str]
    """The text of each file that it wrote. The files themselves are thrown away."""
    seconds: float
    requests: list[SentRequest]
    violations: list[Finding]

    @property
    def ok(self) -> bool:
        """Whether the invariants held. The program may still have failed: see `outcome`."""
        return not self.violations
