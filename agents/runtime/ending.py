"""Why an attempt has ended, judged by what it raised, by its deadline and by its calls."""

from relevo.agents.calls import CallLog
from relevo.agents.errors import is_cancellation, refuses_history
from relevo.agents.session import MAX_ANSWER_CHARS, AttemptFailure, diagnose, oldest_innermost
from relevo.agents.state import Call, Started, State, Warned
from relevo.schemas.duration import format_duration
from relevo.schemas.outcome import Error


def failure_of(calls: CallLog, raised: BaseException | None) -> AttemptFailure | None:
    """None if the attempt has returned in time, with nothing left unfinished."""
    scope = calls.scope
    if calls.failure:
        return calls.failure
    if raised and scope.cancel_scope.cancel_called and is_cancellation(raised):
        return cancellation_of(calls)
    kind = calls.blame_last_request(raised) if raised else None
    failure = diagnose(raised, calls.failed) if raised else None
    if failure and kind == "malformed":
        failure = failure._replace(kind=kind)
    if failure is None and scope.is_past_deadline and not calls.cancelled:
        # Work that blocks cannot be cancelled, so it may return long after the deadline, as if all were well.
        return cancellation_of(calls)._replace(call=calls.late)
    if failure is None:
        return calls.replies.unfinished
    if scope.cancel_scope.cancel_called and (failure.kind == "cancelled" or scope.is_aborted):
        return cancellation_of(calls)
    is_first_request = failure.call is not None and failure.call is calls.first_request
    if failure.kind == "overflow" and is_first_request and calls.started.action in (None, "fresh_summary"):
        fix = "no retry can make a fresh context smaller; shorten the prompt, or use a model that takes more"
        return failure._replace(message=f"{failure.message}; {fix}", is_hopeless=True)
    return failure._replace(call=failure.call or oldest_innermost(calls.cancelled))


def cancellation_of(calls: CallLog) -> AttemptFailure:
    scope = calls.scope
    call, expired = oldest_innermost(calls.cancelled), scope.expired()
    if expired:
        return AttemptFailure(
            "timeout", f"{expired.path} ran past its limit of {format_duration(expired.timeout_s)}", call
        )
    if scope.parent:
        return AttemptFailure("cancelled", f"{scope.parent.path} stopped waiting for it", call)
    return AttemptFailure("cancelled", "the run was stopped", call)


def last_words(calls: CallLog, error: Error) -> str | None:
    """What the model of a failed attempt had said. After `denied`, that may be just what a guardrail stopped."""
    if not calls.replies.said or (error.kind == "denied" and not calls.replies.unfinished):
        return None
    said = calls.state.secrets.scrub(calls.replies.said)
    return said if len(said) <= MAX_ANSWER_CHARS else f"...{said[3 - MAX_ANSWER_CHARS :]}"


def is_history_refused(state: State, started: Started, error: Error) -> bool:
    """Whether a fresh summary may cure the error. If the session began empty, it would only come again."""
    if error.kind != "crash" or error.where.task != started.task or not refuses_history(error.message):
        return False
    log = state.sessions.by_name[started.session.name].log
    has_refresh_turn = any(isinstance(call, Call) and call.is_refresh and not call.function for call in log)
    return started.action in ("resume", "fork") or has_refresh_turn


def warn_of_multiplied_retries(state: State, path: str, tries: int, attempts: int) -> None:
    if min(tries, attempts) > 1:
        problem = f"{path} sent one model request {tries} times, and has {attempts} attempts"
        fix = "set the client's retries to 0, or max_attempts to 1"
        state.write(Warned(f"{problem}, so it may send {tries * attempts}; {fix}", task=path))
