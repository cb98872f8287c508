"""Reading an attempt's outcome off the ledger. It needs nothing from the agent, which may be dead."""

from collections.abc import Sequence

from relevo.agents.errors import Failure
from relevo.agents.state.ledger import public
from relevo.agents.state.records import Call, Claim, Ended, Returned
from relevo.agents.state.state import State
from relevo.agents.state.tasks import Job
from relevo.schemas.outcome import Error, ErrorKind, Outcome, Where
from relevo.schemas.text import one_line

_PERMANENT = ("denied", "stale_effect")
_MAX_KEYS_NAMED = 5


def conclude(
    state: State, job: Job, failure: Failure | None, children: Sequence[Job], *, needs_every_child: bool = True
) -> Outcome:
    """The outcome of a task's running attempt, which delegated to `children` and returned unless it has a failure."""
    if failure is None and len(children) < len(job.children):
        children = [*children, *_left_short(state, job, set(children))]
    outcome = _holdings(state, job, children)
    unfinished = [child for child in children if not child.is_complete and not child.lost]
    is_missing_keys = bool(outcome.pending) and not set(job.terms.expects).isdisjoint(outcome.pending)
    if failure:
        error = _error(job, failure, outcome.pending)
        if wait_s := _rate_limited_for(state, unfinished):
            error.retry_after = max(wait_s, error.retry_after or 0)
    elif unfinished and (needs_every_child or is_missing_keys) and (inherited := _child_error(state, unfinished)):
        error = inherited
    elif is_missing_keys:
        error = _error(job, Failure("incomplete", f"it returned without {_some(outcome.pending)}"), outcome.pending)
    else:
        outcome.status = "complete"
        return outcome
    error.unknown_effects = state.progress.unknown_effects(job)
    error.retryable &= not error.unknown_effects
    outcome.error = error
    return outcome


def latest_outcome(state: State, job: Job) -> Outcome | None:
    """A task's last outcome, without any claim that has been retracted since."""
    if job.outcome is None or not state.ledger.retracted:
        return job.outcome
    now = _holdings(state, job, [])
    return job.outcome.model_copy(update={"confirmed": now.confirmed, "hypotheses": now.hypotheses})


def abandon(state: State, kind: ErrorKind, message: str) -> None:
    """Ends every attempt that is still running and never will return, innermost first."""
    blamed: dict[Job, Call] = {}
    for job in reversed([job for job in state.progress.jobs.values() if job.running]):
        calls = [*job.in_flight, *(blamed[child] for child in job.children if child in blamed)]
        for call in list(job.in_flight):
            state.journal.write(Returned(call, kind))
        if calls:
            blamed[job] = min(calls, key=lambda call: call.id)
        outcome = conclude(state, job, Failure(kind, message, blamed.get(job)), job.children)
        state.journal.write(Ended(outcome, interrupted=True))


def _holdings(state: State, job: Job, children: Sequence[Job]) -> Outcome:
    family = job.family(open_branches=True)
    held: dict[str, Claim] = {}
    for member in family:
        for key, claim in member.claims.items():
            if not claim.retractions and (key not in held or held[key].kind == "hypothesis"):
                held[key] = claim
    results = [outcome for child in children if (outcome := latest_outcome(state, child))]
    confirmed = [public(claim) for claim in held.values() if claim.kind != "hypothesis"]
    return Outcome(
        task=job.path,
        attempt=job.attempts,
        status="partial" if confirmed else "failed",
        confirmed=confirmed,
        hypotheses=[public(claim) for claim in held.values() if claim.kind == "hypothesis"],
        pending=_pending(state, job, children, held),
        error=None,
        children=results,
    )


def _pending(state: State, job: Job, children: Sequence[Job], held: dict[str, Claim]) -> list[str]:
    wanted = [key for key in job.terms.expects if key not in held]
    if state.ledger.retracted:
        wanted += [claim.key for member in job.family() for claim in member.stale_claims()]
    for child in children:
        if not child.lost:
            wanted += child.outcome.pending if child.outcome else child.terms.expects
    return [key for key in dict.fromkeys(wanted) if key not in held and not _is_settled(state, job, key)]


def _is_settled(state: State, job: Job, key: str) -> bool:
    claim = state.sessions.find(state.sessions.by_name[job.terms.session], key)
    return bool((claim and not claim.retractions) or state.ledger.discarded(key, job.line))


def _left_short(state: State, job: Job, delegated: set[Job]) -> list[Job]:
    """The subtasks of earlier attempts that this one passed over, though they lack keys that nobody has supplied."""
    passed_over = [child for child in job.children if child not in delegated and not child.terms.branch]
    return [
        child
        for child in passed_over
        if child.outcome and not all(_is_settled(state, job, key) for key in child.outcome.pending)
    ]


def _rate_limited_for(state: State, children: Sequence[Job]) -> float:
    """What is left of the longest `retry_after` among subtasks, which wait only as long as their parent does."""
    ends = [c.not_before for c in children if c.outcome and c.outcome.error and c.outcome.error.retry_after]
    return max(0, round(max(ends, default=0) - state.journal.now(), 6))


def _error(job: Job, failure: Failure, pending: Sequence[str]) -> Error:
    if call := failure.call:
        where = Where(task=call.task, tool=call.tool, call=call.number)
        attempted = f"calling {call.tool}" + (f" on {call.source}" if call.source else "") + f" in {call.task}"
    else:
        where = Where(task=job.path)
        attempted = f"working on {job.path}" + (f", to reach {_some(pending[:1])}" if pending else "")
    return Error(
        kind=failure.kind,
        message=failure.message,
        attempted=attempted,
        where=where,
        retryable=failure.kind not in _PERMANENT,
        retry_after=failure.retry_after,
    )


def _child_error(state: State, unfinished: Sequence[Job]) -> Error | None:
    """The first unfinished child's error. It is worth a retry if any of them is, once they can all go."""
    errors = [child.outcome.error for child in unfinished if child.outcome and child.outcome.error]
    if not errors:
        return None
    waits = [error.retry_after for error in errors if error.retry_after is not None]
    retryable = any(state.progress.has_more_to_do(child) for child in unfinished)
    return errors[0].model_copy(update={"retryable": retryable, "retry_after": max(waits, default=None)})


def _some(keys: Sequence[str]) -> str:
    more = f" and {len(keys) - _MAX_KEYS_NAMED} more" if len(keys) > _MAX_KEYS_NAMED else ""
    return ", ".join(one_line(key, 80) for key in keys[:_MAX_KEYS_NAMED]) + more
