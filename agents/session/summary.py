"""The summary: derived from the ledger, so it can neither fail nor invent.

A summary lists all that came before its task. If each task of a chain gathered that anew, the chain's time would grow
with the square of its length. So a task takes over what the one before it has gathered, and adds only what is new.
"""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from relevo.agents.session.claims import StandingClaims, latest_of_each_task
from relevo.agents.session.observations import failed_calls, public_observations, refreshed_sources, within_budget
from relevo.agents.session.pending import UNFINISHED, PendingWork
from relevo.agents.session.summary_text import with_text
from relevo.agents.state import Call, ClaimRecord, EffectState, Entry, Flag, Group, SessionState, State, TaskState
from relevo.schemas.summary import Discarded, Pending, Summary

_MAX_REMEMBERED = 64


def summarize_run(state: State, tasks: Sequence[TaskState]) -> Summary:
    """What the main line holds, after the given top-level tasks."""
    claims, discarded = StandingClaims(), list(state.ledger.all_discarded(None))
    claims.add(_valid_claims(state, tasks), _important_keys(state, tasks, discarded, None))
    work = PendingWork(state, claims.keys)
    pending = [item for task in tasks for item in work.of(task)]
    summary = _summarize(state, claims, discarded, pending, tasks, _effects_below(state, tasks))
    errors = [task.outcome.error for task in tasks if task.outcome and task.outcome.error]
    summary.goal, summary.last_error = state.goal, errors[-1] if errors else None
    return with_text(summary, claims)


def standing_claims(state: State, tasks: Sequence[TaskState]) -> list[ClaimRecord]:
    """The claims that stand on the main line, after the given top-level tasks."""
    return list(latest_of_each_task(_valid_claims(state, tasks)).values())


