"""Threads under a virtual clock. Their work takes no virtual time: the clock waits for them.

When the loop has nothing to run, it waits until every thread of the run has settled. Then it runs what they posted,
in an order that does not depend on which was quicker. Only when they have posted nothing does time move.

The threads of a run are its **workers**, which run a job for `anyio.to_thread` or for a future that the loop has
wrapped, and any other thread that started during the run. A thread has settled if:

- it has ended, or it is idle, or it is a library's daemon between two of its ticks;
- it waits for the loop's reply, as in `anyio.from_thread.run`;
- it is a worker that waits with no timeout, and no thread in the process is running that could wake it.

Nothing shows whether any other thread is at work, or needs time to move first. So the clock's patience has a limit, in
real seconds. After that it goes on without the thread, and the run gets a warning.
"""

import itertools
import math
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from types import FrameType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from relevo.agents.user_code import is_users
from relevo.sim.clock import ordering
from relevo.sim.clock.stacks import Wait, is_in_a_pool, job_of, reply_to, threads_spoken_for, wait_of

if TYPE_CHECKING:
    from asyncio import Handle

PATIENCE_S = 5.0
WORKER_PATIENCE_S = 60.0
"""For a job that is running, and not blocked."""
_START_S = 0.1
"""How long an executor may take to start a job. A future that stays pending is queued, or is not an executor's."""
_POLL_S = 0.0002

_simulating: WeakSet[threading.Thread] = WeakSet()
"""Threads that have run a simulation. One simulation never waits for another."""
_miscounts: WeakKeyDictionary[object, int] = WeakKeyDictionary()
"""By how much an executor's count of its idle threads was found to be too low."""


class _Post(NamedTuple):
    """A callback from a thread, and the job that it is from."""

    handle: "Handle"
    thread: threading.Thread
    job: "Future[Any] | None"


class JobFuture(ordering.NumberedFuture):
    """The future that `asyncio.wrap_future` makes for a job. Its result is always posted, however quick the job was.

    `wrap_future` asks it once for its loop. In newer Pythons, if that is the running loop and the job has ended, it
    sets the result at once. Then a race would decide the order of tasks, so the first answer is a stand-in.
    """

    _is_chained = False

    def get_loop(self) -> Any:
        loop = super().get_loop()
        if self._is_chained:
            return loop
        self._is_chained = True
        return SimpleNamespace(is_closed=loop.is_closed, call_soon_threadsafe=loop.call_soon_threadsafe)


