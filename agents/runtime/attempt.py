"""Running attempts so that each ends in exactly one outcome, and none takes its siblings down.

Whatever an agent raises is caught, and becomes its outcome's error. Whatever else is raised, by the policy, by the
store or by Ctrl-C, is nobody's failure: it halts the run, after every running attempt has had its outcome.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Sequence
from contextlib import nullcontext, suppress
from typing import Protocol

import anyio
from pydantic import BaseModel

from relevo.agents.calls import (
    AttemptScope,
    Budget,
    CallLog,
    EventLoop,
    Pipeline,
    SharedCalls,
    SourceWatcher,
    Stage,
    enclosing_call,
)
from relevo.agents.errors import Halted, leaves
from relevo.agents.runtime.admission import Slots
from relevo.agents.runtime.api import Context, Task, current_context
from relevo.agents.runtime.branches import settle
from relevo.agents.runtime.ending import (
    cancellation_of,
    failure_of,
    is_history_refused,
    last_words,
    warn_of_multiplied_retries,
)
from relevo.agents.runtime.host import Host
from relevo.agents.runtime.refresh import Refresh
from relevo.agents.runtime.task_queue import earliest_start
from relevo.agents.session import MAX_ANSWER_CHARS, Lifecycle, conclude, shortened
from relevo.agents.state import Ended, Entry, Started, State, TaskState
from relevo.schemas.errors import InputError
from relevo.schemas.outcome import Error, Outcome


class Supervisor(Protocol):
    """What an attempt needs of its coordinator."""

    state: State
    host: Host
    lifecycle: Lifecycle
    loop: EventLoop
    sources: SourceWatcher | None
    shared: SharedCalls
    slots: Slots | None
    max_tokens: int | None

    @property
    def is_out_of_tokens(self) -> bool: ...

    def start(self, attempt: Attempt) -> Started: ...

    async def delegate(self, parent: Attempt, tasks: Sequence[Task]) -> list[Outcome]: ...

    def halt(self, error: BaseException) -> None: ...


class Attempt:
    """One try at a task. A subtask's attempt has a `parent`, and is handed the claims in `handed_down`."""

    __slots__ = (
        "_delegations",
        "_has_slot",
        "_supervisor",
        "answer",
        "awaits_answer",
        "calls",
        "children",
        "handed_down",
        "known_keys",
        "parent",
        "pipeline",
        "scope",
        "started",
        "task",
        "task_state",
    )

    started: Started
    calls: CallLog
    pipeline: Pipeline
    scope: AttemptScope

    def __init__(
        self,
        supervisor: Supervisor,
        task: Task,
        task_state: TaskState,
        parent: Attempt | None = None,
        handed_down: Sequence[Entry] = (),
    ) -> None:
        self.task = task
        self.task_state = task_state
        self.parent = parent
        self.handed_down = handed_down
        self.scope = AttemptScope(supervisor.loop, task_state.path, task.timeout, parent.scope if parent else None)
        self.children: dict[TaskState, bool] = {}
        """The subtasks that it has delegated to, and whether it is waiting for each."""
        self.answer: str | None = None
        self.awaits_answer = False
        self.known_keys: set[str] = set()
        """The keys that the agent has asked about and found that it knows, so that it may skip their steps."""
        self._supervisor = supervisor
        self._has_slot = False
        self._delegations = 0

    async def run(self, unfinished: dict[Attempt, None]) -> None:
        """Waits for its turn, runs the body, records the outcome, and leaves `unfinished`. It raises nothing."""
        raised = None
        try:
            with self.scope.cancel_scope:
                if not await self._wait_for_turn():
                    return
                self._start()
                try:
                    returned = await self._work()
                    if returned is not None and self.task.body:
                        self._note_answer(returned)
                except BaseException as error:
                    raised = error
                if self.scope.has_effects:
                    await self.scope.finish_effects()
            await self.scope.close()
            if self.task_state.running:
                self._finish(raised)
                if self._supervisor.host.disk:
                    await self._supervisor.host.disk.sync()
        except BaseException as error:
            self._supervisor.halt(error)
            if self.task_state.running:
                self._supervisor.state.transaction.abort(error)  # A store must not end a parent before its subtask.
        finally:
            self._release_slot()
            del unfinished[self]
            if (ctx := current_context.get()) and ctx._attempt is self:
                current_context.set(None)  # Its task lives until the round ends, and would keep the attempt.
            del raised  # Its traceback holds this frame, and through it the whole run.

    async def delegate(self, tasks: Sequence[Task]) -> list[Outcome]:
        self._delegations += 1
        self._release_slot()
        try:
            return await self._supervisor.delegate(self, tasks)
        finally:
            self._delegations -= 1
            if self._supervisor.slots and not self._delegations and self.task.body and not self.scope.is_closing:
                await self._take_slot(self._supervisor.slots)

    async def _wait_for_turn(self) -> bool:
        """Waits out any backoff, and then for a slot. Returns whether the attempt should still be made."""
        supervisor = self._supervisor
        if self.parent is None:  # A subtask waits only as long as its parent does.
            backoff_s = earliest_start(self.task_state) - supervisor.state.now()
            if backoff_s > 0:
                jitter = supervisor.host.jitter
                await anyio.sleep(backoff_s + (jitter(backoff_s) if jitter else 0))
        if supervisor.slots:
            await self._take_slot(supervisor.slots)
        return not self.scope.is_aborted and not (self.parent is None and supervisor.is_out_of_tokens)

    async def _take_slot(self, slots: Slots) -> None:
        priority = self.task_state.path.count("/") + bool(self.task_state.running)
        with nullcontext() if slots.free else self.scope.paused():
            await slots.acquire(priority)
        if self._has_slot or self._delegations:  # It has delegated again, from another of its tasks, meanwhile.
            slots.release()
        else:
            self._has_slot = True

    def _release_slot(self) -> None:
        if self._has_slot and self._supervisor.slots:
            self._has_slot = False
            self._supervisor.slots.release()

    def _start(self) -> None:
        supervisor = self._supervisor
        state, host = supervisor.state, supervisor.host
        self.started = started = supervisor.start(self)
        stages: list[Stage] = [Budget(state, supervisor.max_tokens)] if supervisor.max_tokens else []
        for make_stage in host.stages:
            if stage := make_stage(state, started):
                stages.append(stage)
        if self.parent is None:
            enclosing_call.set(None)  # The whole run may be inside a tool of another run.
        self.calls = CallLog(state, started, self.scope, stages, supervisor.sources)
        self.pipeline = Pipeline(self.calls, supervisor.shared, self.known_keys, host.disk)
        self.scope.start()

    def _work(self) -> Awaitable[object]:
        if self.task.body is None:
            return self.delegate(self._branches_to_run())
        ctx = Context(self._supervisor.lifecycle, self)
        current_context.set(ctx)
        if self._supervisor.host.may_use_threads:  # A scripted agent makes no requests.
            self.pipeline.watch_requests()
        return self._refresh_and_run_body(ctx) if ctx._session.replaces else self._run_body(ctx)

    async def _refresh_and_run_body(self, ctx: Context) -> object:
        await Refresh(ctx).run_functions()
        return await self._run_body(ctx)

    def _run_body(self, ctx: Context) -> Awaitable[object]:
        assert self.task.body
        work = self.task.body(ctx)
        if not inspect.isawaitable(work):
            self._supervisor.halt(InputError(f"the body of {self.task_state.path} is not async; use `async def`"))
            raise Halted
        return work

    def _note_answer(self, returned: object) -> None:
        if isinstance(returned, str) or (isinstance(returned, dict | list | BaseModel) and not self.answer):
            self.answer = shortened(returned, MAX_ANSWER_CHARS)

    def _branches_to_run(self) -> Sequence[Task]:
        winner = self.task_state.winner
        won = [task for task in self.task.alternatives if winner and winner.path == f"{self.task_state.path}/{task.id}"]
        return won or self.task.alternatives

    def _finish(self, raised: BaseException | None) -> None:
        state, scope = self._supervisor.state, self.scope
        for leaf in leaves(raised) if raised else ():
            if isinstance(leaf, KeyboardInterrupt):
                self._supervisor.halt(leaf)
        self.pipeline.close()
        with state.transaction:
            outcome = self._outcome(raised)
            if self.answer:
                outcome.answer = self.answer
            is_stopped = scope.is_aborted and self.parent is None
            error = outcome.error
            state.write(self._ending(outcome, error, is_stopped) if error else Ended(outcome, is_stopped))
        if self.parent and scope.is_aborted:
            self.parent.calls.cancelled += self.calls.cancelled
        self.calls.failed.clear()

    def _ending(self, outcome: Outcome, error: Error, is_stopped: bool) -> Ended:
        """For an attempt that has failed. One that the run has stopped does not count against `max_attempts`."""
        state, calls = self._supervisor.state, self.calls
        outcome.answer = self.answer or last_words(calls, error)
        if error.retryable and not self.task_state.failures:
            warn_of_multiplied_retries(state, outcome.task, calls.replies.failed[1], self.task.max_attempts)
        if calls.replies.unfinished and calls.replies.unfinished.call:
            calls.hidden.forget(calls.replies.unfinished.call)  # The next attempt may rightly go another way.
        is_refused = is_history_refused(state, self.started, error)
        if is_refused:
            error.retryable = not error.unknown_effects
        is_stopped |= error.kind == "cancelled" and self._supervisor.is_out_of_tokens
        return Ended(outcome, is_stopped, is_refused, self.awaits_answer)

    def _outcome(self, raised: BaseException | None) -> Outcome:
        supervisor, task, children = self._supervisor, self.task, list(self.children)
        failure = failure_of(self.calls, raised)
        if task.alternatives and not self.scope.is_aborted and settle(supervisor.lifecycle, self.started, children):
            failure = None
        needs_every_child = task._needs_every_subtask or not task.expects or bool(task.alternatives)
        outcome = conclude(supervisor.state, self.task_state, failure, children, needs_every_child=needs_every_child)
        if outcome.error and failure is None and self.scope.cancel_scope.cancel_called:
            # It swallowed its cancellation, and returned with its work unfinished.
            return conclude(supervisor.state, self.task_state, cancellation_of(self.calls), children)
        return outcome


