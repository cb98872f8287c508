"""Virtual time for all the threads of a process.

One thread runs at a time, until it waits. Then the first waiting thread that is ready takes over. When none is ready,
the clock jumps to the earliest deadline. `patches.py` makes the standard library wait through this scheduler.
"""

import _thread
import math
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

_HORIZON_S = 100 * 86_400
"""A process that would wait beyond this time is stuck."""
_TICK_S = 1e-6
"""How long it takes to read the clock."""
_BUSY_STEPS = 20_000
_BUSY_STEP_S = 1e-4
_LIBRARY_REPEATS = 10
_OTHER_REPEATS = 50_000
_STRETCH = 1.25


def never() -> bool:
    return False


@dataclass(eq=False)
class ThreadState:
    """What the scheduler knows of one thread."""

    thread: threading.Thread
    is_ready: Callable[[], object] = lambda: True
    deadline: float = math.inf
    period: float = 0
    repeats: int = 0
    """How many times in a row it has waited for `period` seconds in vain."""
    is_background: bool = False
    gate: _thread.LockType = field(default_factory=_thread.allocate_lock)
    """A real lock, which is released when it is the thread's turn."""

    def __post_init__(self) -> None:
        self.gate.acquire()


class ThreadScheduler:
    """`on_stuck` is called when nothing can wake any thread. `is_background` is asked about a daemon thread."""

    def __init__(self, on_stuck: Callable[[], NoReturn], is_background: Callable[[], bool]) -> None:
        self.now = 0.0
        self.slept = 0.0
        """The part of `now` in which all threads waited, and none polled."""
        self.alarm_at = math.inf
        """When SIGALRM interrupts the main thread."""
        self.current = self._main = ThreadState(threading.current_thread())
        self.waiting: list[ThreadState] = []
        self._on_stuck = on_stuck
        self._is_background = is_background
        self._steps = 0
        self._real_sleep = time.sleep

    def read(self) -> float:
        self.now += _TICK_S
        self.step()
        return self.now

    def step(self) -> None:
        """Notes a use of the clock or of a lock. A thread that polls one without waiting must let time pass."""
        self._steps += 1
        if self._steps > _BUSY_STEPS and self._has_turn():
            self.wait(never, _BUSY_STEP_S)
            self._steps = _BUSY_STEPS

    def wait(self, is_ready: Callable[[], object], timeout: float | None = None) -> bool:
        """Lets other threads run until `is_ready()`, or for `timeout` seconds. Returns whether it is ready."""
        timeout = math.inf if timeout is None else max(timeout, _TICK_S)
        if not self._has_turn():
            return self._wait_for_real(is_ready, timeout)
        me = self.current
        deadline = self.now + self._stretched(me, timeout)
        while me is self._main and self.alarm_at < deadline:
            if self._wait_until(me, is_ready, self.alarm_at):
                return True
            self.alarm_at = math.inf
            signal.raise_signal(signal.SIGALRM)
        return self._wait_until(me, is_ready, deadline)

    def _wait_until(self, me: ThreadState, is_ready: Callable[[], object], deadline: float) -> bool:
        me.is_ready, me.deadline = is_ready, deadline
        self.waiting.append(me)
        self.pass_turn()
        me.gate.acquire()
        if is_ready():
            me.repeats = 0
            return True
        return False

    def pass_turn(self) -> None:
        self._steps = 0
        following = next((each for each in self.waiting if each.deadline <= self.now or each.is_ready()), None)
        if following is None:
            following = min(self.waiting, key=lambda each: each.deadline)
            if following.deadline > _HORIZON_S:
                self._on_stuck()
            if following.deadline - self.now > 2 * _BUSY_STEP_S:
                self.slept += following.deadline - self.now
            self.now = following.deadline
        self.waiting.remove(following)
        self.current = following
        following.gate.release()

    def _stretched(self, me: ThreadState, timeout: float) -> float:
        """A thread that keeps waking in vain sleeps longer each time, so that it cannot hide a hang.

        That starts soon for a library's daemon, such as a spinner. The program's own loops get far more turns.
        """
        is_same = abs(timeout - me.period) <= me.period / 100 < math.inf
        me.period, me.repeats = timeout, me.repeats + 1 if is_same else 0
        if me.repeats == _LIBRARY_REPEATS:
            me.is_background = me.thread.daemon and self._is_background()
        beyond = me.repeats - (_LIBRARY_REPEATS if me.is_background else _OTHER_REPEATS)
        return timeout * _STRETCH**beyond if beyond > 0 else timeout

    def _has_turn(self) -> bool:
        return self.current.thread.ident == _thread.get_ident()

    def _wait_for_real(self, is_ready: Callable[[], object], timeout: float) -> bool:
        """For a thread that C code started, which runs beside the others."""
        while timeout > 0 and not is_ready():
            self._real_sleep(0.001)
            timeout -= 0.001
        return bool(is_ready())
