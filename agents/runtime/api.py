"""What an agent is written against: the `Task` that describes it, and the `Context` that it is given."""

from __future__ import annotations

import inspect
import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextvars import ContextVar
from datetime import timedelta
from functools import partial
from typing import Any, Protocol, TypeVar

import anyio.lowlevel

from relevo.agents.calls import AttemptScope, CallLog, PendingCall, Pipeline, given_arguments
from relevo.agents.runtime.task_queue import check_order
from relevo.agents.session import Lifecycle, SessionHandle, names, source_name
from relevo.agents.state import ClaimRecord, Scored, Started, TaskState
from relevo.schemas.decision import Action
from relevo.schemas.duration import parse_duration
from relevo.schemas.errors import InputError
from relevo.schemas.outcome import Error, Outcome
from relevo.schemas.settings import DEFAULT_MAX_ATTEMPTS, DEFAULT_TIMEOUT_S, check_task_id
from relevo.schemas.summary import Summary
from relevo.schemas.text import encodable

T = TypeVar("T")

_UNINTERRUPTED_CALLS = 100
_CALLS_PER_CHECKPOINT = 4


class Task:
    """Work for one subagent: an async `body` that takes a `Context`, or competing `alternatives`.

    `timeout` limits each attempt, and None lifts it. `expects` names the keys that must be held for the task to be
    complete. `after` names the tasks beside it that must end first, and whose claims it is handed. `session` names the
    session to go on in, if not its own.
    """

    __slots__ = ("after", "alternatives", "body", "expects", "id", "max_attempts", "session", "timeout")

    _needs_every_subtask = False
    """Whether an unfinished subtask keeps the task from being complete, even when it has all that it expects."""

    def __init__(
        self,
        id: str,
        body: Callable[[Context], Awaitable[object]] | None = None,
        *,
        timeout: float | str | timedelta | None = DEFAULT_TIMEOUT_S,
        expects: Iterable[str] = (),
        after: Iterable[str] = (),
        session: str | None = None,
        max_attempts: int = DEFAULT_MAX_ATTEMPTS,
        alternatives: Iterable[Task] = (),
    ) -> None:
        self.id = check_task_id(id)
        self.body = body
        self.session = session and encodable(session)
        self.max_attempts = max_attempts
        try:
            self.expects = names(expects)
            self.after = names(after)
            self.timeout = math.inf if timeout in (None, math.inf) else parse_duration(timeout)
            self.alternatives = check_tasks(alternatives) if alternatives else ()
            self._check()
        except InputError as error:
            raise InputError(f"task {id!r}: {error}") from None

    def _check(self) -> None:
        if (self.body is None) == (not self.alternatives):
            raise InputError("give it either a body or alternatives")
        if self.body is not None and not callable(self.body):
            raise InputError("its body is not callable; pass the async function itself, without calling it")
        if not isinstance(self.max_attempts, int) or self.max_attempts < 1 or self.timeout == 0:
            raise InputError("it could never run; max_attempts must be 1 or more, and timeout above 0")
        if any(branch.after or branch.session for branch in self.alternatives):
            raise InputError("alternatives cannot see each other; move their after and session to this task")

    def __repr__(self) -> str:
        return f"Task({self.id!r})"


def check_tasks(given: object) -> tuple[Task, ...]:
    """`given` as tasks that can run side by side."""
    if inspect.iscoroutine(given):
        given.close()
        raise InputError("expected a list of tasks, but found a coroutine; make the tasks in a plain function")
    tasks = tuple(given) if isinstance(given, Iterable) else (given,)
    for task in tasks:
        if not isinstance(task, Task):
            raise InputError(f"expected a list of tasks, but found a {type(task).__name__}; use relevo.Task(id, body)")
    check_order(tasks)
    return tasks


class RunningAttempt(Protocol):
    """What a context needs of its attempt."""

    task: Task
    task_state: TaskState
    started: Started
    scope: AttemptScope
    calls: CallLog
    pipeline: Pipeline
    answer: str | None
    awaits_answer: bool
    known_keys: set[str]

    async def delegate(self, tasks: Sequence[Task]) -> list[Outcome]: ...


