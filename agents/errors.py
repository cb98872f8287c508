"""Telling what kind of failure an exception is."""

from datetime import timedelta
from typing import NamedTuple, get_args

from relevo.schemas.duration import parse_duration
from relevo.schemas.errors import InputError, unknown
from relevo.schemas.outcome import ErrorKind
from relevo.schemas.text import encodable

_CANCELLATIONS = {("asyncio.exceptions", "CancelledError"), ("trio", "Cancelled")}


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


class Halted(BaseException):
    """Unwinds an agent whose run has been halted. No `except Exception` may catch it and go on."""


def leaves(error: BaseException) -> list[BaseException]:
    """The exceptions in a group, at any depth, or the one that is not a group."""
    found, stack = [], [error]
    while stack:
        top = stack.pop()
        if isinstance(top, BaseExceptionGroup):
            stack += reversed(top.exceptions)
        else:
            found.append(top)
    return found


def is_cancellation(error: BaseException) -> bool:
    """Judged by name, so that no event loop need be imported."""
    return any((kind.__module__, kind.__name__) in _CANCELLATIONS for kind in type(error).__mro__)


class Diagnosis(NamedTuple):
    """What one exception says about a failure."""

    kind: ErrorKind
    retry_after: float | None = None
    is_hopeless: bool = False
    """If it came from a model request, the same request would fail in the same way."""


def classify(error: BaseException) -> Diagnosis:
    """A group has a kind only if all of it agrees."""
    if isinstance(error, BaseExceptionGroup):
        kinds = {classify(leaf).kind for leaf in leaves(error)}
        return Diagnosis(kinds.pop() if len(kinds) == 1 else "crash")
    if isinstance(error, ToolError):
        return Diagnosis(error.kind, error.retry_after)
    if isinstance(error, TimeoutError):
        return Diagnosis("timeout")
    if isinstance(error, EarlyReturn):
        return Diagnosis("incomplete")
    if is_cancellation(error):
        return Diagnosis("cancelled")
    return Diagnosis("crash")
