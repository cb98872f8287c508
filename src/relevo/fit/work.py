"""Work that really happened, in the one form that both stores and transcripts are read into."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from relevo.claude_code.transcript.rows import Bill
from relevo.schemas.world import Model

_MAX_GAP_S = 365 * 86400.0
"""A longer time between two records is a broken clock."""


@dataclass(slots=True, eq=False)
class SeenStep:
    """A tool call, the model request that reads its result, and a claim. Any of the three may be missing."""

    tool: str
    at: float
    source: str | None = None
    tokens: int = 0
    """What it added to the context. If the requests have bills, those count instead."""
    bill: Bill | None = None
    """None if it made no request. If the provider reported nothing, it has at most the output."""
    key: str | None = None
    verb: str = "confirms"
    needs: list[SeenStep] = field(default_factory=list)
    is_effect: bool = False


@dataclass(slots=True, eq=False)
class SeenContext:
    """One conversation with a model. A fresh start is a new context under the same `session`."""

    session: str
    prefix: int = 0
    """The tokens that it began with, for where no bill tells."""
    is_fork: bool = False


@dataclass(slots=True, eq=False)
class Stretch:
    """Steps of one agent with no pause between them. It becomes a task."""

    name: str
    context: SeenContext
    start: float
    end: float
    steps: list[SeenStep] = field(default_factory=list)


@dataclass(slots=True)
class SeenFlag:
    """A source changed, or the claims of some steps were refuted or reverted. It becomes an event."""

    start: float
    event: str
    targets: list[str | SeenStep]
    reopens: Stretch | None = None
    """One of the stretches that a simulation will run again because of it."""


@dataclass(slots=True)
class SeenWork:
    """`origin` names what was read, and each of `notes` is an assumption that the user should know of."""

    origin: str
    timeline: list[Stretch | SeenFlag] = field(default_factory=list)
    prices: Model = field(default_factory=Model)
    reread: float = 0.8
    summary_tokens: int = 600
    notes: list[str] = field(default_factory=list)
    calls: Counter[str] = field(default_factory=Counter)
    failures: Counter[str] = field(default_factory=Counter)
    """Like `calls`, by the tool's name."""


def elapsed(start: float, end: float) -> float:
    """Seconds, to the millisecond. Clocks can step either way."""
    return round(min(max(0.0, end - start), _MAX_GAP_S), 3)
