"""An asyncio event loop on a virtual clock, on which a run is a function of its seed.

- When nothing is ready, time jumps to the next timer. Timers for one instant fire in the order they were set, or in
  an order that `shuffle` draws.
- anyio cancels tasks by walking sets, and threads finish when they like. So the tasks that either wakes are run in
  the order of their creation.
- A run that cannot end raises `Stuck`: nothing is left to wake it, or it has used up one of the bounds below.
"""

import asyncio
import contextvars
import ctypes
import itertools
import math
import random
from collections import Counter, deque
from collections.abc import Callable, Coroutine, Sized
from contextlib import suppress
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import sniffio

from relevo.sim.clock.threads import Threads

T = TypeVar("T")

MAX_CANCELLATIONS_AT_ONCE = 200
"""For one task in one instant."""
MAX_CALLBACKS_AT_ONCE = 100_000
MAX_CALLBACKS_WITHOUT_PROGRESS = 1_000_000
_EXTRA_CALLBACKS_PER_TASK = 100
_CALLBACKS_PER_CHECK = 1000
_MIN_TASKS_KEPT = 100


class Stuck(Exception):
    """The simulation cannot reach its end."""


class _Handle:
    """A callback that is waiting to run."""

    __slots__ = ("args", "callback", "context")

    def __init__(self, callback: Any, args: tuple[Any, ...], context: contextvars.Context | None) -> None:
        self.callback = callback
        self.args = args
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self) -> None:
        self.callback, self.args = None, ()

    def cancelled(self) -> bool:
        return self.callback is None


if TYPE_CHECKING:
    _EventLoop = object  # A type checker would demand the I/O half of the interface too.
else:
    _EventLoop = asyncio.AbstractEventLoop


