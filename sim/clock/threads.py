"""Worker threads under a virtual clock. Their work takes no virtual time: the clock waits for them."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

_POLL_S = 0.0005
_PATIENCE_POLLS = 10_000
"""After so long, a thread is taken to be waiting for another's result."""
_RESULT_CALLBACKS = ("_report_result", "_set_state")
"""How anyio and asyncio hand back a thread's result. Any other callback is from a thread that needs the loop now."""


class Threads:
    """The worker threads of one loop, and what they post to it."""

    def __init__(self, loop: Any) -> None:
        self._loop = loop
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._executor: ThreadPoolExecutor | None = None
        self._jobs: list[Future[Any]] = []
        self._at_start = threading.enumerate()
        self._are_in_use = False

    def post(self, handle: object) -> None:
        """Takes a callback from another thread."""
        self._are_in_use = True
        self._inbox.put(handle)

    def submit(self, executor: Executor | None, func: Callable[..., Any], args: Any) -> "asyncio.Future[Any]":
        if executor is None:
            executor = self._executor = self._executor or ThreadPoolExecutor()
        job = executor.submit(func, *args)
        future = asyncio.wrap_future(job, loop=self._loop)
        # Callbacks run in order, so by this one the result has been posted.
        posted: Future[None] = Future()
        job.add_done_callback(lambda _: posted.set_result(None))
        self._jobs.append(posted)
        self._are_in_use = True
        return future

    def are_busy(self, thorough: bool = False) -> bool:
        """Whether a thread has something for the loop, or will have. Cheap while no thread has been started."""
        if not (thorough or self._are_in_use or threading.enumerate() != self._at_start):
            return False
        return self._are_working() or not self._inbox.empty()

    def wait(self) -> list[Any]:
        """The callbacks that threads have posted, once all are done, or sooner if one may be waiting for the loop."""
        posted: list[Any] = []
        patience = _PATIENCE_POLLS
        while patience and self.are_busy(thorough=True):
            with suppress(queue.Empty):
                posted.append(self._inbox.get(timeout=_POLL_S))
                if getattr(posted[-1].callback, "__name__", None) not in _RESULT_CALLBACKS:
                    break
            patience -= 1
        return posted

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(wait=False, cancel_futures=True)

    def _are_working(self) -> bool:
        self._jobs = [job for job in self._jobs if not job.done()]
        # anyio hands work straight to threads of its own, and tells the loop nothing until it is done.
        workers: list[Any] = [t for t in threading.enumerate() if getattr(t, "loop", None) is self._loop]
        return bool(self._jobs) or any(worker.queue.unfinished_tasks and not worker.stopping for worker in workers)
