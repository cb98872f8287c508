"""Trying a task's alternatives, and choosing among them."""

from typing import NamedTuple

from relevo.agents.runtime.attempt import Attempt
from relevo.agents.session.handover import hand_up
from relevo.agents.state.ledger import discarding
from relevo.agents.state.records import Settled
from relevo.agents.state.tasks import Job


class _Rank(NamedTuple):
    delivers: bool
    """It holds all that its parent expects."""
    stands: bool
    """Its score was not earned solely on claims that others have since discarded."""
    score: float


async def run_branches(attempt: Attempt) -> None:
    """Runs each alternative in a fork or, if the policy said to resume, one after another in the task's session."""
    job = attempt.job
    tasks = [task for task in attempt.task.alternatives if not job.winner or job.winner.path == f"{job.path}/{task.id}"]
    await attempt.coordinator.delegate(attempt, tasks, branches=True)


def settle(attempt: Attempt) -> bool:
    """Lets the best complete branch join its parent's line. Returns whether the task has a complete winner."""
    job, coordinator = attempt.job, attempt.coordinator
    if job.winner:
        return job.winner.is_complete
    ranks = {child: _rank(attempt, child) for child in attempt.children if child.is_complete}
    if not ranks:
        return False
    winner = max(ranks, key=ranks.__getitem__)
    losers = {child.path: _why_it_lost(child, winner, ranks) for child in attempt.children if child is not winner}
    coordinator.write(Settled(job.path, job.line, winner.path, losers))
    hand_up(coordinator.state, attempt.started, [winner])
    return True


def _rank(parent: Attempt, branch: Job) -> _Rank:
    sessions, family = parent.coordinator.state.sessions, branch.family()
    found = [sessions.find(sessions.by_name[branch.terms.session], key) for key in parent.task.expects]
    flags = [discarding(claim) for member in family for claim in member.claims.values()]
    paths = {member.path for member in family}
    return _Rank(
        delivers=all(claim and not discarding(claim) for claim in found),
        stands=not flags or any(flag is None or flag.by in paths for flag in flags),
        score=branch.score,
    )


def _why_it_lost(loser: Job, winner: Job, ranks: dict[Job, _Rank]) -> str:
    rank, best = ranks.get(loser), ranks[winner]
    if rank is None:
        error = loser.outcome and loser.outcome.error
        return f"did not finish{f' ({error.kind})' if error else ''}, and {winner.path} did"
    if rank.delivers != best.delivers:
        return f"lost to {winner.path}, as it lacks a key that the task expects"
    if rank.stands != best.stands:
        return f"lost to {winner.path}, as all of its claims were discarded"
    if rank == best:
        return f"tied with {winner.path}, which was declared first"
    return f"lost to {winner.path}, with a score of {loser.score:g} against {winner.score:g}"
