"""Giving back to calls the time for which the store has blocked the event loop.

`confirm` cannot be awaited, so it waits for the disk on the loop, and no tool makes progress meanwhile. When many
agents confirm at once, that would time out their siblings' calls. So each stall moves those calls' deadlines back.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

_STEP_PER_DEADLINE_S = 50e-6
"""Moving a deadline takes time too. So with many of them, stalls add up until they are worth the work."""


class Stalls:
    """The deadlines that do not count a stall of the store's."""

    def __init__(self) -> None:
        self._limits: dict[anyio.CancelScope, None] = {}
        self._loop_thread: int | None = None
        self._owed_s = 0.0

    @contextmanager
    def excused_from(self, limit: anyio.CancelScope) -> Iterator[None]:
        """Moves the deadline of `limit` back by the stalls that come during the block."""
        self._loop_thread = threading.get_ident()
        self._limits[limit] = None
        try:
            yield
        finally:
            del self._limits[limit]

    @contextmanager
    def measured(self) -> Iterator[None]:
        """Marks a block that may wait for the disk. It is a stall only on the loop's own thread."""
        began = time.monotonic()
        yield
        if threading.get_ident() != self._loop_thread:
            return
        self._owed_s += time.monotonic() - began
        if self._owed_s >= len(self._limits) * _STEP_PER_DEADLINE_S:
            for limit in self._limits:
                limit.deadline += self._owed_s
            self._owed_s = 0.0
