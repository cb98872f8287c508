"""Everything that can be written in a run's journal.

A record's constructor takes what happened, which is all that a store keeps. The fields with `init=False` are worked
out again whenever the journal is read. Several records are made for each tool call, so none is validated here.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, dataclass_transform

from relevo.schemas import outcome
from relevo.schemas.decision import Action, Decision, FlagKind, Signals
from relevo.schemas.outcome import ClaimKind, ErrorKind, Outcome

T = TypeVar("T")


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def _record(cls: type[T]) -> type[T]:
    return dataclass(slots=True, eq=False, repr=False)(cls)


@_record
class Record:
    id: int = field(init=False)
    """Its place in the journal."""
    t: float = field(init=False)
    """Seconds since the start of the run."""


@_record
class Entry(Record):
    """A record that others can rest on, and that a flag can retract."""

    retractions: tuple[Flag, ...] = field(init=False, default=())


@_record
class Session(Entry):
    """A context begins, in the place of any earlier one of that name. It rests on all that it comes to hold."""

    name: str
    parent: Session | None = None
    """The session that it is a fork of."""

    entries: list[Entry] = field(init=False, default_factory=list)
    claims: dict[str, Claim] = field(init=False, default_factory=dict)
    observations: dict[str, Call] = field(init=False, default_factory=dict)
    briefings: list[Briefed] = field(init=False, default_factory=list)
    history: list[Any] = field(init=False, default_factory=list)
    tokens: int = field(init=False, default=0)
    overflowed: bool = field(init=False, default=False)
    active_at: float = field(init=False, default=0.0)
    cached_at: float = field(init=False, default=0.0)


@_record
class Call(Entry):
    """A tool call begins. With a source, it is an observation of that source."""

    task: str
    attempt: int
    session: Session
    number: int
    tool: str
    source: str | None = None
    version: str | None = None
    premises: Sequence[Entry] = ()
    effect: str | None = None
    """The effect's key, if it is one."""
    replayed: bool = False
    """It repeats a finished effect, so the tool does not run."""


@_record
class Returned(Record):
    """A call ends. Only an effect keeps its result, and the version that it left."""

    call: Call
    error: ErrorKind | None = None
    result: Any = None
    version: str | None = None


@_record
class Claim(Entry):
    """An agent finds, supposes or decides something."""

    task: str
    attempt: int
    session: Session | None
    """None for work that was dropped unstarted, which enters nobody's context."""
    line: str
    """The path of the branch that it was made in, or "" for the main line."""
    key: str
    kind: ClaimKind
    text: str
    because: Sequence[Entry]

    public: outcome.Claim | None = field(init=False, default=None)


@_record
class Flag(Entry):
    """A source has changed, or a key is refuted or reverted."""

    kind: FlagKind
    target: str
    why: str = ""
    line: str = ""
    by: str | None = None
    """The task that raised it."""
    spares: str | None = None
    """The task whose own effect made the change, and whose entries therefore stand."""


@_record
class Group(Entry):
    """Entries under one name, so that many contexts and claims can share them without a copy."""

    because: Sequence[Entry]

    index: dict[str, Claim | None] | None = field(init=False, default=None)


@_record
class Briefed(Record):
    """A session is handed entries from elsewhere."""

    session: Session
    group: Group


@_record
class Spent(Record):
    """A model request reads a session's context, and adds to it."""

    session: Session
    tokens: int


@_record
class Remembered(Record):
    """A session's message history grows."""

    session: Session
    item: Any


@_record
class Constraint(Record):
    text: str


@_record
class RunBegan(Record):
    """A coordinator takes up the run. With a store there may be many, one after another."""

    name: str
    goal: str
    policy: str
    seed: int | None


@_record
class RoundBegan(Record):
    number: int


@_record
class Declared(Record):
    """A task becomes known, or its terms change."""

    task: str
    session: str
    expects: Sequence[str] = ()
    after: Sequence[str] = ()
    branch: bool = False


@_record
class Decided(Record):
    decision: Decision
    signals: Signals


@_record
class Started(Record):
    """An attempt begins. It has no action if its session is new."""

    task: str
    attempt: int
    session: Session
    action: Action | None = None


@_record
class Ended(Record):
    """An attempt ends. One that was cut short from outside the run uses up none of the task's allowance."""

    outcome: Outcome
    interrupted: bool = False


@_record
class Scored(Record):
    task: str
    score: float


@_record
class Settled(Record):
    """One of a task's branches joins `line`, and each of the others loses for the reason given."""

    task: str
    line: str
    winner: str
    losers: dict[str, str]


@_record
class Reopened(Record):
    task: str
    why: str


@_record
class Resolved(Record):
    """Someone has found out whether an effect happened."""

    effect: str
    happened: bool
    result: Any = None


@_record
class Noted(Record):
    """Something for the trace and the story, such as a warning or an injected fault. No decision reads it."""

    event: str
    fields: dict[str, Any]
