"""A scenario while it is being fitted. The fields are those of `schemas/scenario.py`, but can still change."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from relevo.schemas.world import SessionModel

ASSUMED_REREAD = 0.8
ASSUMED_SUMMARY_TOKENS = 600
ASSUMED_TRUST_STALE = 0.5
MAX_GAP_S = 365 * 86400.0
"""A longer time between two records is a broken clock."""


@dataclass(slots=True, eq=False)
class DraftStep:
    """`verb` says what kind of claim its `key` is."""

    tool: str
    source: str | None = None
    takes: float = 0
    tokens: int = 0
    output: int = 0
    verb: str = "confirms"
    key: str | None = None
    needs: list[str] = field(default_factory=list)
    effect: bool = False


@dataclass(slots=True, eq=False)
class DraftTask:
    """Its `children` are subtasks, unless they `compete` as alternatives."""

    id: str
    session: str | None = None
    after: list[str] = field(default_factory=list)
    steps: list[DraftStep] = field(default_factory=list)
    children: list[DraftTask] = field(default_factory=list)
    compete: bool = False
    score: float = 0

    def seconds_in_series(self) -> float:
        """How long it would take if nothing ran side by side."""
        return sum(step.takes for step in self.steps) + sum(child.seconds_in_series() for child in self.children)


@dataclass(slots=True)
class Draft:
    """`origin` names what it was fitted to, and each of `notes` is an assumption that the reader should know of."""

    origin: str
    notes: list[str] = field(default_factory=list)
    tasks: list[DraftTask] = field(default_factory=list)
    events: list[dict[str, object]] = field(default_factory=list)
    sessions: dict[str, SessionModel] = field(default_factory=dict)
    reread: float = ASSUMED_REREAD
    summary_tokens: int = ASSUMED_SUMMARY_TOKENS
    calls: Counter[str] = field(default_factory=Counter)
    failures: Counter[str] = field(default_factory=Counter)
    """Like `calls`, by the tool's name."""

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def elapsed(start: float, end: float) -> float:
    """Seconds, to the millisecond. Clocks can step either way."""
    return round(min(max(0.0, end - start), MAX_GAP_S), 3)
