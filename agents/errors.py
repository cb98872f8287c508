"""From whatever a subagent raised to a kind of error and the call to blame."""

import asyncio
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple, get_args

from relevo.agents.state.records import Call
from relevo.agents.user_code import describe, origin
from relevo.schemas.duration import parse_duration
from relevo.schemas.errors import InputError, unknown
from relevo.schemas.outcome import ErrorKind
from relevo.schemas.text import encodable

_MAX_LINKS = 100
_MAX_DESCRIBED = 5


class ToolError(Exception):
    """Raised by a tool, or by an agent, to say what kind of failure it met and how long to wait."""

    def __init__(self, kind: ErrorKind, message: str = "", retry_after: float | str | timedelta | None = None) -> None:
        if kind not in get_args(ErrorKind):
            raise InputError(unknown("error kind", kind, get_args(ErrorKind)))
        super().__init__(kind, message, retry_after)
        self.kind = kind
        self.message = encodable(message) or kind
        self.retry_after = None if retry_after is None else parse_duration(retry_after)

    def __str__(self) -> str:
        return self.message


class EarlyReturn(BaseException):
    """Unwinds an agent as though its body had returned."""


class Failure(NamedTuple):
    kind: ErrorKind
    message: str
    call: Call | None = None
    retry_after: float | None = None


def leaves(error: BaseException) -> list[BaseException]:
    """The exceptions in a group, at any depth, or the one that is not a group."""
    found, stack = [], [error]
    while stack:
        if isinstance(top := stack.pop(), BaseExceptionGroup):
            stack += reversed(top.exceptions)
        else:
            found.append(top)
    return found


def is_cancellation(error: BaseException) -> bool:
    return isinstance(error, asyncio.CancelledError) or f"{type(error).__module__}.{type(error).__name__}" == (
        "trio.Cancelled"
    )


def kind_of(error: BaseException) -> ErrorKind:
    """The kind of one exception. A group has a kind only if all of it agrees."""
    if isinstance(error, BaseExceptionGroup):
        kinds = {kind_of(leaf) for leaf in leaves(error)}
        return kinds.pop() if len(kinds) == 1 else "crash"
    if isinstance(error, ToolError):
        return error.kind
    if isinstance(error, TimeoutError):
        return "timeout"
    if isinstance(error, EarlyReturn):
        return "incomplete"
    return "cancelled" if is_cancellation(error) else "crash"


def diagnose(error: BaseException, failed_calls: Sequence[tuple[BaseException, Call]]) -> Failure | None:
    """What ended an attempt, given what each of its failed calls raised. None if it only returned early."""
    raised = [leaf for leaf in leaves(error) if not isinstance(leaf, EarlyReturn)]
    if not raised:
        return None
    raised = [leaf for leaf in raised if not is_cancellation(leaf)] or raised[:1]
    callers = {id(leaf): call for failure, call in failed_calls for leaf in leaves(failure)}
    traced = ((leaf, link) for leaf in raised for link in _chain(leaf) if id(link) in callers)
    culprit, link = next(traced, (raised[0], raised[0]))
    # A framework may wrap a tool's error in one of its own, which says less.
    telling = link if kind_of(culprit) == "crash" else culprit
    others = [leaf for leaf in raised if leaf is not culprit][:_MAX_DESCRIBED]
    message = "; also ".join(map(_message, [culprit, *others]))
    waits = [e.retry_after for e in (telling, *raised) if isinstance(e, ToolError) and e.retry_after is not None]
    return Failure(kind_of(telling), message, callers.get(id(link)), max(waits, default=None))


def _chain(error: BaseException) -> Iterator[BaseException]:
    link: BaseException | None = error
    for _ in range(_MAX_LINKS):
        if link is None:
            return
        yield link
        link = link.__cause__


def _message(error: BaseException) -> str:
    if isinstance(error, ToolError):
        return error.message
    if is_cancellation(error):
        return "a cancellation that nobody asked for"
    place = origin(error)
    return describe(error) + (f" ({place})" if place else "")