class Context(SessionHandle):
    """A subagent's side of one attempt. What it records is in the ledger at once, and survives any failure after."""

    __slots__ = ("_attempt", "_calls", "_scope", "_started")

    def __init__(self, lifecycle: Lifecycle, attempt: RunningAttempt) -> None:
        super().__init__(lifecycle, attempt.task_state, lifecycle.state.sessions.by_record[attempt.started.session])
        self._attempt = attempt
        self._started = attempt.started
        self._scope = attempt.scope
        self._calls = 0

    @property
    def task(self) -> str:
        """The task's path."""
        return self._task.path

    @property
    def attempt(self) -> int:
        """Which attempt this is, from 1."""
        return self._started.attempt

    @property
    def action(self) -> Action | None:
        """How this attempt came by its session. None if the session is new."""
        return self._started.action

    @property
    def session(self) -> str:
        """The session's name."""
        return self._session.name

    @property
    def expects(self) -> tuple[str, ...]:
        """The keys that must be held or discarded for the task to be complete."""
        return self._attempt.task.expects

    @property
    def is_branch(self) -> bool:
        """Whether the task is one of several alternatives, so that its `score` counts."""
        return self._task.spec.branch

    @property
    def last_error(self) -> Error | None:
        """What ended the attempt before this one."""
        return self._task.outcome.error if self._task.outcome else None

    @property
    def summary(self) -> Summary:
        """What the agent may rely on now, what is ruled out and what is left. `summary.text` goes in a prompt."""
        return self._lifecycle.summarizer.summarize(self._session, [self._task])

    async def call(
        self,
        name: str,
        fn: Callable[..., Awaitable[T]],
        *args: Any,
        source: str | None = None,
        effect: bool | str = False,
        because: Iterable[str] | None = None,
        timeout: float | str | timedelta | None = None,
        keep: bool = False,
    ) -> T:
        """Runs `fn(*args)` as the tool `name`, and returns what it returns.

        `source` is what it reads or edits. An `effect` runs at most once: a repeat returns the first result. `because`
        names the premises that the call is made on. `keep` keeps excerpts of its arguments and result.
        """
        if self._must_yield():
            await self._yield()
        if not is_async(fn):
            await anyio.lowlevel.checkpoint()
            raise TypeError(
                f"the tool {name!r} is not an async function; run a blocking one as "
                f"ctx.call({name!r}, anyio.to_thread.run_sync, fn, *args), and bind keywords with functools.partial"
            )
        call = PendingCall(encodable(name), fn, args)
        if source is not None:
            call.source = source_name(source)
        if effect:
            call.effect = effect is True or encodable(effect)
        if keep:
            call.arguments = given_arguments(fn, args)
        if because:
            call.premises = self._premises(because)
        if timeout is not None:
            call.timeout_s = parse_duration(timeout)
        result: T = await self._attempt.pipeline.run(call)
        return result

    async def delegate(self, tasks: Iterable[Task]) -> list[Outcome]:
        """Runs subtasks side by side and returns an outcome for each, in order. A subtask's failure never raises."""
        await anyio.lowlevel.checkpoint()
        self._check_writable()
        with self._scope.child_scope():
            return await self._attempt.delegate(check_tasks(tasks))

    def drop(self, key: str, text: str = "", *, because: Iterable[str]) -> None:
        """Gives up on `key` without working on it, since a premise in `because` is discarded."""
        self._check_writable()
        branch_path = self._task.branch_path
        premises = list(filter(None, [self._state.ledger.discarded(name, self._task) for name in names(because)]))
        if not premises:
            raise InputError(f"cannot drop {key!r}, as none of its premises is discarded; refute it instead")
        key, text = encodable(key), encodable(text)
        self._state.write(ClaimRecord(self.task, self.attempt, None, branch_path, key, "finding", text, premises))

    def spend(self, tokens: int) -> None:
        """Counts a model request that adds `tokens` to the context, unless Relevo has just counted it."""
        replies = self._attempt.calls.replies
        if replies.unclaimed:
            replies.unclaimed -= 1
        else:
            super().spend(tokens)

    def score(self, value: float) -> None:
        """Rates this branch. The complete branch with the highest score wins."""
        self._check_writable()
        if not math.isfinite(value):
            raise InputError(f"{value!r} cannot be a score; give a finite number")
        self._state.write(Scored(self.task, float(value)))

    def _must_yield(self) -> bool:
        """Without this, no deadline could end a loop over a tool that never waits, or one that retries for ever."""
        self._calls += 1
        return self._scope.is_over or (self._calls > _UNINTERRUPTED_CALLS and self._calls % _CALLS_PER_CHECKPOINT == 0)

    async def _yield(self) -> None:
        await anyio.lowlevel.checkpoint()
        self._check_writable()

    def _believes(self, claim: ClaimRecord) -> bool:
        """What is in the context is believed, unless the agent has itself retracted it in this attempt."""
        flags = self._state.ledger.retractions.get(claim)
        if flags and any(flag.by == self.task and flag.id > self._started.id for flag in flags):
            return False
        self._attempt.known_keys.add(claim.key)
        return True

    def _check_writable(self) -> None:
        if self._scope.is_over:
            raise RuntimeError(f"this attempt of {self.task} has ended; await all of its work before the body returns")


current_context: ContextVar[Context | None] = ContextVar("relevo_context", default=None)


def current() -> Context | None:
    """The context of the task that is running, at any depth and in any thread that it has started. None outside one."""
    return current_context.get()


def is_async(fn: Any) -> bool:
    code = getattr(fn, "__code__", None)
    if code is not None and code.co_flags & inspect.CO_COROUTINE:
        return True
    if isinstance(fn, partial):
        return is_async(fn.func)
    return callable(fn) and any(map(inspect.iscoroutinefunction, (fn, inspect.unwrap(fn), type(fn).__call__)))
