"""The coordinator: runs tasks in rounds, retries and reopens them, and lets them delegate.

A round is a barrier. It starts every top-level task that is ready, and ends when each of those has its outcome. Before
the next, the coordinator takes in what has changed outside, and reopens the tasks whose claims have gone stale.

Subtasks have no rounds of their own: each gets one attempt for each attempt of its parent.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from relevo.agents.calls import EventLoop, SharedCalls, SourceWatcher
from relevo.agents.runtime.admission import Slots
from relevo.agents.runtime.api import Task
from relevo.agents.runtime.attempt import Attempt, run_side_by_side
from relevo.agents.runtime.briefs import Questions, check_prompt, prompt_of
from relevo.agents.runtime.host import Host
from relevo.agents.runtime.launcher import Launcher
from relevo.agents.runtime.task_queue import TaskQueue
from relevo.agents.session import Lifecycle, hand_down, hand_up, latest_outcomes, stale_answers
from relevo.agents.state import Declared, Reopened, RoundBegan, RunBegan, Started, State, TaskState, Warned, explain
from relevo.schemas.errors import InputError
from relevo.schemas.outcome import Outcome
from relevo.schemas.settings import Settings

MAX_DEPTH = 50
MAX_REOPENINGS = 3


class Coordinator:
    """Runs tasks against a state: `begin`, and then `run_round` for as long as `prepare_round` says so.

    `apply_requests` writes what people have asked for from outside the run.
    """

    loop: EventLoop
    sources: SourceWatcher | None = None

    def __init__(self, state: State, host: Host, settings: Settings, apply_requests: Callable[[], None]) -> None:
        self.state = state
        self.host = host
        self.lifecycle = Lifecycle(state)
        self.tasks: dict[TaskState, Task] = {}
        self.shared = SharedCalls()
        self.stopped: Literal["max_rounds", "max_tokens"] | None = None
        """Why the run ended with work still open."""
        self.slots = Slots(settings.max_concurrency) if settings.max_concurrency else None
        self.max_tokens = settings.max_tokens
        self._rounds_left = settings.max_rounds
        self._apply_requests = apply_requests
        self._launcher = Launcher(self.lifecycle, host)
        self._questions = Questions()
        self._attempts: dict[Attempt, None] = {}
        """Those of this round that have not ended."""
        self._reopenings: Counter[TaskState] = Counter()
        self._reopenings_read = 0
        self._warnings: set[str] = set()
        self._fatal: BaseException | None = None

    @property
    def is_out_of_tokens(self) -> bool:
        return self.max_tokens is not None and self.state.sessions.tokens_used >= self.max_tokens

    def begin(self, tasks: Sequence[Task]) -> None:
        """Declares the top-level tasks."""
        self.loop = EventLoop.running()
        if self.host.versions:
            self.sources = SourceWatcher(self.state, self.host.versions, self.halt, self.host.on_version)
        self.shared.left_out = {task: () for task in self.state.tasks.by_path.values() if not task.parent}
        self.tasks = by_state = {self._declare(task, None): task for task in tasks}
        needs_attempt, by_path = self.state.tasks.needs_attempt, self.state.tasks.by_path

        def is_open(task: TaskState) -> bool:
            return task.failures < by_state[task].max_attempts and needs_attempt(task)

        self._queue = TaskQueue(list(by_state), is_open)
        for task in by_state:
            if task.outcome and _is_from_a_session(self.state, task):
                self._reopen(task, "its last outcome came from a Session of that name, and not from its body")
            elif task.outcome:
                self._reopen_if_overtaken(task, [by_path[path] for path in task.spec.after])

    async def prepare_round(self) -> bool:
        """Looks at the world, and reopens the tasks whose claims have gone stale. Returns whether to run a round."""
        state = self.state
        self._apply_requests()
        is_last_look = not (self._queue.has_open_tasks and self._rounds_left) or self.is_out_of_tokens
        if self.sources and (is_last_look or not self.sources.has_just_looked):
            for call in await self.sources.look_at_all():
                self._reopen(state.tasks.by_path[call.task], f"its edit of {call.source} was undone")
        for task in state.tasks.gone_stale():
            claim = state.tasks.stale_claims(task)[0]
            self._reopen(task, f"{claim.key} {explain(state.ledger.retractions[claim][0], claim.key)}")
        for task, flag in stale_answers(state):
            self._reopen(task, f"its answer {explain(flag, '')}")
        for task in state.tasks.reopening_log[self._reopenings_read :]:
            if task in self._queue:
                self._queue.update(task)
        self._reopenings_read = len(state.tasks.reopening_log)
        if self._queue.has_open_tasks and self.is_out_of_tokens:
            self.stopped = "max_tokens"
        elif self._queue.has_open_tasks and not self._rounds_left:
            self.stopped = "max_rounds"
        return self._queue.has_open_tasks and not self.stopped

    async def run_round(self) -> None:
        self._rounds_left -= 1
        self.state.write(RoundBegan(self.state.round + 1))
        ready = self._queue.take()
        self._attempts = {Attempt(self, self.tasks[task], task): None for task in ready}
        await run_side_by_side(self._attempts)
        if self._fatal:
            raise self._fatal
        for task in reversed(ready):
            for dependent in self._queue.update(task):
                self._reopen_if_overtaken(dependent, [task])

    def start(self, attempt: Attempt) -> Started:
        self._apply_requests()
        for child in attempt.task_state.children:
            self.shared.left_out[child] = attempt.known_keys
        branches = self._untried_branches(attempt) if attempt.task.alternatives else ()
        return self._launcher.start(attempt.task_state, branches, attempt.handed_down)

    async def delegate(self, parent: Attempt, tasks: Sequence[Task]) -> list[Outcome]:
        """Gives each subtask that needs one its attempt under this attempt of its parent."""
        if parent.task_state.path.count("/") + 1 >= MAX_DEPTH:
            raise InputError(f"tasks nest more than {MAX_DEPTH} deep; does a body delegate to itself?")
        children = {self._declare(task, parent): task for task in tasks}
        for child in children:
            if child.running or parent.children.get(child):
                raise InputError(f"the subtask {child.path} is running already; give each subtask its own id")
        untried = [child for child in children if child not in parent.children or child.reopened]
        due = set(filter(self.state.tasks.needs_attempt, untried))
        for child, task in children.items():
            if child in due:
                self._questions.note(child, task, parent.started)
                continue
            self._questions.check(child, task, parent.started)
            if child in parent.children and not child.is_complete:
                self._warn(child, "gets one attempt for each of its parent's, so it gave its earlier outcome")
        handed_down = hand_down(self.lifecycle, parent.started, children)
        queue = TaskQueue(list(children), due.__contains__)
        parent.children |= dict.fromkeys(children, True)
        try:
            while queue.has_open_tasks:
                ready = queue.take()
                await run_side_by_side({Attempt(self, children[c], c, parent, handed_down(c)): None for c in ready})
                due.difference_update(ready)
                for child in ready:
                    queue.update(child)
        finally:
            parent.children |= dict.fromkeys(children, False)
            hand_up(self.lifecycle, parent.started, children)
        return latest_outcomes(self.state, children)

    def halt(self, error: BaseException) -> None:
        """Ends the run with `error`, once every running attempt has its outcome."""
        self._fatal = self._fatal or error
        for attempt in self._attempts:
            attempt.scope.abort()

    def _declare(self, task: Task, parent: Attempt | None) -> TaskState:
        prefix = f"{parent.task_state.path}/" if parent else ""
        path = prefix + task.id
        known = self.state.tasks.by_path.get(path)
        is_branch = parent is not None and bool(parent.task.alternatives)
        if not parent or not is_branch:
            session = prefix + (task.session or task.id).removeprefix(prefix)
        elif known:
            session = known.spec.session
        elif parent.started.action == "resume" and len(parent.task.alternatives) > 1:
            session = parent.task_state.spec.session  # The policy would not fork, so the branches take turns.
        else:
            session = path
        after = tuple([prefix + name for name in task.after])
        prompt = prompt_of(task)
        if known:
            self.shared.left_out.pop(known, None)
            check_prompt(known, prompt)
        old = known and (known.spec.session, tuple(known.spec.expects), tuple(known.spec.after), known.spec.prompt)
        if old != (session, task.expects, after, prompt):
            self.state.write(Declared(path, session, task.expects, after, is_branch, prompt))
        if known and known.winner and task.alternatives:
            self._check_alternatives(known, known.winner, task)
        return self.state.tasks.by_path[path]

    def _untried_branches(self, attempt: Attempt) -> list[str]:
        names = [task.id for task in attempt.task.alternatives]
        return [] if any(f"{attempt.task_state.path}/{name}" in self.state.tasks.by_path for name in names) else names

    def _check_alternatives(self, known: TaskState, winner: TaskState, task: Task) -> None:
        """A stored task may come back with other alternatives than it had."""
        paths = [f"{known.path}/{branch.id}" for branch in task.alternatives]
        new = [path for path in paths if path not in self.state.tasks.by_path]
        if winner.path not in paths:
            if not known.reopened and known.is_complete:
                self._reopen(known, f"{winner.path}, which won, is no longer among its alternatives")
        elif new:
            raise InputError(f"{known.path} has settled on {winner.path}; to try {new[0]}, give the task a new id")

    def _reopen_if_overtaken(self, task: TaskState, earlier: Iterable[TaskState]) -> None:
        """A task that ended as incomplete gets another chance when one before it has run since."""
        error = task.outcome and task.outcome.error
        if task.reopened or not error or error.kind != "incomplete":
            return
        newer = [other for other in earlier if other.ended_in > task.ended_in]
        if newer:
            self._reopen(task, f"{newer[0].path} has run again, and may have what it lacked")

    def _reopen(self, task: TaskState, why: str) -> None:
        if self.state.tasks.unknown_effects(task):
            return
        if self._reopenings[task] < MAX_REOPENINGS:
            self._reopenings[task] += 1
            self.state.write(Reopened(task.path, why))
        else:
            fix = "if a source keeps changing, read a copy of it, or leave it out of `because`"
            self._warn(task, f"has reopened {MAX_REOPENINGS} times, so it does not run again, though {why}; {fix}")

    def _warn(self, task: TaskState, what: str) -> None:
        message = f"{task.path} {what}"
        if message not in self._warnings:
            self._warnings.add(message)
            self.state.write(Warned(message, task=task.path))


def _is_from_a_session(state: State, task: TaskState) -> bool:
    """Whether a `Session` wrote the task's outcome. Of the writers of a real store, only those have a name."""
    began = next(began for began in reversed(state.journal.of(RunBegan)) if began.id < task.ended_in)
    return began.seed is None and bool(began.name)
