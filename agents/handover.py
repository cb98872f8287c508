"""What a task is handed by the tasks that it comes after, at any distance."""

from relevo.agents.groups import is_claim
from relevo.agents.progress import Job
from relevo.agents.records import Entry
from relevo.agents.state import State


def claims_before(state: State, job: Job) -> list[Entry]:
    """The valid claims of all the tasks before `job`, packed in groups."""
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