async def run_side_by_side(attempts: dict[Attempt, None]) -> None:
    """Returns, or lets a cancellation through, only when every attempt has ended. Each is cancelled by its own scope.

    Under asyncio the attempts are bare tasks, which no scope above them reaches. A task group costs four times as much.
    """
    if anyio.get_cancelled_exc_class() is not asyncio.CancelledError:
        return await _run_in_a_nursery(attempts)
    loop = asyncio.get_running_loop()
    tasks = [loop.create_task(attempt.run(attempts), name=attempt.task_state.path) for attempt in list(attempts)]
    try:
        await asyncio.wait(tasks)
    except asyncio.CancelledError:
        for attempt in attempts:
            attempt.scope.abort()
        while not all(task.done() for task in tasks):
            with anyio.CancelScope(shield=True), suppress(asyncio.CancelledError):
                await asyncio.wait(tasks)
        raise


async def _run_in_a_nursery(attempts: dict[Attempt, None]) -> None:
    all_ended = anyio.Event()

    async def run_all() -> None:
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as group:
                for attempt in attempts:
                    group.start_soon(attempt.run, attempts, name=attempt.task_state.path)
        all_ended.set()

    interruption = None
    async with anyio.create_task_group() as group:
        group.start_soon(run_all, name="round")
        try:
            await all_ended.wait()
        except BaseException as error:
            interruption = error
            for attempt in attempts:
                attempt.scope.abort()
    if interruption:
        raise interruption
