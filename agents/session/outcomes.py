"""Reading an attempt's outcome off the ledger. It needs nothing from the agent, which may be dead.

An outcome holds the valid claims of the task and of all below it. Its error is the first of these that applies:

1. what the attempt raised;
2. the error of a subtask that has not finished, unless the task has every key that it expects and needs no more;
3. `incomplete`, if a key that the task expects is neither held nor discarded, or if an effect is unknown.
"""

from collections.abc import Iterable, Iterator, Sequence

from relevo.agents.session.claims import public_by_kind
from relevo.agents.session.failure import AttemptFailure, oldest_innermost
from relevo.agents.session.observations import failed_calls, seen_by
from relevo.agents.state import Call, ClaimRecord, Ended, Flag, Returned, State, TaskState
from relevo.schemas.outcome import Error, ErrorKind, Outcome, Where
from relevo.schemas.text import one_line

_PERMANENT = ("denied", "stale_effect")
_MAX_KEYS_NAMED = 5


def conclude(
    state: State,
    task: TaskState,
    failure: AttemptFailure | None,
    children: Sequence[TaskState],
    *,
    needs_every_child: bool = True,
    open_branches: bool = True,
) -> Outcome:
    """The outcome of a task's running attempt, which delegated to `children` and returned unless it has a failure."""
    if failure is None and len(children) < len(task.children):
        children = [*children, *_skipped_children(state, task, set(children))]
    members = task.subtree(open_branches=open_branches)
    held = state.tasks.claims_of(members)
    pending = _pending(state, task, children, held)
    error = _why_unfinished(state, task, failure, children, pending, needs_every_child)
    confirmed, hypotheses = public_by_kind(held)
    return Outcome(
        task=task.path,
        attempt=task.attempts,
        status="complete" if error is None else "partial" if has_work(state, members) else "failed",
        confirmed=confirmed,
        hypotheses=hypotheses,
        pending=pending,
        error=error,
        observations=seen_by(state, members),
        failed_calls=failed_calls(members),
        children=latest_outcomes(state, children) if children else [],
    )


def _why_unfinished(
    state: State,
    task: TaskState,
    failure: AttemptFailure | None,
    children: Sequence[TaskState],
    pending: list[str],
    needs_every_child: bool,
) -> Error | None:
    unfinished = [child for child in children if not child.is_complete and not child.lost]
    is_missing_keys = bool(pending) and not set(task.spec.expects).isdisjoint(pending)
    error = None
    if failure:
        error = _error(state, task, failure, pending)
        wait_s = _rate_limited_for(state, unfinished)
        if wait_s:
            error.retry_after = max(wait_s, error.retry_after or 0)
    elif unfinished and (needs_every_child or is_missing_keys):
        error = _child_error(state, unfinished)
    if error is None and is_missing_keys:
        error = _error(state, task, AttemptFailure("incomplete", f"it returned without {_some(pending)}"), pending)
    unknown = state.tasks.unknown_effects(task)
    if error is None and unknown:
        error = _error(state, task, AttemptFailure("incomplete", unknown[0].how_to_settle(), unknown[0].call), pending)
    if error:
        error.unknown_effects = [effect.call.tool for effect in unknown]
        error.retryable &= not unknown
    return error


def latest_outcomes(state: State, tasks: Iterable[TaskState]) -> list[Outcome]:
    """The last outcome of each task that has one, without anything that has been retracted since."""
    return [_still_valid(state, task, task.outcome) for task in tasks if task.outcome]


def _still_valid(state: State, task: TaskState, outcome: Outcome) -> Outcome:
    if not state.ledger.has_flags:
        return outcome
    members = task.subtree(open_branches=True)
    confirmed, hypotheses = public_by_kind(state.tasks.claims_of(members))
    answer = None if state.observations.change_under_answer(task.path) else outcome.answer
    valid = {"confirmed": confirmed, "hypotheses": hypotheses, "observations": seen_by(state, members)}
    return outcome.model_copy(update={**valid, "answer": answer})


def has_work(state: State, tasks: Iterable[TaskState]) -> bool:
    """Whether any of these tasks has something to show: a valid finding or decision, or work that it has finished."""
    for task in tasks:
        if any(claim.kind != "hypothesis" and claim not in state.ledger.retractions for claim in task.claims.values()):
            return True
        has_finished = task.is_complete and not task.running and not state.observations.change_under_answer(task.path)
        if has_finished and (not task.claims or task.path in state.observations.answers):
            return True
    return False


