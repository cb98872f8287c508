"""What `relevo claude` finds out about Claude Code's sessions."""

from pydantic import BaseModel

from relevo.schemas.decision import Decision
from relevo.schemas.outcome import Outcome
from relevo.schemas.summary import Summary


class ListedSession(BaseModel):
    """A session and its verdict."""

    id: str
    name: str
    transcript: str
    age: float
    """Seconds since its last activity."""
    size_bytes: int
    context_tokens: int
    decision: Decision
    changed: list[str]
    """The files that are no longer as the agent saw them, relative to the project if they lie in it."""
    unfinished_subagents: list[Outcome]
    summary: Summary


class SessionCheck(ListedSession):
    """A verdict with its evidence, its blind spots, and the shell command that acts on it."""

    project: str
    how_changed: dict[str, str]
    unchanged: list[str]
    not_verified: list[str]
    warnings: list[str]
    command: str
    rewind_command: str | None = None
    """Another way to go on, if the session has a valid point to go back to."""


class SessionList(BaseModel):
    """A folder's sessions, the latest first."""

    sessions: list[ListedSession]
    warnings: list[str]
