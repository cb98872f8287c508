"""Putting a whole process on virtual time, for good: its locks, threads, event loops, clocks and random numbers.

Conditions, events, semaphores, queues and futures are all built on one lock type, so they follow from `Lock`.
"""

import _thread
import asyncio
import concurrent.futures
import ctypes
import datetime
import gc
import itertools
import math
import os
import queue
import random
import selectors
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Container, Mapping
from functools import partial
from types import ModuleType
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from relevo.sim.clock import ordering
from relevo.sim.clock.scheduler import ThreadScheduler, ThreadState, never

_UPTIME_S = 10_000
"""Where the monotonic clocks start. Code often takes 0 to mean long ago."""
_threading: Any = threading  # The type stubs leave out private names.


class Builtin(partial[Any]):
    """A stand-in for a built-in function. Like one, it does not become a method when a class holds it."""

    def __get__(self, instance: object, owner: object = None) -> "Builtin":
        return self


def replace_everywhere(replacements: Mapping[Any, Callable[..., Any]], spared: Container[str] = ()) -> None:
    """Replaces functions in every loaded module, and so also after `from time import sleep`."""
    by_id = {}
    for old, new in replacements.items():
        by_id[id(old)] = new if isinstance(new, type) else Builtin(new)
        if not isinstance(new, type):
            vars(by_id[id(old)]).update(__name__=old.__name__, __qualname__=old.__name__, __doc__=old.__doc__)
    for names in _namespaces(spared):
        names.update({key: by_id[id(value)] for key, value in names.items() if id(value) in by_id})


def _namespaces(spared: Container[str] = ()) -> list[dict[str, Any]]:
    return [vars(each) for name, each in sys.modules.items() if isinstance(each, ModuleType) and name not in spared]


class Lock:
    """`threading.Lock`, on virtual time."""

    scheduler: ClassVar[ThreadScheduler]
    _is_held = False

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        self.scheduler.step()
        if self._is_held and not (blocking and self.scheduler.wait(self._is_free, None if timeout < 0 else timeout)):
            return False
        self._is_held = True
        return True

    def release(self) -> None:
        if not self._is_held:
            raise RuntimeError("release unlocked lock")
        self._is_held = False

    def locked(self) -> bool:
        return self._is_held

    def _is_free(self) -> bool:
        return not self._is_held

    def _at_fork_reinit(self) -> None:
        self._is_held = False

    __enter__ = acquire

    def __exit__(self, *error: object) -> None:
        self.release()


