"""An asyncio event loop on a virtual clock, on which a run is a function of its seed.

It is asyncio's own `BaseEventLoop`, with another scheduler:

- Callbacks run in passes, in asyncio's order. When none is ready, time jumps to the next timer. Timers for one instant
  fire in the order they were set, or in an order that `shuffle` draws. What one timer wakes runs before the next
  fires, unless one task set both: nested timeouts expire together, as on the real clock.
- What asyncio leaves to chance is given a fixed order: see `ordering.py` for sets, and `threads.py` for threads.
- An exception that asyncio would log becomes one of `warnings`.
- A run that cannot end raises `Stuck`: nothing is left to wake it, or it has used up one of the bounds below.
"""

import asyncio
import ctypes
import itertools
import math
import random
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Coroutine, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import sniffio

from relevo.agents.user_code import describe
from relevo.sim.clock import ordering
from relevo.sim.clock.generators import Generators
from relevo.sim.clock.handles import Handle, TimerHandle
from relevo.sim.clock.stacks import coroutines_of_as_completed, future_being_wrapped
from relevo.sim.clock.threads import JobFuture, Threads
from relevo.sim.clock.without_io import WithoutIO

T = TypeVar("T")

MAX_CANCELLATIONS_AT_ONCE = 200
"""For one task in one instant."""
MAX_CALLBACKS_AT_ONCE = 100_000
MAX_CALLBACKS_WITHOUT_PROGRESS = 1_000_000
_EXTRA_CALLBACKS_PER_TASK = 100
_CALLBACKS_PER_CHECK = 1000
_LAST_THREAD_ROUNDS = 10
_EXECUTOR_THREADS = 32
"""asyncio's own number depends on the machine."""


class Stuck(Exception):
    """The simulation cannot reach its end."""


class OutOfTime(Stuck):
    """Its owner will wait no longer."""


if TYPE_CHECKING:
    _EventLoop = Any  # The type stubs leave out the fields that a subclass needs.
else:
    _EventLoop = asyncio.BaseEventLoop