def stale_answers(state: State) -> Iterator[tuple[TaskState, Flag]]:
    """The complete tasks that should run again, each with the flag that has reached what its answer was drawn from.

    A task that made claims does not run again for a refutation: those claims say what has fallen and what stands.
    """
    for path in state.observations.answers if state.ledger.has_flags else ():
        task = state.tasks.by_path[path]
        flag = state.observations.change_under_answer(path) if task.is_complete else None
        if flag and (flag.kind == "file_changed" or not task.claims) and not task.is_on_lost_branch:
            yield task, flag


def abandon(state: State, kind: ErrorKind, message: str) -> None:
    """Ends every attempt that is still running and never will return, innermost first."""
    blamed: dict[TaskState, Call] = {}
    running = [task for task in state.tasks.by_path.values() if task.running]
    with state.transaction:
        for task in reversed(running):
            calls = [*task.in_flight, *(blamed[child] for child in task.children if child in blamed)]
            for call in list(task.in_flight):
                state.write(Returned(call, kind, message=message))
            call_to_blame = oldest_innermost(calls)
            if call_to_blame:
                blamed[task] = call_to_blame
            outcome = conclude(state, task, AttemptFailure(kind, message, blamed.get(task)), task.children)
            state.write(Ended(outcome, interrupted=True))


def _pending(state: State, task: TaskState, children: Sequence[TaskState], claims: list[ClaimRecord]) -> list[str]:
    held = {claim.key for claim in claims}
    wanted = [key for key in task.spec.expects if key not in held]
    if state.ledger.retraction_log:
        wanted += [claim.key for member in task.subtree() for claim in state.tasks.stale_claims(member)]
    for child in children:
        if not child.lost:
            wanted += child.outcome.pending if child.outcome else child.spec.expects
    if not wanted:
        return []
    return [key for key in dict.fromkeys(wanted) if key not in held and not _is_answered(state, task, key)]


def _is_answered(state: State, task: TaskState, key: str) -> bool:
    """Whether the task's session holds the key, or the key is discarded."""
    claim = state.sessions.find(state.sessions.by_name[task.spec.session], key)
    if claim and claim not in state.ledger.retractions:
        return True
    return state.ledger.discarded(key, task) is not None


def _skipped_children(state: State, task: TaskState, delegated: set[TaskState]) -> list[TaskState]:
    """The subtasks of earlier attempts that this one did not delegate to, though they still lack keys."""
    skipped = [child for child in task.children if child not in delegated and not child.spec.branch]
    return [
        child
        for child in skipped
        if child.outcome and not all(_is_answered(state, task, key) for key in child.outcome.pending)
    ]


def _rate_limited_for(state: State, children: Sequence[TaskState]) -> float:
    """What is left of the longest `retry_after` among subtasks, which wait only as long as their parent does."""
    failures = [child.last_failure for child in children if child.last_failure]
    ends = [failure.t + failure.retry_after for failure in failures if failure.retry_after]
    return max(0, round(max(ends, default=0) - state.now(), 6))


def _error(state: State, task: TaskState, failure: AttemptFailure, pending: Sequence[str]) -> Error:
    call = failure.call
    if call:
        where = Where(task=call.task, tool=call.tool, call=call.number)
        source = f" on {call.source}" if call.source else ""
        attempted = f"calling {call.tool}{source} in {call.task}"
    else:
        where = Where(task=task.path)
        aim = f", to reach {_some(pending[:1])}" if pending else ""
        attempted = f"working on {task.path}{aim}"
    return Error(
        kind=failure.kind,
        message=state.secrets.scrub(failure.message),
        attempted=state.secrets.scrub(attempted),
        where=where,
        retryable=failure.kind not in _PERMANENT and not failure.is_hopeless,
        retry_after=failure.retry_after,
    )


def _child_error(state: State, unfinished: Sequence[TaskState]) -> Error | None:
    """The first unfinished child's error. It is retryable if any of theirs is, after the longest of their waits."""
    errors = [child.outcome.error for child in unfinished if child.outcome and child.outcome.error]
    if not errors:
        return None
    waits = [error.retry_after for error in errors if error.retry_after is not None]
    retryable = any(map(state.tasks.needs_attempt, unfinished))
    return errors[0].model_copy(update={"retryable": retryable, "retry_after": max(waits, default=None)})


def _some(keys: Sequence[str]) -> str:
    named = ", ".join(one_line(key, 80) for key in keys[:_MAX_KEYS_NAMED])
    if len(keys) > _MAX_KEYS_NAMED:
        return f"{named} and {len(keys) - _MAX_KEYS_NAMED} more"
    return named