class Threads:
    """The threads of one loop, and what they post to it."""

    def __init__(self, loop: object, warn: Callable[[str], None]) -> None:
        self._loop = loop
        self._warn = warn
        self._inbox: list[_Post] = []
        self._jobs: set[Future[Any]] = set()
        """The wrapped futures that have not posted their result."""
        self._may_start_until = 0.0
        self._replies: WeakSet[Future[Any]] = WeakSet()
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._at_start = threading.enumerate()
        self._order: WeakKeyDictionary[object, int] = WeakKeyDictionary()
        """Jobs and threads, numbered as they started."""
        self._given_up: set[object] = set()
        """Threads and jobs that the clock no longer waits for. One of anyio's threads counts again after it posts."""
        self._home = threading.current_thread()
        _simulating.add(self._home)

    def expect(self, job: "Future[Any]") -> None:
        self._jobs.add(job)
        self._may_start_until = time.monotonic() + _START_S
        self._order[job] = next(self._numbers)

    def post(self, handle: "Handle", callback: object, args: tuple[Any, ...]) -> bool:
        """Takes a callback from any thread. Returns False for the loop's own, which needs no ordering."""
        thread = threading.current_thread()
        reply = reply_to(callback)
        if reply:
            with self._lock:
                self._replies.add(reply)
        if args and isinstance(args[-1], Future) and args[-1] in self._jobs:
            # A job's result. If the job was quick, this is the loop's own thread.
            self._inbox.append(_Post(handle, self._home, args[-1]))
            self._may_start_until = time.monotonic() + _START_S
            self._jobs.remove(args[-1])
        elif thread is self._home:
            return False
        else:
            self._inbox.append(_Post(handle, thread, job_of(sys._getframe())))
        return True

    def wait(self, *, has_timers: Callable[[], bool]) -> list["Handle"]:
        """Waits until the threads have settled, and returns what they posted."""
        # The inbox comes last, since a thread posts before it ends.
        if not (threading.enumerate() != self._at_start or self._jobs or self._inbox):
            return []
        began = time.monotonic()
        last_waits = None
        while True:
            waits, unsettled = self._look()
            # One thread may wake another while we look, so only two equal looks show that all is still.
            if not unsettled and waits == last_waits:
                break
            last_waits = None if unsettled else waits
            waited = time.monotonic() - began
            if self._inbox and waited > PATIENCE_S:
                break
            for each, patience in unsettled.items():
                # With no timer to go on to, giving up on a running job would only make a false deadlock.
                if waited > patience and (patience < WORKER_PATIENCE_S or has_timers()):
                    self._give_up(each, patience)
            if unsettled:
                time.sleep(_POLL_S)
            elif sys.version_info >= (3, 13):
                _wait_for_handed_jobs()
        return self._take_posts()

    def _look(self) -> tuple[dict[threading.Thread, Wait | None], dict[object, float]]:
        """Returns what each thread waits for, and the patience for each thread or job that has not settled."""
        jobs = self._jobs.copy()
        threads = [thread for thread in threading.enumerate() if thread is not self._home]
        tops = sys._current_frames()
        waits: dict[threading.Thread, Wait | None] = {}
        unsettled: dict[object, float] = {}
        blocked_workers = []
        may_wake_others = False
        may_start_a_job = time.monotonic() < self._may_start_until
        for thread in threads:
            self._order.setdefault(thread, next(self._numbers))
            top = tops.get(thread.ident or 0)
            wait = waits[thread] = wait_of(top) if top else None
            job = job_of(top) if top else None
            is_worker = self._is_anyio_job(thread) or job in jobs
            jobs -= {job}
            if wait and self._is_for_the_loop(thread, wait):
                continue
            may_wake_others = may_wake_others or wait is None or wait.timeout is not None
            if (job or thread) in self._given_up:
                continue
            if top and not wait and is_in_a_pool(top):
                may_start_a_job = True
            if is_worker and wait:
                blocked_workers.append(job or thread)
            elif is_worker:
                unsettled[job or thread] = WORKER_PATIENCE_S
            elif self._is_started_by_the_run(thread) and not (
                _is_idle(wait) or (top and wait and _only_ticks(thread, top))
            ):
                unsettled[job or thread] = PATIENCE_S
        if may_wake_others:
            for worker in blocked_workers:
                # A worker that waits for a running one has as long as that one has.
                unsettled[worker] = max([PATIENCE_S, *unsettled.values()])
        for job in jobs:  # Those on no thread: in a queue, or in another process.
            if job in self._given_up or job in self._replies:
                continue
            if job.running() or job.done() or may_start_a_job:
                unsettled[job] = WORKER_PATIENCE_S
        return waits, unsettled

    def _is_anyios(self, thread: threading.Thread) -> bool:
        return getattr(thread, "loop", None) is self._loop and hasattr(thread, "queue")

    def _is_anyio_job(self, thread: Any) -> bool:
        """anyio hands work straight to threads of its own, so only their private `loop` and `queue` show it."""
        return self._is_anyios(thread) and thread.queue.unfinished_tasks > 0

    def _is_started_by_the_run(self, thread: threading.Thread) -> bool:
        if thread in self._at_start or thread in _simulating:
            return False
        # The thread that manages a process pool never looks idle. Its jobs are watched instead.
        return type(thread).__module__ != "concurrent.futures.process"

    def _is_for_the_loop(self, thread: threading.Thread, wait: Wait) -> bool:
        with self._lock:
            if any(reply._condition is wait.condition for reply in self._replies):
                return True
        return any(post.thread is thread for post in self._inbox)

    def _give_up(self, thread_or_job: object, patience: float) -> None:
        self._given_up.add(thread_or_job)
        self._warn(
            f"the virtual clock waited {patience:g} real seconds for a thread, and then went on without it, so this "
            "run may not be repeatable; give the tool a fake, or use the real clock"
        )

    def _take_posts(self) -> list["Handle"]:
        posts = self._inbox[:]
        del self._inbox[: len(posts)]
        for post in posts:
            if self._is_anyios(post.thread):
                self._given_up.discard(post.thread)
        return [post.handle for post in sorted(posts, key=self._rank)]

    def _rank(self, post: _Post) -> float:
        if post.job and post.job in self._order:
            return self._order[post.job]
        return self._order.get(post.thread, math.inf)


def _wait_for_handed_jobs() -> None:
    """Since Python 3.13, a queue hands a job straight to a waiting thread, which looks idle until it wakes.

    Only the executor's count of idle threads shows that. A race can leave the count too low, so the wait has a limit.
    """
    deadline = time.monotonic() + _START_S
    while True:
        spoken_for = threads_spoken_for(sys._current_frames().values())
        if all(count <= _miscounts.get(executor, 0) for executor, count in spoken_for.items()):
            return
        if time.monotonic() > deadline:
            _miscounts.update(spoken_for)
            return
        time.sleep(_POLL_S)


def _only_ticks(thread: threading.Thread, top: FrameType) -> bool:
    """Whether a waiting thread is a library's daemon, which wakes for ever to draw a display or to send telemetry."""
    is_daemon = thread.daemon and not isinstance(thread, threading.Timer)
    return is_daemon and not any(is_users(frame) for frame, _ in traceback.walk_stack(top))


def _is_idle(wait: Wait | None) -> bool:
    """A short timeout may be a pause in the work, as in `threading.Timer`."""
    return wait is not None and (wait.timeout is None or wait.timeout >= PATIENCE_S)
