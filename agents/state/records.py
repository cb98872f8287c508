"""Everything that can be written in a run's journal.

A record is a fact. The journal gives it a number and a time, and after that it never changes. What follows from the
facts, such as whether a claim still stands, is kept by `State`. Records are compared by identity, so they can be keys.

Each tool call makes several records, so they are slotted dataclasses, and are neither validated nor frozen.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, dataclass_transform

from relevo.agents.wire.providers.conversation import Usage
from relevo.schemas.decision import Action, Decision, FlagKind, Signals
from relevo.schemas.outcome import Claim, ClaimKind, ErrorKind, Outcome
from relevo.schemas.world import Model

T = TypeVar("T")

MODEL = "model"
"""The tool's name in a call that is a model request."""
OBSERVE = "observe"
"""The tool's name in a call that stands for a read which Relevo was only told of."""
CallKind = Literal["tool", "model", "observation"]


def kind_of_call(tool: str) -> CallKind:
    """Users mark a model request by its name, and traces and recordings have only the name."""
    return "model" if tool == MODEL else "observation" if tool == OBSERVE else "tool"


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def record(cls: type[T]) -> type[T]:
    return dataclass(slots=True, eq=False, repr=False)(cls)


@record
class Record:
    """Something that happened in a run."""

    id: int = field(init=False)
    """Its place in the journal."""
    t: float = field(init=False)
    """Seconds since the start of the run."""


@record
class Entry(Record):
    """A record that others can rest on, and that a flag can retract."""


@record
class SessionOpened(Entry):
    """A context begins, in the place of any earlier one of that name. It rests on all that it comes to hold."""

    name: str
    parent: SessionOpened | None = None
    """The session that it is a fork of."""
    carried: Sequence[Call] | None = None
    """The observations that it takes over from the session before it."""
    before: Record | None = None
    """For a rewind, the first record of its parent's log that it leaves out."""


@record
class Call(Entry):
    """A tool call begins. With a source, it is an observation of that source."""

    task: str
    attempt: int
    session: SessionOpened
    number: int
    tool: str
    source: str | None = None
    version: str | None = None
    premises: Sequence[Entry] = ()
    effect: str | None = None
    """The effect's key, if it is one."""
    replayed: bool = False
    """It repeats an effect, or may do so, and the tool does not run."""
    identity: str | None = None
    """A digest of the source and arguments of an effect. An older store may have none."""
    captured: dict[str, list[str]] | None = None
    """Digests of what an effect with no key ran with besides its arguments, such as a method's object."""
    inside: Call | None = None
    """The call whose tool made this one."""
    doubt: str | None = None
    """Why the effect can neither run nor be answered, if so."""
    resembles: str | None = None
    """The key of the earlier effect that a call in doubt may repeat."""
    rerun: str | None = None
    """The whole arguments of a read-only call, as JSON, if Relevo may repeat it once it is stale."""
    function: str | None = None
    """The `relevo.tool` that would repeat it. None if an adapter or a script would."""
    is_refresh: bool = False
    """Relevo made it, or the call that it is inside, to read a stale source again."""
    agent: str | None = None
    """The name of the framework's agent that it is for."""

    @property
    def kind(self) -> CallKind:
        return kind_of_call(self.tool)


@record
class Returned(Record):
    """A call ends. Only an effect keeps its whole result, and the version that it left."""

    call: Call
    error: ErrorKind | None = None
    result: Any = None
    version: str | None = None
    never_ran: bool = False
    """The effect was stopped before its tool began, so it has not happened, whatever the error."""
    altered: list[str] | None = None
    """The names in its call's `captured` that the effect has changed."""
    may_have_run: bool = False
    """The error's kind came from somewhere inside the effect, so it does not show that nothing happened."""
    arguments: str | None = None
    excerpt: str | None = None
    """The start of its result as text, if that was to be kept, as are its `arguments`."""
    message: str | None = None
    """What went wrong, unless it only passes on the error of a call inside it."""

    @property
    def found_no_file(self) -> bool:
        """Whether it was a read of a file that is not there. The agent has then seen that, though the call failed."""
        return self.call.version == "missing" and self.call.effect is None


@record
class Amended(Record):
    """A call that returned had a request in it that failed. With no `error`, that request has since been answered."""

    call: Call
    arguments: str | None
    error: ErrorKind | None = None
    message: str | None = None


@record
class ClaimRecord(Entry):
    """An agent finds, supposes or decides something."""

    task: str
    attempt: int
    session: SessionOpened | None
    """None for work that was dropped unstarted, which enters nobody's context."""
    branch_path: str
    """The path of the branch that it was made in, or "" for the main line."""
    key: str
    kind: ClaimKind
    text: str
    because: Sequence[Entry]
    by_default: bool = False
    """The agent named no premises, so `because` is what its session had seen."""
    replaces: bool = False
    """It is a new answer under a refuted key, so earlier refutations do not reach it."""
    by_model: bool = False
    """A model made it, through a tool."""
    shown: Claim | None = field(default=None, init=False)
    """No fact, but a cache: the one model that every outcome and summary shows it by."""


