"""The summary: derived from the ledger, so it can neither fail nor invent."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from relevo.agents.session.observations import public_observations, refreshed_sources, within_budget
from relevo.agents.session.pending import UNFINISHED, PendingWork
from relevo.agents.session.summary_text import with_text
from relevo.agents.state import ClaimRecord, EffectState, SessionState, State, TaskState
from relevo.schemas.outcome import Claim, ClaimKind, Error
from relevo.schemas.summary import Effect, Pending, Summary

_CLAIM_FIELDS = set(Claim.model_fields)


def public(claim: ClaimRecord) -> Claim:
    """A claim as results show it."""
    return _frozen_claim(claim.key, claim.kind, claim.text, claim.task)


def public_by_kind(claims: Iterable[ClaimRecord]) -> tuple[list[Claim], list[Claim]]:
    """The confirmed claims and the hypotheses, as results show them."""
    confirmed, hypotheses = [], []
    for claim in claims:
        shown = public(claim)
        if claim.kind == "hypothesis":
            hypotheses.append(shown)
        else:
            confirmed.append(shown)
    return confirmed, hypotheses


@lru_cache(maxsize=4096)
def _frozen_claim(key: str, kind: ClaimKind, text: str, task: str) -> Claim:
    """One claim is shown in many outcomes and summaries, and again in each run of a batch."""
    claim = Claim(key=key, kind=kind, text=text, task=task)
    # The set of fields that were given is half of a model's memory, and is the same for every claim.
    object.__setattr__(claim, "__pydantic_fields_set__", _CLAIM_FIELDS)
    return claim


def summarize_run(state: State, tasks: Sequence[TaskState]) -> Summary:
    """What the main line holds, after the given top-level tasks."""
    held = standing_claims(state, tasks)
    errors = [task.outcome.error for task in tasks if task.outcome and task.outcome.error]
    work = PendingWork(state, held)
    pending = [item for task in tasks for item in work.of(task)]
    summary = _summarize(state, state.goal, held, pending, None, errors[-1] if errors else None)
    summary.effects = _public_effects(state, _effects_below(state, tasks))
    summary.failed_calls = state.failures.public(member.path for task in tasks for member in task.subtree())
    return with_text(summary, important=_important_keys(state, summary, tasks, None))


def summarize_session(state: State, session: SessionState, tasks: Sequence[TaskState]) -> Summary:
    """What an agent in `session` may rely on, and what is left of its tasks and of those that they come after."""
    viewer = tasks[-1] if tasks else None
    error = viewer.outcome.error if viewer and viewer.outcome else None
    related = _with_predecessors(state, tasks)
    held = _standing(state, session.all_claims())
    # An adapter's refreshes have no `function`. Their results are in its conversation.
    refreshes = [call for call in session.kept if call.is_refresh and call.function and call not in session.carried]
    refreshes = state.observations.valid(refreshes)
    work = PendingWork(state, held, refreshed_sources(state, session, refreshes))
    # A session without a coordinator has made no attempt, and that does not make it an unfinished task.
    pending = [item for task in related for item in work.of(task) if task.attempts or item.text != UNFINISHED]
    goal = state.session_goals.get(session.name.partition("/")[0], state.goal)
    summary = _summarize(state, goal, held, pending, viewer, error)
    effects = _effects_in_session(state, session, tasks) | _effects_below(state, related)
    summary.effects = _public_effects(state, effects)
    summary.failed_calls = state.failures.public(member.path for task in related for member in task.subtree())
    summary.observations = public_observations(state, within_budget(state, session.carried))
    refreshed = public_observations(state, refreshes)
    return with_text(summary, important=_important_keys(state, summary, related, viewer), refreshed=refreshed)


def standing_claims(state: State, tasks: Sequence[TaskState]) -> list[ClaimRecord]:
    """The claims that stand on the main line, after the given top-level tasks."""
    return _standing(state, [claim for task in tasks for claim in state.tasks.valid_claims(task)])


def _summarize(
    state: State,
    goal: str,
    held: Sequence[ClaimRecord],
    pending: Sequence[Pending],
    viewer: TaskState | None,
    error: Error | None,
) -> Summary:
    confirmed, hypotheses = public_by_kind(held)
    summary = Summary(
        goal=goal,
        constraints=list(state.constraints.givers),
        confirmed=confirmed,
        hypotheses=hypotheses,
        discarded=list(state.ledger.all_discarded(viewer)),
        pending=list({item.key: item for item in pending}.values()),
        last_error=error,
    )
    edited = state.ledger.before_edit
    if edited:
        summary.before_edit = {claim.key: edited[claim] for claim in held if claim in edited}
    return summary


def _important_keys(state: State, summary: Summary, tasks: Sequence[TaskState], viewer: TaskState | None) -> set[str]:
    """The keys that a task expects, and those that were refuted or reverted themselves."""
    expected = {key for task in tasks for member in task.subtree() for key in member.spec.expects}
    return expected | {item.key for item in summary.discarded if state.ledger.refutations(item.key, viewer)}


def _effects_below(state: State, tasks: Sequence[TaskState]) -> dict[str, EffectState]:
    effects: dict[str, EffectState] = {}
    for task in tasks if state.effects.by_key else ():
        for member in task.subtree(open_branches=True, lost_branches=True):
            effects |= state.effects.by_task.get(member.path, {})
    return effects


def _effects_in_session(state: State, session: SessionState, tasks: Sequence[TaskState]) -> dict[str, EffectState]:
    """Those of every task that ran in the session, or in one that it was forked from, and of their subtasks."""
    above = [member for task in tasks for member in task.ancestry()]
    names = {session.name}
    for member in above:
        if member.parent and member.spec.branch and member.spec.session in names:
            names.add(member.parent.spec.session)
    effects: dict[str, EffectState] = {}
    for path, called in list(state.effects.by_task.items()):
        for member in state.tasks.by_path[path].ancestry():
            if member.spec.session in names:
                effects |= called
                break
            if member.spec.branch and member.parent in above:
                break  # Branches cannot see each other.
    return effects


def _public_effects(state: State, effects: dict[str, EffectState]) -> list[Effect]:
    return [state.effects.public(effect) for effect in effects.values() if effect.status != "not_done"]


def _with_predecessors(state: State, tasks: Sequence[TaskState]) -> list[TaskState]:
    related, seen = list(tasks), set(tasks)
    for task in related:
        for path in task.spec.after:
            earlier = state.tasks.by_path[path]
            if earlier not in seen:
                seen.add(earlier)
                related.append(earlier)
    return related


def _standing(state: State, claims: Iterable[ClaimRecord]) -> list[ClaimRecord]:
    """Each task's last valid claim under each key. Two tasks may mean different things by a key, so both are kept."""
    retracted = state.ledger.retractions
    return list({(claim.task, claim.key): claim for claim in claims if claim not in retracted}.values())
