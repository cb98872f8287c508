"""Relevo's own exceptions, and safe ways to look into any other."""

from datetime import timedelta
from typing import Any, get_args

from relevo.schemas.duration import parse_duration
from relevo.schemas.errors import InputError, unknown
from relevo.schemas.outcome import ErrorKind
from relevo.schemas.text import encodable

_CANCELLATIONS = {("asyncio.exceptions", "CancelledError"), ("trio", "Cancelled")}


class ToolError(Exception):
    """Raised by a tool, or by an agent, to say what kind of failure it met and how long to wait."""

    _is_hopeless = False
    """See `Diagnosis.is_hopeless`."""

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


def is_pause(error: BaseException) -> bool:
    """Whether a tool has stopped for a person's answer. Its framework will run it again from the start."""
    return "langgraph.GraphInterrupt" in class_names(error)


def class_names(error: BaseException) -> list[str]:
    """Its class and bases, nearest first, as `package.Class`. Packages often move a class between their modules."""
    return [f"{str(cls.__module__).partition('.')[0]}.{cls.__name__}" for cls in type(error).__mro__]


def attribute(owner: object, name: str) -> Any:
    """None if the attribute is missing, or is a property that raises."""
    try:
        return getattr(owner, name)
    except Exception:
        return None
