"""Choosing among a task's alternatives."""

from collections.abc import Collection
from typing import NamedTuple

from relevo.agents.session import Lifecycle, hand_up
from relevo.agents.state import Settled, Started, State, TaskState


class _Rank(NamedTuple):
    """What a complete branch is judged by, the weightiest first."""

    delivers: bool
    """It holds all that its parent expects."""
    stands: bool
    """Its score was not earned solely on claims that others have since discarded."""
    score: float


def settle(lifecycle: Lifecycle, started: Started, branches: Collection[TaskState]) -> bool:
    """Lets the best complete branch join its parent. Returns whether the task has a complete winner."""
    state = lifecycle.state
    task = state.tasks.by_path[started.task]
    if task.winner and task.winner in branches:
        return task.winner.is_complete
    ranks = {branch: _rank(state, task, branch) for branch in branches if branch.is_complete}
    if not ranks:
        return False
    winner = max(ranks, key=ranks.__getitem__)
    losers = {branch.path: _why_it_lost(branch, winner, ranks) for branch in branches if branch is not winner}
    for old in task.children:
        if old.spec.branch and old not in branches and not old.lost:
            losers[old.path] = "no longer among the task's alternatives"
    state.write(Settled(task.path, task.branch_path, winner.path, losers))
    hand_up(lifecycle, started, [winner])
    return True


def _rank(state: State, parent: TaskState, branch: TaskState) -> _Rank:
    session, subtree = state.sessions.by_name[branch.spec.session], branch.subtree()
    expected = [state.sessions.find(session, key) for key in parent.spec.expects]
    flags = [state.ledger.discarded_by(claim) for member in subtree for claim in member.claims.values()]
    paths = {member.path for member in subtree}
    return _Rank(
        delivers=all(claim and not state.ledger.discarded_by(claim) for claim in expected),
        stands=not flags or any(flag is None or flag.by in paths for flag in flags),
        score=branch.score,
    )


def _why_it_lost(loser: TaskState, winner: TaskState, ranks: dict[TaskState, _Rank]) -> str:
    rank, best = ranks.get(loser), ranks[winner]
    if rank is None:
        error = loser.outcome and loser.outcome.error
        kind = f" ({error.kind})" if error else ""
        return f"did not finish{kind}, and {winner.path} did"
    if rank.delivers != best.delivers:
        return f"lost to {winner.path}, as it lacks a key that the task expects"
    if rank.stands != best.stands:
        return f"lost to {winner.path}, as all of its claims were discarded"
    if rank == best:
        return f"tied with {winner.path}, which was declared first"
    return f"lost to {winner.path}, with a score of {loser.score:g} against {winner.score:g}"
