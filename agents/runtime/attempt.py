"""One attempt at a task while it runs, and the calls that it has in flight."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import anyio

from relevo.agents.errors import ToolError, is_cancellation, kind_of
from relevo.agents.runtime.task import Task
from relevo.agents.session.sources import look, version_of
from relevo.agents.state.copies import detached
from relevo.agents.state.effects import NEVER_RAN
from relevo.agents.state.records import Call, Entry, Flag, Returned, Started
from relevo.agents.state.tasks import Job
from relevo.agents.user_code import describe
from relevo.schemas.duration import format_duration
from relevo.schemas.outcome import ErrorKind

if TYPE_CHECKING:
    from relevo.agents.runtime.coordinator import Coordinator

Tool = Callable[..., Awaitable[Any]]


class Attempt:
    __slots__ = (
        "aborted",
        "calls",
        "children",
        "coordinator",
        "cut_short",
        "deadline",
        "failed_calls",
        "handed_down",
        "host",
        "is_over",
        "job",
        "parent",
        "scope",
        "started",
        "task",
        "tethers",
        "verdict",
    )

    started: Started
    host: object
    """The task of the event loop that runs the body."""

    def __init__(
        self,
        coordinator: Coordinator,
        task: Task,
        job: Job,
        parent: Attempt | None = None,
        handed_down: Sequence[Entry] = (),
    ) -> None:
        self.coordinator = coordinator
        self.task = task
        self.job = job
        self.parent = parent
        self.handed_down = handed_down
        self.scope = anyio.CancelScope()
        self.deadline = math.inf
        self.calls = 0
        self.children: dict[Job, bool] = {}
        """The subtasks that it has delegated to, and whether it is waiting for each."""
        self.failed_calls: list[tuple[BaseException, Call]] = []
        self.cut_short: list[Call] = []
        """The calls, here or below, that were cancelled since it last made progress."""
        self.tethers: dict[anyio.CancelScope, anyio.Event] = {}
        self.verdict: ToolError | None = None
        """An error that stands even if the agent catches it."""
        self.aborted = False
        self.is_over = False

    def abort(self) -> None:
        """Cancels it from above."""
        self.aborted = True
        self.scope.cancel()

    def expired(self) -> Attempt | None:
        """The attempt whose deadline has passed: this one, or one above it."""
        if self.coordinator.loop_time() >= self.deadline or (self.scope.cancel_called and not self.aborted):
            return self
        return self.parent.expired() if self.parent else None

    def oldest_cut_short(self) -> Call | None:
        return min(self.cut_short, key=lambda call: call.id, default=None)

    def begin_call(
        self,
        tool: str,
        source: str | None,
        premises: Sequence[Entry],
        effect: str | None = None,
        replayed: bool = False,
    ) -> Call:
        coordinator, started = self.coordinator, self.started
        version = None
        if source is not None and coordinator.versions is not None:
            version = look(coordinator.state, coordinator.versions, source)
        if self.cut_short and not self.scope.cancel_called:
            self.cut_short.clear()
        self.calls += not replayed
        return coordinator.write(
            Call(
                started.task,
                started.attempt,
                started.session,
                self.calls,
                tool,
                source,
                version,
                premises,
                effect,
                replayed,
            )
        )

    async def run_call(self, call: Call, fn: Tool, args: tuple[Any, ...], timeout_s: float | None) -> Any:
        """Runs the tool of a call that has begun, and records how it ended."""
        coordinator = self.coordinator
        if coordinator.intercept is not None:
            fn = coordinator.intercept(call, fn)
        try:
            if timeout_s is None and coordinator.current_task() == self.host:
                result = await fn(*args)
            else:
                with self.tethered(), _time_limit(call.tool, timeout_s):
                    result = await fn(*args)
        except SystemExit as error:
            # Left as it is, asyncio would let it out of any task that the agent started, and stop the loop.
            crash = ToolError("crash", describe(error))
            self._fail(call, crash)
            raise crash from error
        except BaseException as error:
            self._fail(call, error)
            raise
        if call.effect is None and not self.is_over:
            coordinator.write(Returned(call))
        else:
            self._end(call, None, result)
        return result

    @contextmanager
    def tethered(self) -> Iterator[None]:
        """Ties work to this attempt, though it may run in a task that the attempt's cancellation does not reach."""
        with anyio.CancelScope() as scope:
            self.tethers[scope] = anyio.Event()
            try:
                yield
            finally:
                self.tethers.pop(scope).set()
        if scope.cancelled_caught:
            raise ToolError("cancelled", "its attempt has ended")

    async def reel_in(self) -> None:
        """Cancels whatever the body left running, and waits for it to end."""
        while self.tethers:
            for scope in self.tethers:
                scope.cancel()
            for ended in list(self.tethers.values()):
                await ended.wait()

    def _fail(self, call: Call, error: BaseException) -> None:
        kind = kind_of(error)
        if kind == "cancelled" and (self.scope.cancel_called or self.is_over or _is_being_cancelled(error)):
            self.cut_short.append(call)
            kind = "timeout" if self.expired() else kind
        else:
            self.failed_calls.append((error, call))
        self._end(call, kind)

    def _end(self, call: Call, error: ErrorKind | None, result: Any = None) -> None:
        coordinator = self.coordinator
        if call not in self.job.in_flight:
            return  # The run was abandoned around it.
        if call.effect is None:
            coordinator.write(Returned(call, error))
            return
        version = None
        try:
            if call.source is not None and error not in NEVER_RAN:
                version = version_of(coordinator.versions, call.source)
                if version is None or version != call.version:
                    why = f"by {call.tool} in {call.task}"
                    coordinator.write(Flag("file_changed", call.source, why, spares=call.task))
        finally:  # The effect has run, whatever a user's `versions` raises.
            coordinator.write(Returned(call, error, detached(result), version))


def _is_being_cancelled(error: BaseException) -> bool:
    """Whether a cancellation comes from a scope around the call, and not from the tool."""
    return is_cancellation(error) and anyio.current_effective_deadline() == -math.inf


@contextmanager
def _time_limit(tool: str, seconds: float | None) -> Iterator[None]:
    with anyio.move_on_after(seconds) as scope:
        yield
    if scope.cancelled_caught:
        raise TimeoutError(f"{tool} took over {format_duration(seconds or 0)}")
