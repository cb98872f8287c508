"""The hand-over that a new session starts from."""

from typing import Literal

from pydantic import BaseModel

from relevo.schemas.outcome import Claim, Error, FailedCall, Observation

EffectStatus = Literal["running", "done", "unknown", "not_done"]


class Discarded(BaseModel):
    """A premise or an approach that is not to be pursued again."""

    key: str
    text: str
    reason: str
    task: str = ""
    """The task that had made the claim."""


class Pending(BaseModel):
    """Work still to do. The text says what to do, and never repeats a stale claim."""

    key: str
    text: str


class Effect(BaseModel):
    """A call that changes the world, and whether it did."""

    key: str
    task: str
    tool: str
    status: EffectStatus
    label: str = ""
    """Which one it is: the key that it was given, or else its source, and its kept arguments or its call's number."""


class Summary(BaseModel):
    """What is known. The lists are complete; `text` fits them into 30 lines, constraints aside."""

    goal: str = ""
    constraints: list[str] = []
    confirmed: list[Claim] = []
    hypotheses: list[Claim] = []
    discarded: list[Discarded] = []
    pending: list[Pending] = []
    effects: list[Effect] = []
    before_edit: dict[str, str] = {}
    """For each claim whose own session has edited a source that it rests on since, that source."""
    observations: list[Observation] = []
    """What earlier sessions of this name saw, as far as it is still valid and fits a budget."""
    failed_calls: list[FailedCall] = []
    last_error: Error | None = None
    text: str = ""