class Summarizer:
    """Summarises the sessions of a run. It holds a cache only."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._recent: dict[str, _Gathered] = {}
        """By the path of the task that it was last used for."""

    def summarize(self, session: SessionState, tasks: Sequence[TaskState]) -> Summary:
        """What an agent in `session` may rely on, and what is left of its tasks and of those that they come after."""
        state, viewer = self._state, tasks[-1] if tasks else None
        with state.transaction.lock:
            discarded = list(state.ledger.all_discarded(viewer))
            gathered = self._gather(session, tasks, discarded)
            related = [*tasks, *sorted(gathered.noteworthy, key=attrgetter("index"), reverse=True)]
            # An adapter's refreshes have no `function`. Their results are in its conversation.
            refreshes = [call for call in session.kept if call.is_refresh and call.function]
            refreshes = state.observations.valid(call for call in refreshes if call not in session.carried)
            work = PendingWork(state, gathered.claims.keys, refreshed_sources(state, session, refreshes))
            # A session without a coordinator has made no attempt, and that does not make it an unfinished task.
            pending = [item for task in related for item in work.of(task) if task.attempts or item.text != UNFINISHED]
            effects = _effects_in_session(state, session, tasks) | _effects_below(state, related)
            summary = _summarize(state, gathered.claims, discarded, pending, related, effects)
            summary.goal = state.session_goals.get(session.name.partition("/")[0], state.goal)
            summary.last_error = viewer.outcome.error if viewer and viewer.outcome else None
            summary.observations = public_observations(state, within_budget(state, session.carried))
            return with_text(summary, gathered.claims, public_observations(state, refreshes))

    def _gather(self, session: SessionState, tasks: Sequence[TaskState], discarded: list[Discarded]) -> "_Gathered":
        paths = [tasks[0].path, *tasks[0].spec.after] if len(tasks) == 1 else []
        gathered = next((self._recent.pop(path) for path in paths if path in self._recent), None)
        if not (gathered and gathered.extend(session, tasks, discarded)):
            gathered = _Gathered(self._state)
            gathered.extend(session, tasks, discarded)
        if paths:
            self._recent[paths[0]] = gathered
        if len(self._recent) > _MAX_REMEMBERED:
            del self._recent[next(iter(self._recent))]
        return gathered


class _Gathered:
    """The claims in a session, and what there is to say of the tasks that came before its own."""

    def __init__(self, state: State) -> None:
        self.claims = StandingClaims()
        self.noteworthy: list[TaskState] = []
        """The earlier tasks that have work pending, effects or failed calls."""
        self._state = state
        self._revision = self._revision_now()
        self._earlier: set[TaskState] = set()
        self._session: SessionState | None = None
        self._length = 0
        """How many of that session's entries have been read."""
        self._entries: set[Entry] = set()
        self._newest = -1

    def extend(self, session: SessionState, tasks: Sequence[TaskState], discarded: list[Discarded]) -> bool:
        """Takes in what is new. Returns False, and is of no more use, if what it has gathered does not all hold."""
        state = self._state
        claims = self._new_claims(session) if self._revision == self._revision_now() else None
        if claims is None or (claims and claims[0].id < self._newest):
            return False
        self._newest = claims[-1].id if claims else self._newest
        related = list(tasks)
        for task in related:
            earlier = [state.tasks.by_path[path] for path in task.spec.after]
            related += [each for each in earlier if each not in self._earlier and each not in tasks]
            self._earlier.update(earlier)
        if not self.claims.add(claims, _important_keys(state, related, discarded, tasks[-1] if tasks else None)):
            return False
        work = PendingWork(state, self.claims.keys)
        for task in related[len(tasks) :]:
            if any(work.of(task)) or failed_calls(task.subtree()) or _effects_below(state, [task]):
                self.noteworthy.append(task)
        return True

    def _revision_now(self) -> tuple[int, ...]:
        """It changes with anything that can alter an earlier claim or a finished task."""
        return len(self._state.journal.of(Flag)), len(self._state.ledger.retraction_log), self._state.tasks.revision

    def _new_claims(self, session: SessionState) -> list[ClaimRecord] | None:
        """The valid ones, oldest first. None if this is another session, and it lacks something of the last one's."""
        queue, to_meet = session.entries[self._length :], set()
        if self._session and self._session is not session:
            queue = session.entries[:]
            to_meet = {entry for entry in self._session.entries[: self._length] if not isinstance(entry, Call)}
        self._session, self._length = session, len(session.entries)
        claims = []
        for entry in queue:
            if entry in self._entries:
                to_meet.discard(entry)
                continue
            self._entries.add(entry)
            if isinstance(entry, Group):
                queue += entry.because
            elif isinstance(entry, ClaimRecord) and entry not in self._state.ledger.retractions:
                claims.append(entry)
        return None if to_meet else sorted(claims, key=attrgetter("id"))


def _summarize(
    state: State,
    claims: StandingClaims,
    discarded: list[Discarded],
    pending: Iterable[Pending],
    tasks: Sequence[TaskState],
    effects: dict[str, EffectState],
) -> Summary:
    summary = Summary(
        constraints=list(state.constraints),
        discarded=discarded,
        pending=list({item.key: item for item in pending}.values()),
        effects=[state.effects.public(effect) for effect in effects.values() if effect.status != "not_done"],
        failed_calls=failed_calls(member for task in tasks for member in task.subtree()),
    )
    summary.confirmed, summary.hypotheses = claims.confirmed[:], claims.hypotheses[:]  # Validating these takes longer.
    if edited := state.ledger.before_edit:
        summary.before_edit = {claim.key: edited[claim] for claim in claims.records.values() if claim in edited}
    return summary


def _valid_claims(state: State, tasks: Sequence[TaskState]) -> list[ClaimRecord]:
    return [claim for task in tasks for claim in state.tasks.valid_claims(task)]


def _important_keys(
    state: State, tasks: Sequence[TaskState], discarded: list[Discarded], viewer: TaskState | None
) -> list[str]:
    """The keys that a task expects, and those that were refuted or reverted themselves."""
    expected = [key for task in tasks for member in task.subtree() for key in member.spec.expects]
    return expected + [item.key for item in discarded if state.ledger.refutations(item.key, viewer)]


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
