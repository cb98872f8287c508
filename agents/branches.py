"""Trying a task's alternatives, and choosing among them."""

from relevo.agents.attempt import Attempt
from relevo.agents.handover import hand_up
from relevo.agents.progress import Job
from relevo.agents.records import Settled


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
    winner = max((child for child in attempt.children if child.is_complete), key=lambda c: c.score, default=None)
    if winner is None:
        return False
    losers = {child.path: _why_it_lost(child, winner) for child in attempt.children if child is not winner}
    coordinator.write(Settled(job.path, job.line, winner.path, losers))
    hand_up(coordinator.state, attempt.started, [winner])
    return True


def _why_it_lost(loser: Job, winner: Job) -> str:
    if loser.is_complete:
        return f"lost to {winner.path}, with a score of {loser.score:g} against {winner.score:g}"
    error = loser.outcome and loser.outcome.error
    return f"did not finish{f' ({error.kind})' if error else ''}, and {winner.path} did"
