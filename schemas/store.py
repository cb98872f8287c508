"""The JSON of `relevo session`."""

from typing import Literal

from pydantic import BaseModel

from relevo.schemas.decision import Decision
from relevo.schemas.outcome import ClaimKind, Outcome


class SessionView(BaseModel):
    """A session, and what the default rules would do with it."""

    name: str
    parent: str | None
    """The session that it is a fork of."""
    tasks: list[str]
    running: bool
    lost: bool
    """It is a branch that another has beaten, so nothing will go on in it."""
    age: float
    context_tokens: int
    valid: bool
    decision: Decision


class ClaimView(BaseModel):
    """A claim, and whether it still stands."""

    key: str
    kind: ClaimKind
    text: str
    task: str
    state: Literal["valid", "stale", "discarded"]
    reason: str


class UnsettledEffect(BaseModel):
    """An effect that waits for a person."""

    key: str
    task: str
    tool: str
    status: Literal["unknown", "stale"]
    reason: str


class Overview(BaseModel):
    """All the sessions of a store."""

    simulated: bool
    running: bool
    sessions: list[SessionView]
    unsettled: list[UnsettledEffect]


class Detail(SessionView):
    """One session, with all that it holds."""

    sources: list[str]
    claims: list[ClaimView]
    outcomes: list[Outcome]
    """The last of each of its tasks, as it was then."""


class Flagged(BaseModel):
    """What some flags have retracted."""

    flags: list[str]
    retracted: list[ClaimView]
    invalidated: list[str]
    """The sessions that held nothing retracted until now."""
