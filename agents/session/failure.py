"""From whatever a subagent raised to one kind of error, a message, and the call to blame."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from relevo.agents.errors import EarlyReturn, ToolError, is_cancellation, kind_of, leaves
from relevo.agents.state import Call
from relevo.agents.user_code import describe, origin
from relevo.schemas.outcome import ErrorKind

_MAX_CAUSES = 100
_MAX_DESCRIBED = 5


class Failure(NamedTuple):
    """Why an attempt ended early."""

    kind: ErrorKind
    message: str
    call: Call | None = None
    retry_after: float | None = None


def diagnose(error: BaseException, failed_calls: Sequence[tuple[BaseException, Call]]) -> Failure | None:
    """What ended an attempt, given what each of its failed calls raised. None if it only returned early."""
    raised = [leaf for leaf in leaves(error) if not isinstance(leaf, EarlyReturn)]
    if not raised:
        return None
    # When one task of a group fails, the cancellation of the others says nothing more.
    raised = [leaf for leaf in raised if not is_cancellation(leaf)] or raised[:1]
    calls = {id(leaf): call for failure, call in failed_calls for leaf in leaves(failure)}
    from_calls = ((leaf, cause) for leaf in raised for cause in _causes(leaf) if id(cause) in calls)
    culprit, cause = next(from_calls, (raised[0], raised[0]))
    # A framework may wrap a tool's error in one of its own, which says less.
    most_specific = cause if kind_of(culprit) == "crash" else culprit
    others = [leaf for leaf in raised if leaf is not culprit][:_MAX_DESCRIBED]
    message = "; also ".join(map(_message, [culprit, *others]))
    waits = [e.retry_after for e in (most_specific, *raised) if isinstance(e, ToolError) and e.retry_after is not None]
    return Failure(kind_of(most_specific), message, calls.get(id(cause)), max(waits, default=None))


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The error itself, and then what it was raised from. The chain may be a circle."""
    cause: BaseException | None = error
    for _ in range(_MAX_CAUSES):
        if cause is None:
            return
        yield cause
        cause = cause.__cause__


def _message(error: BaseException) -> str:
    if isinstance(error, ToolError):
        return error.message
    if is_cancellation(error):
        return "a cancellation that nobody asked for"
    place = origin(error)
    return f"{describe(error)} ({place})" if place else describe(error)
