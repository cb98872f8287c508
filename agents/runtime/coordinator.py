"""The coordinator: runs tasks in rounds, retries and reopens them, and lets them delegate."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial

import anyio

from relevo.agents.runtime.attempt import Attempt, Tool
from relevo.agents.runtime.scheduler import Schedule
from relevo.agents.runtime.supervisor import run_side_by_side
from relevo.agents.runtime.task import MAX_DEPTH, Task
from relevo.agents.session.handover import claims_before, hand_up
from relevo.agents.session.lifecycle import Lifecycle
from relevo.agents.session.outcomes import abandon, latest_outcome
from relevo.agents.session.sources import Versions, look_at_all
from relevo.agents.state.ledger import explain
from relevo.agents.state.provenance import is_claim
from relevo.agents.state.records import Call, Declared, Reopened, RoundBegan, Started
from relevo.agents.state.state import State
from relevo.agents.state.tasks import Job
from relevo.schemas.errors import InputError
from relevo.schemas.outcome import Outcome

MAX_REOPENINGS = 3


class Coordinator:
    """Runs tasks against a state. Its host supplies the world outside:

    - `versions` gives a source's version now;
    - `intercept` may put another tool in a call's place;
    - `catch_up` writes what has been learned elsewhere, and is called before each decision;
    - `after_round` is awaited with each round's number.
    """

    def __init__(
        self,
        state: State,
        lifecycle: Lifecycle,
        *,
        versions: Versions | None = None,
        intercept: Callable[[Call, Tool], Tool] | None = None,
        catch_up: Callable[[], None] | None = None,
        after_round: Callable[[int], Awaitable[None]] | None = None,
    ) -> None:
        self.state = state
        self.write = state.journal.write
        self.now = state.journal.now
        self.versions = versions
        self.intercept = intercept
        self.jobs: list[Job] = []
        self.running_effects: dict[str, anyio.Event] = {}
        self.current_task: Callable[[], object] = anyio.get_current_task
        self.loop_time: Callable[[], float] = anyio.current_time
        self._lifecycle = lifecycle
        self._catch_up = catch_up
        self._after_round = after_round
        self._attempts: list[Attempt] = []
        self._reopenings: Counter[Job] = Counter()
        self._fatal: BaseException | None = None

    async def run(self, tasks: Sequence[Task], max_rounds: int) -> bool:
        """Runs rounds until no task is open, or `max_rounds` have run. Returns whether it got to the end."""
        if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
            loop = asyncio.get_running_loop()  # Asking it directly is several times faster than asking anyio.
            self.current_task, self.loop_time = partial(asyncio.current_task, loop), loop.time
        abandon(self.state, "crash", "its process died")
        by_job = {self._declare(task, None): task for task in tasks}
        self.jobs = list(by_job)
        has_more_to_do = self.state.progress.has_more_to_do
        schedule = Schedule(self.jobs, lambda job: job.failures < by_job[job].max_attempts and has_more_to_do(job))
        for job in self.jobs:
            self._reopen_if_overtaken(job, [self.state.progress.jobs[path] for path in job.terms.after])
        for _ in range(max_rounds):
            self._review(schedule)
            if not schedule:
                return True
            self.write(RoundBegan(self.state.round + 1))
            self._attempts = [Attempt(self, by_job[job], job) for job in schedule.take()]
            await run_side_by_side(self._attempts)
            if self._fatal:
                raise self._fatal
            while self._attempts:
                job = self._attempts.pop().job
                for follower in schedule.update(job):
                    self._reopen_if_overtaken(follower, [job])
            if self._after_round:
                await self._after_round(self.state.round)
        self._review(schedule)
        return not schedule

    async def delegate(self, parent: Attempt, tasks: Sequence[Task], *, branches: bool = False) -> list[Outcome]:
        """Gives each subtask that has more to do its one attempt under this attempt of its parent."""
        if parent.job.path.count("/") + 1 >= MAX_DEPTH:
            raise InputError(f"tasks nest more than {MAX_DEPTH} deep; does a body delegate to itself?")
        by_job = {self._declare(task, parent, branches): task for task in tasks}
        if busy := next((job for job in by_job if job.running or parent.children.get(job)), None):
            raise InputError(f"the subtask {busy.path} is running already; give each subtask its own id")
        owed = (job for job in by_job if job not in parent.children or job.reopened)
        due = set(filter(self.state.progress.has_more_to_do, owed))
        handed_down = self.state.sessions.valid_claims(parent.started.session)
        schedule = Schedule(list(by_job), due.__contains__)
        parent.children |= dict.fromkeys(by_job, True)
        try:
            while schedule:
                wave = schedule.take()
                await run_side_by_side([Attempt(self, by_job[job], job, parent, handed_down) for job in wave])
                due.difference_update(wave)
                for job in wave:
                    schedule.update(job)
        finally:
            parent.children |= dict.fromkeys(by_job, False)
            hand_up(self.state, parent.started, by_job)
        return [outcome for job in by_job if (outcome := latest_outcome(self.state, job))]

    def begin(self, attempt: Attempt) -> None:
        """Decides on a session for an attempt, hands it what it should know, and records its start."""
        job = attempt.job
        if self._catch_up:
            self._catch_up()
        untried = [] if job.children else [task.id for task in attempt.task.alternatives]
        session, action = self._lifecycle.prepare(job, untried)
        news = claims_before(self.state, job) if job.terms.after else []
        if attempt.handed_down and not (job.terms.branch and job.attempts == 0):
            news += self.state.groups.sift(attempt.handed_down, is_claim)
        self.state.sessions.brief(session, news)
        attempt.started = self.write(Started(job.path, job.attempts + 1, session, action))

    def halt(self, error: BaseException) -> None:
        """Ends the run with `error`, once every running attempt has its outcome."""
        self._fatal = self._fatal or error
        for attempt in self._attempts:
            attempt.abort()

    def _declare(self, task: Task, parent: Attempt | None, branch: bool = False) -> Job:
        jobs, prefix = self.state.progress.jobs, f"{parent.job.path}/" if parent else ""
        path = prefix + task.id
        job = jobs.get(path)
        if parent and branch:
            shares_session = parent.started.action == "resume" and len(parent.task.alternatives) > 1
            session = job.terms.session if job else parent.job.terms.session if shares_session else path
        else:
            session = prefix + (task.session or task.id).removeprefix(prefix)
        after = tuple([prefix + name for name in task.after])
        terms = job and job.terms
        if not terms or (terms.session, tuple(terms.expects), tuple(terms.after)) != (session, task.expects, after):
            self.write(Declared(path, session, task.expects, after, branch))
        return jobs[path]

    def _review(self, schedule: Schedule) -> None:
        """Looks at the world before a round, and reopens the tasks whose claims have gone stale."""
        if self._catch_up:
            self._catch_up()
        if self.versions:
            look_at_all(self.state, self.versions)
        gone_stale = self.state.progress.gone_stale
        for job in list(gone_stale):
            claim = next(job.stale_claims(), None)
            if claim is None or job.is_on_lost_branch:
                del gone_stale[job]
            else:
                self._reopen(job, f"{claim.key} {explain(claim.retractions[0], claim.key)}")
        for job in self.state.progress.take_reopened():
            if job in schedule:
                schedule.update(job)

    def _reopen_if_overtaken(self, job: Job, earlier: Iterable[Job]) -> None:
        """A task that came back short gets another chance when one before it has run since."""
        error = job.outcome.error if job.outcome and not job.reopened else None
        if error and error.kind == "incomplete" and (newer := [one for one in earlier if one.ended_in > job.ended_in]):
            self._reopen(job, f"{newer[0].path} has run again, and may have what it lacked")

    def _reopen(self, job: Job, why: str) -> None:
        if self._reopenings[job] < MAX_REOPENINGS and not self.state.progress.unknown_effects(job):
            self._reopenings[job] += 1
            self.write(Reopened(job.path, why))