class VirtualProcess:
    """Making one patches this process. Threads wait to start until `begin`, since a fork would lose them."""

    def __init__(self, scheduler: ThreadScheduler, started_at: float) -> None:
        self.tasks: WeakValueDictionary[int, asyncio.Task[Any]] = WeakValueDictionary()
        """The tasks of all event loops, oldest first."""
        self._scheduler = scheduler
        self._held_back: list[threading.Thread] | None = []
        self._live: dict[threading.Thread, ThreadState] = {}
        self._entropy = random.Random(0)
        self._numbers = itertools.count()
        self._patch_locks()
        self._patch_threads()
        self._patch_selectors()
        self._patch_clocks(started_at)
        self._patch_chance()

    def begin(self) -> None:
        """Call this in a fork, so that each one starts alike."""
        self._scheduler.now = 0
        self._entropy.seed(1)
        random.seed()
        threads, self._held_back = self._held_back or [], None
        for thread in threads:
            if hasattr(thread, "_handle"):  # In Python 3.13.0, a fork marks it as done.
                thread._handle = type(thread._handle)()
            thread.start()

    def _patch_locks(self) -> None:
        Lock.scheduler = self._scheduler
        kinds = {type(_thread.allocate_lock()): Lock, type(threading.RLock()): _threading._PyRLock}
        replace_everywhere({_thread.allocate_lock: Lock, queue.SimpleQueue: vars(queue)["_PySimpleQueue"], **kinds})
        for names in _namespaces():
            names.update({key: kinds[type(value)]() for key, value in names.items() if type(value) in kinds})

    def _patch_threads(self) -> None:
        scheduler, live, thread_class = self._scheduler, self._live, _threading.Thread
        pool_class: Any = concurrent.futures.ThreadPoolExecutor
        real_start, real_bootstrap, real_submit = thread_class.start, thread_class._bootstrap, pool_class.submit

        def start(thread: threading.Thread) -> None:
            if self._held_back is None:
                start_now(thread)
            else:
                self._held_back.append(thread)

        def submit(pool: Any, job: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
            """An import may wait for a job, as OpenTelemetry's does. It gets a thread that ends before any fork."""
            if self._held_back is None:
                return real_submit(pool, job, *args, **options)
            with pool_class(1) as own:
                return real_submit(own, job, *args, **options)

        def start_now(thread: threading.Thread) -> None:
            if thread.ident is None:
                live[thread] = ThreadState(thread)
                scheduler.waiting.append(live[thread])
            real_start(thread)

        def bootstrap(thread: Any) -> None:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPROF])  # Only the main thread can handle it.
            live[thread].gate.acquire()
            try:
                real_bootstrap(thread)
            finally:
                del live[thread]
                scheduler.pass_turn()

        def join(thread: threading.Thread, timeout: float | None = None) -> None:
            if self._held_back and thread in self._held_back:
                self._held_back.remove(thread)
                start_now(thread)
            if thread.ident is None or thread is threading.current_thread():
                raise RuntimeError("cannot join the current thread, or one that has not started")
            scheduler.wait(lambda: thread not in live, timeout)

        def is_alive(thread: threading.Thread) -> bool:
            scheduler.step()
            return thread in live

        live[threading.current_thread()] = scheduler.current
        thread_class.start, thread_class._bootstrap = start, bootstrap
        thread_class.join, thread_class.is_alive, pool_class.submit = join, is_alive, submit

    def end_main_thread(self) -> None:
        """As Python does before it exits: tells the thread pools, and waits for all threads but daemons."""
        for callback in reversed(_threading._threading_atexits):
            callback()
        del self._live[threading.main_thread()]
        self._scheduler.wait(lambda: all(thread.daemon for thread in self._live))

    def _patch_selectors(self) -> None:
        """An event loop waits in its selector. Another thread wakes it by writing to one of its descriptors."""
        scheduler = self._scheduler

        class Selector(selectors.PollSelector):  # Unlike epoll, it has no state in the kernel for forks to share.
            def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
                look = partial(super().select, 0)
                if timeout is None or timeout > 0:
                    scheduler.wait(look, timeout)
                return look()

        vars(selectors)["DefaultSelector"] = Selector

    def _patch_clocks(self, started_at: float) -> None:
        scheduler = self._scheduler

        def sleep(seconds: float) -> None:
            if seconds < 0:
                raise ValueError("sleep length must be non-negative")
            scheduler.wait(never, seconds)

        def wall() -> float:
            return started_at + scheduler.read()

        def monotonic() -> float:
            return _UPTIME_S + scheduler.read()

        def of_now(convert: Callable[[float], Any]) -> Callable[..., Any]:
            return lambda seconds=None: convert(wall() if seconds is None else seconds)

        def set_timer(which: int, seconds: float, interval: float = 0) -> tuple[float, float]:
            if which != signal.ITIMER_REAL:
                return real_set_timer(which, seconds, interval)
            left = scheduler.alarm_at - scheduler.now
            scheduler.alarm_at = scheduler.now + (seconds or math.inf)
            return left if left < math.inf else 0, 0

        strftime, real_set_timer = time.strftime, signal.setitimer
        clocks: dict[Any, Any] = {time.sleep: sleep, time.time: wall, time.time_ns: lambda: int(wall() * 1e9)}
        clocks |= dict.fromkeys([time.monotonic, time.perf_counter], monotonic)
        clocks |= dict.fromkeys([time.monotonic_ns, time.perf_counter_ns], lambda: int(monotonic() * 1e9))
        clocks |= {convert: of_now(convert) for convert in (time.localtime, time.gmtime, time.ctime)}
        clocks[strftime] = lambda form, moment=None: strftime(form, moment or time.localtime())
        clocks[signal.setitimer] = set_timer
        clocks[signal.alarm] = lambda seconds: math.ceil(set_timer(signal.ITIMER_REAL, seconds)[0])
        replace_everywhere(clocks)
        _set_classmethod(datetime.date, "today", lambda cls: cls.fromtimestamp(wall()))
        _set_classmethod(datetime.datetime, "now", lambda cls, tz=None: cls.fromtimestamp(wall(), tz))
        _set_classmethod(datetime.datetime, "utcnow", lambda cls: cls.now(datetime.UTC).replace(tzinfo=None))

    def _patch_chance(self) -> None:
        """Seeds the random numbers, and takes memory addresses out of the order of sets of tasks and futures."""
        entropy, numbers = self._entropy, self._numbers
        real_seed, real_as_completed = random.Random.seed, asyncio.as_completed
        future_class: Any = concurrent.futures.Future
        loop_class: Any = asyncio.BaseEventLoop
        real_future_init, real_loop_init = future_class.__init__, loop_class.__init__

        def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            real_seed(generator, entropy.getrandbits(64) if a is None else a, version)

        def init_future(future: Any) -> None:
            future._number = next(numbers)
            real_future_init(future)

        def init_loop(loop: Any) -> None:
            real_loop_init(loop)
            loop.set_task_factory(make_task)

        def make_task(loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> "asyncio.Task[Any]":
            number = next(numbers)
            task = self.tasks[number] = ordering.NumberedTask(number, coro, loop=loop, **options)
            return task

        def as_completed(fs: Any, **options: Any) -> Any:
            return real_as_completed([asyncio.ensure_future(each) for each in dict.fromkeys(fs)], **options)

        random.Random.seed = seed  # type: ignore[assignment]
        replace_everywhere({os.urandom: entropy.randbytes, asyncio.as_completed: as_completed})
        vars(random)["seed"] = vars(random)["_inst"].seed
        vars(uuid).update(_generate_time_safe=None, _node=1)  # For uuid1.
        future_class.__init__, future_class.__hash__ = init_future, ordering.NumberedFuture.__hash__
        loop_class.__init__ = init_loop


def _set_classmethod(builtin: type, name: str, function: Callable[..., Any]) -> None:
    """Changes a built-in type in place. A subclass in its stead would fail the type checks of pydantic and others."""
    gc.get_referents(vars(builtin))[0][name] = classmethod(function)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(builtin))