class VirtualLoop(_EventLoop):
    """The half of an event loop that needs no I/O. `shuffle` orders the timers of one instant."""

    def __init__(self, shuffle: random.Random | None = None) -> None:
        self.progress: Sized = ()
        """Something that grows while the run gets anywhere. Each time it does, the bounds on callbacks start again."""
        self.may_use_threads = True
        """False saves looking for threads before each step of time."""
        self._now = 0.0
        self._ready: deque[_Handle] = deque()
        self._woken: list[_Handle] = []
        self._timers: list[tuple[float, Any, _Handle | asyncio.Future[None]]] = []
        order = itertools.count()
        self._tie: Callable[[], Any] = (lambda: (shuffle.random(), next(order))) if shuffle else order.__next__
        self._tasks: dict[asyncio.Task[Any], int] = {}
        self._tasks_made = 0
        self._threads = Threads(self)
        self._cancellations: Counter[tuple[float, object]] = Counter()
        self._closed = False
        self._forget_tasks_at = _MIN_TASKS_KEPT

    def time(self) -> float:
        return self._now

    def sleep(self, seconds: float) -> "asyncio.Future[None]":
        """As `asyncio.sleep`, at half the cost."""
        future: asyncio.Future[None] = asyncio.Future(loop=self)  # type: ignore[arg-type]
        heappush(self._timers, (self._now + seconds, self._tie(), future))
        return future

    def start_at(self, now: float) -> None:
        self._now = now

    def run(self, main: Coroutine[Any, Any, T]) -> T:
        task = self.create_task(main)
        self._run_until(task.done)
        return task.result()

    def unfinished(self) -> list["asyncio.Task[Any]"]:
        return [task for task in self._tasks if not task.done()]

    def close(self) -> None:
        """Cancels the tasks that are left, and lets them clean up."""
        if left := self.unfinished():
            for task in left:
                task.cancel()
            with suppress(Stuck):
                self._cancellations.clear()
                self._run_until(lambda: not self._ready and not self._woken and not self.unfinished())
        self._threads.close()
        self._closed = True
        left = self.unfinished()
        self._tasks.clear()
        self._timers.clear()
        self._cancellations.clear()
        self.progress = ()
        if left:
            # Collecting a coroutine throws into it, and one that swallows everything would then spin for ever.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(left))

    def _run_until(self, is_done: Callable[[], bool]) -> None:
        asyncio._set_running_loop(self)  # type: ignore[arg-type]
        # Otherwise anyio works out which library is running each time that it makes a scope or an event.
        library, sniffio.thread_local.name = sniffio.thread_local.name, "asyncio"
        try:
            instant = progress = None
            at_once = without_progress = 0
            while self._run_some(is_done):
                without_progress = without_progress + _CALLBACKS_PER_CHECK if progress == len(self.progress) else 0
                at_once = min(at_once + _CALLBACKS_PER_CHECK, without_progress) if instant == self._now else 0
                instant, progress = self._now, len(self.progress)
                extra = _EXTRA_CALLBACKS_PER_TASK * self._tasks_made
                if at_once and self._threads.are_busy():
                    self._hear_from_threads()
                elif at_once > MAX_CALLBACKS_AT_ONCE + extra:
                    raise Stuck("time is frozen, as something spins without ever waiting")
                if without_progress > MAX_CALLBACKS_WITHOUT_PROGRESS + extra:
                    raise Stuck(f"no attempt has ended in {MAX_CALLBACKS_WITHOUT_PROGRESS:,} steps of the event loop")
        finally:
            sniffio.thread_local.name = library
            asyncio._set_running_loop(None)

    def _run_some(self, is_done: Callable[[], bool]) -> bool:
        ready = self._ready
        for _ in range(_CALLBACKS_PER_CHECK):
            if self._woken:
                self._order_cancellations()
            if not ready:
                if is_done():
                    return False
                self._advance()
            if ready and (handle := ready.popleft()).callback is not None:
                try:
                    handle.context.run(handle.callback, *handle.args)
                except (Exception, SystemExit, asyncio.CancelledError):
                    continue  # As on any loop, this stops nothing else. A task keeps it for whoever awaits it.
        return not is_done()

    def _advance(self) -> None:
        if self.may_use_threads and self._threads.are_busy():
            self._hear_from_threads()
            return
        while self._timers:
            when, _, timer = heappop(self._timers)
            if when < math.inf and not timer.cancelled():
                if when > self._now:
                    self._now = when
                if isinstance(timer, _Handle):
                    self._ready.append(timer)
                else:
                    timer.set_result(None)
                return
        if not self._threads.are_busy(thorough=True):
            raise Stuck("deadlock, as everything waits and no deadline is set")

    def _hear_from_threads(self) -> None:
        earlier = len(self._ready)
        for handle in self._threads.wait():
            if handle.callback is not None:
                handle.context.run(handle.callback, *handle.args)
        ready = list(self._ready)
        self._ready.clear()
        self._ready += ready[:earlier] + sorted(ready[earlier:], key=self._birth_order)

    def _order_cancellations(self) -> None:
        woken, self._woken = sorted(self._woken, key=self._birth_order), []
        self._ready += woken
        for handle in woken:
            if (task := getattr(handle.callback, "__self__", None)) in self._tasks:
                self._cancellations[self._now, task] += 1
                if self._cancellations[self._now, task] > MAX_CANCELLATIONS_AT_ONCE:
                    raise Stuck("time is frozen, as a cancellation is swallowed again and again")

    def _birth_order(self, handle: _Handle) -> float:
        task = getattr(handle.callback, "__self__", None)
        return self._tasks.get(task, math.inf) if isinstance(task, asyncio.Task) else math.inf

    def call_soon(self, callback: Any, *args: Any, context: contextvars.Context | None = None) -> _Handle:
        handle = _Handle(callback, args, context)
        if args and isinstance(args[0], asyncio.Future) and args[0].cancelled():
            self._woken.append(handle)
        else:
            self._ready.append(handle)
        return handle

    def call_at(self, when: float, callback: Any, *args: Any, context: contextvars.Context | None = None) -> _Handle:
        handle = _Handle(callback, args, context)
        heappush(self._timers, (when, self._tie(), handle))
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> _Handle:
        return self.call_at(self._now + delay, callback, *args, context=context)

    def call_soon_threadsafe(self, callback: Any, *args: Any, context: contextvars.Context | None = None) -> _Handle:
        handle = _Handle(callback, args, context)
        self._threads.post(handle)
        return handle

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> "asyncio.Future[Any]":
        return self._threads.submit(executor, func, args)

    def create_future(self) -> "asyncio.Future[Any]":
        return asyncio.Future(loop=self)  # type: ignore[arg-type]

    def create_task(self, coro: Coroutine[Any, Any, T], **options: Any) -> "asyncio.Task[T]":
        task = asyncio.Task(coro, loop=self, **options)  # type: ignore[arg-type]
        self._tasks[task] = self._tasks_made
        self._tasks_made += 1
        if len(self._tasks) > self._forget_tasks_at:
            self._tasks = {task: order for task, order in self._tasks.items() if not task.done()}
            self._forget_tasks_at = 2 * len(self._tasks) + _MIN_TASKS_KEPT
        return task

    def get_task_factory(self) -> None:
        return None

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return not self._closed

    def is_closed(self) -> bool:
        return self._closed

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """An exception that no one awaited comes with garbage collection, at no repeatable moment."""

    def _refuse_io(self, *args: object, **kwargs: object) -> NoReturn:
        raise RuntimeError("sockets and subprocesses need the real clock; use relevo.coordinate, or a fake tool")

    add_reader = add_writer = getaddrinfo = sock_connect = subprocess_exec = subprocess_shell = _refuse_io
    create_connection = create_datagram_endpoint = create_server = create_unix_connection = _refuse_io
