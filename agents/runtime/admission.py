"""Limiting how many attempts run at once.

An attempt holds a slot while it runs, but not while it waits for subtasks, so delegation cannot deadlock. Deeper tasks
go first, so that work which has begun is finished before more is taken on.
"""

import heapq
import itertools

import anyio


class Slots:
    """A semaphore that serves the highest priority first, and among equals the one that came first."""

    def __init__(self, limit: int) -> None:
        self.free = limit
        self._queue: list[tuple[int, int, anyio.Event]] = []
        self._arrivals = itertools.count()

    async def acquire(self, priority: int) -> None:
        if self.free:
            self.free -= 1
            return
        turn = anyio.Event()
        heapq.heappush(self._queue, (-priority, next(self._arrivals), turn))
        try:
            await turn.wait()
        except BaseException:
            if turn.is_set():
                self.release()
            turn.set()  # So that `release` passes over it.
            raise

    def release(self) -> None:
        while self._queue:
            _, _, turn = heapq.heappop(self._queue)
            if not turn.is_set():
                turn.set()
                return
        self.free += 1
