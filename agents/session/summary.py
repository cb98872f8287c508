"""The summary: derived from the ledger, so it can neither fail nor invent."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from relevo.agents.session.observations import public_observations, within_budget
from relevo.agents.session.summary_text import with_text
from relevo.agents.state import ClaimRecord, EffectState, SessionState, State, TaskState, explain
from relevo.schemas.outcome import Claim, ClaimKind, Error
from relevo.schemas.summary import Pending, Summary

_CLAIM_FIELDS = set(Claim.model_fields)
_UNFINISHED = "this task has not finished"


def public(claim: ClaimRecord) -> Claim:
    """A claim as results show it."""
    return _frozen_claim(claim.key, claim.kind, claim.text)


def public_by_kind(claims: Iterable[ClaimRecord]) -> tuple[list[Claim], list[Claim]]:
    """The confirmed claims and the hypotheses, as results show them."""
    confirmed, hypotheses = [], []
    for claim in claims:
        shown = _frozen_claim(claim.key, claim.kind, claim.text)
        if claim.kind == "hypothesis":
            hypotheses.append(shown)
        else:
            confirmed.append(shown)
    return confirmed, hypotheses


@lru_cache(maxsize=4096)
def _frozen_claim(key: str, kind: ClaimKind, text: str) -> Claim:
    """One claim is shown in many outcomes and summaries, and again in each run of a batch."""
    claim = Claim(key=key, kind=kind, text=text)
    # The set of fields that were given is half of a model's memory, and is the same for every claim.
    object.__setattr__(claim, "__pydantic_fields_set__", _CLAIM_FIELDS)
    return claim


def summarize_run(state: State, tasks: Sequence[TaskState]) -> Summary:
    """What the main line holds, after the given top-level tasks."""
    held = standing_claims(state, tasks)
    errors = [task.outcome.error for task in tasks if task.outcome and task.outcome.error]
    pending = [item for task in tasks for item in _pending(state, task, held, "")]
    return with_text(_summarize(state, state.goal, held, pending, tasks, "", errors[-1] if errors else None))


def summarize_session(state: State, session: SessionState, tasks: Sequence[TaskState]) -> Summary:
    """What an agent in `session` may rely on, and what is left of its tasks and of those that they come after."""
    viewer, error = "", None
    if tasks:
        viewer = tasks[-1].branch_path
        error = tasks[-1].outcome.error if tasks[-1].outcome else None
    related = _with_predecessors(state, tasks)
    held = _by_key(state, session.all_claims())
    # A session without a coordinator has made no attempt, and that does not make it an unfinished task.
    pending = [
        item
        for task in related
        for item in _pending(state, task, held, viewer)
        if task.attempts or item.text != _UNFINISHED
    ]
    goal = state.session_goals.get(session.name.partition("/")[0], state.goal)
    summary = _summarize(state, goal, held, pending, related, viewer, error)
    summary.observations = public_observations(state, within_budget(state, session.carried))
    return with_text(summary)


def standing_claims(state: State, tasks: Sequence[TaskState]) -> dict[str, ClaimRecord]:
    """The claim that stands under each key on the main line, after the given top-level tasks."""
    return _by_key(state, [claim for task in tasks for claim in state.tasks.valid_claims(task)])


def _summarize(
    state: State,
    goal: str,
    held: dict[str, ClaimRecord],
    pending: Sequence[Pending],
    tasks: Sequence[TaskState],
    viewer: str,
    error: Error | None,
) -> Summary:
    effects: dict[str, EffectState] = {}
    for task in tasks:
        for member in task.subtree(open_branches=True, lost_branches=True):
            effects |= state.effects.by_task.get(member.path, {})
    confirmed, hypotheses = public_by_kind(held.values())
    summary = Summary(
        goal=goal,
        constraints=state.ledger.constraints,
        confirmed=confirmed,
        hypotheses=hypotheses,
        discarded=list(state.ledger.all_discarded(viewer)),
        pending=list({item.key: item for item in pending}.values()),
        effects=[effect.public() for effect in effects.values() if effect.status != "not_done"],
        last_error=error,
    )
    edited = state.ledger.before_edit
    if edited:
        summary.before_edit = {key: edited[claim] for key, claim in held.items() if claim in edited}
    return summary


def _with_predecessors(state: State, tasks: Sequence[TaskState]) -> list[TaskState]:
    related, seen = list(tasks), set(tasks)
    for task in related:
        for path in task.spec.after:
            earlier = state.tasks.by_path[path]
            if earlier not in seen:
                seen.add(earlier)
                related.append(earlier)
    return related


def _by_key(state: State, claims: Iterable[ClaimRecord]) -> dict[str, ClaimRecord]:
    held: dict[str, ClaimRecord] = {}
    for claim in claims:
        old = held.get(claim.key)
        if claim not in state.ledger.retractions and (old is None or _outranks(claim, old)):
            held[claim.key] = claim
    return held


def _outranks(claim: ClaimRecord, old: ClaimRecord) -> bool:
    """The newer claim under a key wins, except that one task's guess does not displace another's finding."""
    if claim.task != old.task and (claim.kind == "hypothesis") != (old.kind == "hypothesis"):
        return old.kind == "hypothesis"
    return claim.id > old.id


def _pending(state: State, task: TaskState, held: dict[str, ClaimRecord], viewer: str) -> Iterator[Pending]:
    missing: dict[str, str] = {}
    for member in task.subtree():
        missing |= {key: f"not yet reached by {member.path}" for key in member.spec.expects if key not in held}
        for claim in state.tasks.stale_claims(member):
            missing[claim.key] = f"check again; it {explain(state.ledger.retractions[claim][0], claim.key)}"
    keys = [key for key in missing if key not in held and not state.ledger.discarded(key, viewer)]
    yield from (Pending(key=key, text=missing[key]) for key in keys)
    if not keys and not task.running and not task.is_complete:
        yield Pending(key=task.path, text=_UNFINISHED)