class VirtualLoop(WithoutIO, _EventLoop):  # type: ignore[misc]
    """The half of an event loop that needs no I/O. `shuffle` orders the timers of one instant."""

    def __init__(self, shuffle: random.Random | None = None) -> None:
        super().__init__()
        self.progress: Sized = ()
        """Something that grows while the run gets anywhere. Each time it does, the bounds on callbacks start again."""
        self.runs_user_code = True
        """False saves the work that only threads and sets of tasks need."""
        self.must_stop: Callable[[], bool] | None = None
        self.warnings: list[str] = []
        self._now = 0.0
        self._ready: deque[Any] = deque()
        self._woken: list[Any] = []
        """What the current callback has scheduled since it first cancelled something."""
        self._due: list[TimerHandle] = []
        """Timers that were set in this pass, for a time that has already come."""
        self._timers: list[tuple[float, Any, Any, int | None]] = []
        """A heap of (time, tie-breaker, handle or future, number of the task that set it)."""
        self._shuffles = shuffle is not None
        order = itertools.count()
        self._tie: Callable[[], Any] = (lambda: (shuffle.random(), next(order))) if shuffle else order.__next__
        self._tasks = ordering.LiveTasks()
        self._future_numbers = itertools.count()
        self._started_early: dict[object, asyncio.Task[Any]] = {}
        self._generators = Generators(self)
        self._threads = Threads(self, self._warn)
        self._cancellations: Counter[tuple[float, object]] = Counter()

    def __del__(self) -> None:
        """A loop that never ran holds nothing to warn about."""

    # What a simulation uses.

    def sleep(self, seconds: float) -> "asyncio.Future[None]":
        """As `asyncio.sleep`, at half the cost."""
        future: asyncio.Future[None] = asyncio.Future(loop=self)
        heappush(self._timers, (self._now + seconds, self._tie(), future, None))
        return future

    def start_at(self, now: float) -> None:
        self._now = now

    def run(self, main: Coroutine[Any, Any, T]) -> T:
        task = self.create_task(main)
        self._run_until(task.done)
        # Threads take no time, so a task that only waits for one, such as a shielded clean-up, has not outlived main.
        for _ in range(_LAST_THREAD_ROUNDS):
            if not self.orphans():
                break
            with self._running():
                if not self._hear_from_threads():
                    break
            self._run_until(task.done)
        return task.result()

    def orphans(self) -> list["asyncio.Task[Any]"]:
        """The unfinished tasks, except those that the loop itself started."""
        return [task for task in self._tasks.unfinished() if task not in self._generators.closing]

    def close(self) -> None:
        """As the end of `asyncio.run`: cancels the tasks that are left, and lets them and async generators clean up."""
        if self.is_running():
            raise RuntimeError("Cannot close a running event loop")
        with suppress(Stuck):
            self._cancellations.clear()
            for task in self.orphans():
                task.cancel()
            self._finish_tasks()
            self._generators.start_closing_all()
            self._finish_tasks()
        super().close()
        left = self._tasks.unfinished()
        self._tasks.births.clear()
        self._timers.clear()
        self._cancellations.clear()
        self.progress = ()
        if left:
            # Collecting a coroutine throws into it, and one that swallows everything would then spin for ever.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(left))

    def _finish_tasks(self) -> None:
        if self._ready or self._tasks.unfinished():
            self._run_until(lambda: not self._ready and not self._tasks.unfinished())

    # The scheduler.

    @contextmanager
    def _running(self) -> Iterator[None]:
        library, hooks = sniffio.thread_local.name, sys.get_asyncgen_hooks()
        # Otherwise anyio works out which library is running each time that it makes a scope or an event.
        sniffio.thread_local.name = "asyncio"
        sys.set_asyncgen_hooks(self._generators.on_start, self._generators.on_drop)
        asyncio._set_running_loop(self)
        self._thread_id: int | None = threading.get_ident()
        try:
            yield
        finally:
            self._thread_id = None
            asyncio._set_running_loop(None)
            sys.set_asyncgen_hooks(*hooks)
            sniffio.thread_local.name = library

    def _run_until(self, is_done: Callable[[], bool]) -> None:
        instant = progress = None
        at_once = without_progress = 0
        with self._running():
            while steps := self._run_some(is_done):
                without_progress = without_progress + steps if progress == len(self.progress) else 0
                at_once = min(at_once + steps, without_progress) if instant == self._now else 0
                self._check_time()
                instant, progress = self._now, len(self.progress)
                extra = _EXTRA_CALLBACKS_PER_TASK * self._tasks.made
                if at_once and self._hear_from_threads():  # A task may be spinning until a thread is done.
                    at_once = 0
                if at_once > MAX_CALLBACKS_AT_ONCE + extra:
                    raise Stuck("time is frozen, as something spins without ever waiting")
                if without_progress > MAX_CALLBACKS_WITHOUT_PROGRESS + extra:
                    raise Stuck(f"no attempt has ended in {MAX_CALLBACKS_WITHOUT_PROGRESS:,} steps of the event loop")

    def _run_some(self, is_done: Callable[[], bool]) -> int:
        """Runs passes until the bounds should be checked. Returns the number of callbacks, or 0 at the end."""
        ready = self._ready
        steps = 0
        while steps < _CALLBACKS_PER_CHECK:
            if self._woken:
                self._order_cancellations()
            if self._due:
                ready += sorted(self._due)
                self._due.clear()
            if not ready:
                if is_done():
                    return 0
                self._advance()
            in_pass = len(ready)
            steps += in_pass or 1
            while in_pass:
                in_pass -= 1
                handle = ready.popleft()
                if handle._cancelled:
                    continue
                try:
                    handle._context.run(handle._callback, *handle._args)
                except KeyboardInterrupt:
                    raise
                except BaseException as error:
                    self._report(handle, error)
                if self._woken:
                    self._order_cancellations()
        return 0 if is_done() else steps

    def _check_time(self) -> None:
        if self.must_stop and self.must_stop():
            self.must_stop = None  # What is left must still be cleaned up.
            raise OutOfTime("the time limit has passed")

    def _advance(self) -> None:
        if self.must_stop:
            self._check_time()
        if self.runs_user_code and self._hear_from_threads():
            return
        while self._timers:
            when, _, timer, owner = heappop(self._timers)
            if when < math.inf and not timer.cancelled():
                if when > self._now:
                    self._now = when
                if isinstance(timer, TimerHandle):
                    self._ready.append(timer)
                else:
                    timer.set_result(None)
                while owner is not None and self._is_next(when, owner):
                    self._ready.append(heappop(self._timers)[2])
                return
        if not self._hear_from_threads():
            raise Stuck("deadlock, as everything waits and no deadline is set")

    def _is_next(self, when: float, owner: int) -> bool:
        return bool(self._timers) and self._timers[0][0] == when and self._timers[0][3] == owner

    def _hear_from_threads(self) -> bool:
        """Runs what the threads post, and returns whether they did. The tasks that it wakes run oldest first."""
        posted: list[Any] = self._threads.wait(has_timers=self._has_timers)
        if not posted:
            return False
        earlier = list(self._ready)
        self._ready.clear()
        for handle in posted:
            if not handle.cancelled():
                with suppress(SystemExit):  # anyio has passed it to the thread.
                    handle._run()
        self._order_cancellations()
        woken = sorted(self._ready, key=lambda handle: self._tasks.births.get(ordering.task_of(handle), math.inf))
        self._ready.clear()
        self._ready += earlier + woken
        return True

    def _has_timers(self) -> bool:
        return any(when < math.inf and not timer.cancelled() for when, _, timer, _ in self._timers)

    def _order_cancellations(self) -> None:
        woken, self._woken = self._woken, []
        cancelled = most = 0
        for handle in woken:
            if handle._args and isinstance(handle._args[0], asyncio.Future) and handle._args[0].cancelled():
                cancelled += 1
                task = ordering.task_of(handle)
                if task is None:
                    continue
                self._cancellations[self._now, task] += 1
                most = max(most, self._cancellations[self._now, task])
        self._ready += ordering.order_cancellations(woken, self._tasks.births) if cancelled > 1 else woken
        if most > MAX_CANCELLATIONS_AT_ONCE:
            raise Stuck("time is frozen, as a cancellation is swallowed again and again")

    # Errors.

    def _report(self, handle: Handle, error: BaseException) -> None:
        if isinstance(error, SystemExit) and ordering.task_of(handle):
            return  # The task keeps it for whoever awaits it.
        self.call_exception_handler({"message": "Exception in callback", "exception": error, "handle": handle})

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        if "future" in context or "task" in context:
            return  # These come with garbage collection, at no repeatable moment.
        what = context.get("message", "an error was reported to the event loop")
        if "handle" in context:
            callback = context["handle"]._callback
            what = f"the callback {getattr(callback, '__qualname__', type(callback).__name__)} failed"
        if "exception" in context:
            what += f": {describe(context['exception'])}"
        self._warn(what)

    def _warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    # The rest of asyncio's interface.

    async def shutdown_asyncgens(self) -> None:
        self._generators.start_closing_all()
        if self._generators.closing:
            await asyncio.wait(self._generators.closing)

    def time(self) -> float:
        return self._now

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> Handle:
        handle = Handle(callback, args, self, context)
        if self._woken or (args and isinstance(args[0], asyncio.Future) and args[0].cancelled()):
            self._woken.append(handle)
        else:
            self._ready.append(handle)
        return handle

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> TimerHandle:
        handle = TimerHandle(callback, args, self, context)
        handle._when = when
        if when <= self._now and self.runs_user_code:
            self._due.append(handle)
            return handle
        owner = None
        if self.runs_user_code and not self._shuffles:
            owner = self._tasks.births.get(asyncio.current_task(self))
        heappush(self._timers, (when, self._tie(), handle, owner))
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> TimerHandle:
        return self.call_at(self._now + delay, callback, *args, context=context)

    def call_soon_threadsafe(self, callback: Any, *args: Any, context: Any = None) -> Handle:
        self._check_closed()
        handle = Handle(callback, args, self, context)
        if not self._threads.post(handle, callback, args):
            (self._woken or self._ready).append(handle)
        return handle

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:
        if executor is None and self._default_executor is None:
            self.set_default_executor(ThreadPoolExecutor(_EXECUTOR_THREADS, "asyncio"))
        return super().run_in_executor(executor, func, *args)

    def create_future(self) -> "asyncio.Future[Any]":
        if not self.runs_user_code:
            return asyncio.Future(loop=self)
        job = future_being_wrapped(sys._getframe(1))
        if job:
            self._threads.expect(job)
            return JobFuture(next(self._future_numbers), loop=self)
        return ordering.NumberedFuture(next(self._future_numbers), loop=self)

    def create_task(self, coro: Coroutine[Any, Any, T], **options: Any) -> "asyncio.Task[T]":
        if self.runs_user_code and not self._started_early:
            # as_completed starts its coroutines from a set. At its first, start them all in the order given.
            for each in coroutines_of_as_completed(sys._getframe(1)):
                self._started_early[each] = self._start(each, options)
        if self._started_early and coro in self._started_early:
            return self._started_early.pop(coro)
        return self._start(coro, options)

    def _start(self, coro: Coroutine[Any, Any, T], options: dict[str, Any]) -> "asyncio.Task[T]":
        task: asyncio.Task[T]
        if self._task_factory:
            task = super().create_task(coro, **options)
        elif self.runs_user_code:
            task = ordering.NumberedTask(next(self._future_numbers), coro, loop=self, **options)
        else:
            task = asyncio.Task(coro, loop=self, **options)
        self._tasks.add(task)
        return task

    def stop(self) -> NoReturn:
        raise RuntimeError("an agent cannot stop the event loop, which the whole run shares; return or raise instead")
