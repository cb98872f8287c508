"""A call on its way through the pipeline, and the stages that may act on it."""

import threading
from collections.abc import Awaitable, Callable, Container, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from relevo.agents.calls.fingerprint import bound_arguments
from relevo.agents.session import AttemptFailure
from relevo.agents.state import Call, CallKind, Entry, Started, State, kind_of_call
from relevo.agents.wire import Answer, Exchange, Reply
from relevo.schemas.fault import Fault


@dataclass(slots=True, eq=False)
class PendingCall:
    """What an agent has asked for, and what has come of it so far."""

    tool: str
    fn: Callable[..., Awaitable[Any]] | None = None
    """None if the tool runs somewhere else, and the pipeline is only told when it begins and ends."""
    args: tuple[Any, ...] = ()
    source: str | None = None
    effect: bool | str = False
    """Whether it is an effect, or the key that it was given."""
    premises: Sequence[Entry] = ()
    timeout_s: float | None = None
    arguments: Any = None
    """Its arguments for people and models to read. Unless this is None, they are kept, and so is the result."""
    shown: Callable[[Any], object] | None = None
    """Picks the part of the result that is kept, or that has a model's usage."""
    stored_as: Callable[[Any], object] | None = None
    """Turns an effect's result into what a repeat gets."""
    check: Callable[[Any], None] | None = None
    """Raises if the result says that the call has failed."""
    from_value: Callable[[Any], Any] | None = None
    """Puts the value of a `returns` fault into the shape that the caller expects of a result."""
    why_not_fault: Callable[[Fault], str | None] | None = None
    """Says why a fault cannot be injected into this call, if it cannot."""
    not_run: tuple[type[BaseException], ...] = ()
    """Exceptions which mean that the tool never started."""
    is_metered: bool = False
    """It counts as a model request even if its result reports no tokens."""
    read_reply: Callable[[Any], Reply | None] | None = None
    """For a model that uses no HTTP, makes a `Reply` of the result. It is not used if the wire has seen one."""
    is_unmarked: bool = False
    """It is one HTTP request that was inside no call."""
    request: Any = None
    """For an adapter's model request, the instructions and messages that it sends."""
    agent: str | None = None
    """The name of the framework's agent that it is for."""
    origin: object = None
    """The user's own function, if `fn` only wraps it."""
    already_wrapped: object = None
    """The `ToolSpec` of a decorated function that this call will run, which then makes no call of its own."""
    offered: Container[str] | None = None
    """For a tool that an adapted model has chosen, the names of all that it can choose from."""
    is_named_in_reply: bool = False
    """The last reply of a model in a hand-written loop asks for this tool."""
    rerun: str | None = None
    """See `Call` for `rerun`, `function` and `is_refresh`."""
    function: str | None = None
    is_refresh: bool = False

    outer: "PendingCall | None" = None
    """The call whose tool made this one."""
    thread: threading.Event | None = None
    """Set when the thread that runs its tool has ended. None if no thread has begun."""
    was_cancelled: bool = False
    """A deadline, or someone above it, cut it short."""
    beside_arguments: Sequence[object] = ()
    """The functions and objects that an effect with no key runs with, and that its identity does not cover."""
    is_answered: bool = False
    """A stage has supplied the result, so the tool does not run."""
    is_held_back: bool = False
    """It is an effect that has not been let run: its start is not on disk yet, or it was refused."""
    is_struck: bool = False
    """A fault is to strike its first HTTP request."""
    has_failed: bool = False
    replayed_requests: Sequence[Exchange] = ()
    """Those that it made when it was recorded, if a replay has answered it as a whole."""
    requests: int = 0
    """How many HTTP requests it has made."""
    reply: Reply | None = None
    """The last reply of a model inside it. It is there before `check` runs, unless the result is an unread stream."""
    result: Any = None
    error: BaseException | None = None
    late_error: Exception | None = None
    """What the agent is told of an effect that finished, but not in time."""
    kind: CallKind = field(init=False)
    record: Call = field(init=False)
    """Its entry in the journal. The stages may fill it in while they admit the call, and then it is written."""

    def __post_init__(self) -> None:
        self.kind = kind_of_call(self.tool)

    @property
    def is_repeat(self) -> bool:
        """Whether it asks for an effect that has run, or may have."""
        return self.record.replayed

    @property
    def is_edit(self) -> bool:
        return bool(self.effect) and self.source is not None and not self.is_repeat

    @property
    def is_inside_an_effect(self) -> bool:
        return any(outer.effect for outer in self.outers())

    @property
    def is_from_a_model(self) -> bool:
        return any(each.offered is not None or each.is_named_in_reply for each in (self, *self.outers()))

    @property
    def identified_by(self) -> list[object]:
        """What an effect's identity is a digest of."""
        return [self.source, bound_arguments(self.origin or self.fn), self.args]

    def outers(self) -> Iterator["PendingCall"]:
        outer = self.outer
        while outer:
            yield outer
            outer = outer.outer

    def answer(self, result: Any) -> None:
        self.result = result
        self.is_answered = True


enclosing_call: ContextVar[PendingCall | None] = ContextVar("relevo_enclosing_call", default=None)
"""The call whose tool is running."""


class Stage:
    """One concern of the pipeline, such as effects or faults. It overrides the steps that it has a part in."""

    failure: AttemptFailure | None = None
    """Why the stage has ended its attempt. This stands even if the agent catches what was raised."""
    needs_bodies = False
    """It must see all HTTP traffic whole, even a large upload or download."""
    is_offline = False
    """It answers every request. So those that belong to no call, such as telemetry, must not go out either."""

    def acts_on(self, tool: str, number: int) -> bool:
        """False promises that it will leave the attempt's call of that tool and number alone."""
        return True

    async def admit(self, call: PendingCall) -> None:
        """Before the call is recorded. If this raises, the call never began."""

    async def before(self, call: PendingCall) -> None:
        """Before the tool runs. It may wait, fail the call, or answer it, which skips the later stages' `before`."""

    def answer(self, call: PendingCall, exchange: Exchange, later_stages: Callable[[], Answer]) -> Answer:
        """At each HTTP request of the call, in the thread that makes it. An unmarked one has no `before` or `after`."""
        return later_stages()

    def ended(self, call: PendingCall, exchange: Exchange) -> None:
        """After each HTTP request. A stream may end later than its call."""

    async def after(self, call: PendingCall) -> None:
        """After the call has its result. It may still fail the call."""

    def close(self, call: PendingCall) -> None:
        """After the end of the call is recorded, however it ended. Also if it was never admitted."""


StageFactory = Callable[[State, Started], Stage | None]
"""Gives a stage for one attempt, or None if it has no part in that attempt, which then pays nothing for it."""