@record
class Flag(Entry):
    """A source has changed, or a key is refuted or reverted."""

    kind: FlagKind
    target: str
    why: str = ""
    branch_path: str = ""
    """The branch that a refutation is confined to, or "" if it applies everywhere."""
    by: str | None = None
    """The task that raised it."""
    exempt_task: str | None = None
    """The task whose own effect made the change."""
    edit: Call | None = None
    """That effect, whose whole session is exempt. A flag of store format 1 has none, and exempts the task alone."""
    version: str | None = None
    """The version that the effect left."""
    sessions: Sequence[str] | None = None
    """The sessions whose claims a refutation is about. None if it is about every claim under its key."""


@record
class Group(Entry):
    """Entries under one name, so that many contexts and claims can share them without a copy."""

    because: Sequence[Entry]


@record
class Briefed(Record):
    """A session is handed entries from elsewhere."""

    session: SessionOpened
    group: Group


@record
class Spent(Record):
    """A model request reads a session's context, and adds to it."""

    session: SessionOpened
    tokens: int
    kind: Literal["step", "summary", "refresh"] | None = None
    """What a simulated agent adds. A step's tokens come before its call. The others go with the next request."""
    output: int | None = None
    """The tokens that a simulated model wrote, which have a price of their own."""
    apart: int | None = None
    """More tokens, which went to another conversation than the session's own, as for an agent inside a tool."""
    used: int | None = None
    """The input and output tokens of the whole request. A store of format 2 has this in place of `usage`."""
    usage: Usage | None = None
    """What the provider reported for the whole request."""
    request: Call | None = None
    """The call that made the request, if Relevo saw it."""

    @property
    def sent_at(self) -> float:
        """When the request began. A provider's cache lives from then, however long the reply takes."""
        return (self.request or self).t

    @property
    def is_inner(self) -> bool:
        """Whether an agent inside a tool made the request, in a conversation of its own."""
        call = self.request
        return bool(call and (call.kind != "model" or (call.inside and call.inside.task == call.task)))


@record
class Priced(Record):
    """Requests are priced by these settings from here on. So whoever reads a store works out the run's own cost."""

    model: Model


@record
class Remembered(Record):
    """A session's message history grows."""

    session: SessionOpened
    item: Any


@record
class Constraint(Record):
    """A rule that every summary must repeat, until it is withdrawn."""

    text: str
    withdrawn: bool = False
    by: str | None = None
    """Who no longer gives a withdrawn one: a `Session` by its name, or "" for the coordinator. None for everyone."""


@record
class RunBegan(Record):
    """A process starts the run, or goes on with a stored one."""

    name: str
    goal: str
    policy: str
    seed: int | None


@record
class RoundBegan(Record):
    """The coordinator starts the tasks that are ready."""

    number: int


@record
class Declared(Record):
    """A task becomes known, or its specification changes."""

    task: str
    session: str
    expects: Sequence[str] = ()
    after: Sequence[str] = ()
    branch: bool = False
    prompt: str | None = None
    """A digest of its prompt, if it is an adapted agent."""


@record
class Decided(Record):
    """A policy says how a session goes on."""

    decision: Decision
    signals: Signals


@record
class Started(Record):
    """An attempt begins. It has no action if its session is new."""

    task: str
    attempt: int
    session: SessionOpened
    action: Action | None = None


@record
class Ended(Record):
    """An attempt ends. One that was interrupted from outside the run does not count against `max_attempts`."""

    outcome: Outcome
    interrupted: bool = False
    history_refused: bool = False
    """The provider refused the history that it began with. It does not count either, and a fresh summary follows."""
    awaits_answer: bool = False
    """Its agent stopped to ask a person, and the answer will need this conversation."""


@record
class Shown(Record):
    """A model is given another text than a call's `excerpt`, as a hook has changed it. This one is kept instead."""

    call: Call
    excerpt: str


@record
class Scored(Record):
    """A branch rates itself."""

    task: str
    score: float


@record
class Settled(Record):
    """One of a task's branches joins `branch_path`, and each of the others loses for the reason given."""

    task: str
    branch_path: str
    winner: str
    losers: dict[str, str]


@record
class Reopened(Record):
    """A task that had ended must run again."""

    task: str
    why: str


@record
class Resolved(Record):
    """Someone has found out whether an effect happened."""

    effect: str
    happened: bool
    result: Any = None
