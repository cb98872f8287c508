"""Virtual time for the blocking HTTP clients of a replay, which wait with `time.sleep` for a reply or to retry."""

import functools
import math
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from relevo.agents.errors import Halted
from relevo.agents.wire import virtual_sleep
from relevo.sim.clock.loop import VirtualLoop

_FOR_EVER_S = 365 * 86400


class BlockingSleeps:
    """Make it in the thread that runs the loop."""

    def __init__(self, loop: VirtualLoop) -> None:
        self._loop = loop
        self._home = threading.current_thread()
        self._sleepers: set[Future[None]] = set()
        self._is_closed = False

    def apply_here(self) -> None:
        """To the current context, and the tasks and threads that inherit it."""
        _patch()
        virtual_sleep.set(self._sleep)

    def close(self) -> None:
        """Unwinds the threads that still sleep."""
        self._is_closed = True
        for sleeper in list(self._sleepers):
            if not sleeper.done():
                sleeper.set_exception(Halted())

    def _sleep(self, seconds: float) -> None:
        if threading.current_thread() is self._home and not self._is_closed:
            self._loop.start_at(self._loop.time() + min(seconds, _FOR_EVER_S))  # It blocks the whole loop.
            if seconds == math.inf:
                raise TimeoutError("a blocking request never returned, and held up every task")
            return
        woken: Future[None] = Future()
        self._sleepers.add(woken)
        if self._is_closed:
            raise Halted
        with suppress(RuntimeError):  # The loop has just closed, and `close` follows.
            self._loop.call_soon_threadsafe(lambda: self._loop.call_later(seconds, woken.set_result, None))
        woken.result()
        self._sleepers.discard(woken)


@functools.cache
def _patch() -> None:
    real = time.sleep

    def sleep(seconds: Any) -> None:
        (virtual_sleep.get() or real)(seconds)

    time.sleep = sleep
