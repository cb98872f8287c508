"""From whatever a subagent raised to one kind of error, a message, and the call to blame."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from relevo.agents.errors import EarlyReturn, ToolError, classify, is_cancellation, leaves
from relevo.agents.state import Call
from relevo.agents.user_code import describe, origin
from relevo.schemas.outcome import ErrorKind
from relevo.schemas.secrets import scrub_text

_MAX_CAUSES = 100
_MAX_DESCRIBED = 5


class AttemptFailure(NamedTuple):
    """Why an attempt ended early."""

    kind: ErrorKind
    message: str
    call: Call | None = None
    retry_after: float | None = None
    is_hopeless: bool = False
    """It is a model request that would fail in the same way again."""


def diagnose(error: BaseException, failed_calls: Sequence[tuple[BaseException, Call]]) -> AttemptFailure | None:
    """What ended an attempt, given what each of its failed calls raised. None if it only returned early."""
    raised = [leaf for leaf in leaves(error) if not isinstance(leaf, EarlyReturn)]
    if not raised:
        return None
    # When one task of a group fails, the cancellation of the others says nothing more.
    raised = [leaf for leaf in raised if not is_cancellation(leaf)] or raised[:1]
    # An error passes through each call that it is inside, the innermost first, and that one is to blame.
    calls = {id(leaf): call for failure, call in reversed(failed_calls) for leaf in leaves(failure)}
    from_calls = ((leaf, cause) for leaf in raised for cause in _causes(leaf) if id(cause) in calls)
    culprit, cause = next(from_calls, (raised[0], raised[0]))
    # A framework may wrap a tool's error in one of its own, which says less.
    call = calls.get(id(cause))
    is_model = call is None or call.kind == "model"
    diagnosis = classify(cause if classify(culprit, is_model).kind == "crash" else culprit, is_model)
    others = [leaf for leaf in raised if leaf is not culprit][:_MAX_DESCRIBED]
    message = "; also ".join(message_of(each, origin(each)) for each in (culprit, *others))
    fallbacks = [failure for failure, each in failed_calls if each is call and _is_fallback_group(failure, each)]
    if fallbacks:
        diagnosis = classify(fallbacks[0])
        raised = [leaf for leaf in raised if calls.get(id(leaf)) is not call]
    waits = [each.retry_after for each in (diagnosis, *map(classify, raised)) if each.retry_after is not None]
    is_hopeless = diagnosis.is_hopeless and call is not None and call.kind == "model"
    return AttemptFailure(diagnosis.kind, message, call, max(waits, default=None), is_hopeless)


def oldest_innermost(calls: Sequence[Call]) -> Call | None:
    """Of calls that were stopped together, the one to blame. A call that had another inside it was only waiting."""
    waiting = set()
    for call in calls:
        outer = call.inside
        while outer:
            waiting.add(outer)
            outer = outer.inside
    return min((call for call in calls if call not in waiting), key=attrgetter("id"), default=None)


def _is_fallback_group(error: BaseException, call: Call) -> bool:
    """One request went to several models. A retry needs only one of them, so their errors are judged together."""
    return call.kind == "model" and isinstance(error, ExceptionGroup)


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The error itself, and then what it was raised from. The chain may be a circle."""
    cause: BaseException | None = error
    for _ in range(_MAX_CAUSES):
        if cause is None:
            return
        yield cause
        cause = cause.__cause__


def message_of(error: BaseException, place: str | None) -> str:
    if isinstance(error, ToolError):
        return scrub_text(error.message)
    if is_cancellation(error):
        return "a cancellation that nobody asked for"
    return f"{describe(error)} ({place})" if place else describe(error)
