"""What a task is handed by its subtasks, and by the tasks that it comes after."""

from collections.abc import Iterable

from relevo.agents.state.provenance import is_claim
from relevo.agents.state.records import Entry, Started
from relevo.agents.state.state import State
from relevo.agents.state.tasks import Job


def hand_up(state: State, parent: Started, children: Iterable[Job]) -> None:
    """Tells a parent's attempt what its subtasks have found. A branch keeps its findings until it has won."""
    winner = state.progress.jobs[parent.task].winner
    joined = [child for child in children if not child.terms.branch or child is winner]
    state.sessions.brief(parent.session, [claim for child in joined for claim in child.valid_claims()])


def claims_before(state: State, job: Job) -> list[Entry]:
    """The valid claims of all the tasks before `job`, at any distance, packed in groups."""
    jobs = state.progress.jobs
    direct = [jobs[path] for path in job.terms.after]
    stack = direct[:]
    while stack:
        top = stack[-1]
        earlier = [jobs[path] for path in top.terms.after]
        if top.handover is not None:
            stack.pop()
        elif missing := [other for other in earlier if other.handover is None]:
            stack += missing
        else:
            top.handover = state.groups.of([*_handovers(state, earlier), *top.valid_claims()])
            for other in earlier:
                other.handed_to.append(top)
    return _handovers(state, direct)


def _handovers(state: State, jobs: list[Job]) -> list[Entry]:
    groups: list[Entry] = [job.handover for job in jobs if job.handover and job.handover.because]
    return state.groups.sift(groups, is_claim) if any(group.retractions for group in groups) else groups
