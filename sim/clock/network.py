"""Refusing every connection during a replay, from any thread that may be working for it.

The virtual loop has no sockets of its own, but a blocking client does not ask the loop. Python's audit hooks see those.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from relevo.sim.clock.stacks import job_of

LOOP_IO = "relevo.loop_io"
"""The audit event of the virtual loop's own refusals."""

_EVENTS = {LOOP_IO, "socket.connect", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo", "socket.gethostbyname"}


class Guard:
    """Covers its own thread, threads that start after it, and the jobs of thread pools."""

    def __init__(self) -> None:
        self.has_refused = False
        self._bystanders = set(threading.enumerate()) - {threading.current_thread()}

    def covers_this_thread(self) -> bool:
        return threading.current_thread() not in self._bystanders or job_of(sys._getframe()) is not None


_guards: list[Guard] = []


@contextmanager
def offline() -> Iterator[Guard]:
    _install()
    guard = Guard()
    _guards.append(guard)
    try:
        yield guard
    finally:
        _guards.remove(guard)


@cache
def _install() -> None:
    sys.addaudithook(_audit)  # A hook cannot be removed.


def _audit(event: str, args: tuple[object, ...]) -> None:
    if _guards and event in _EVENTS:
        for guard in _guards[::-1]:
            if guard.covers_this_thread():
                guard.has_refused = True
                raise RuntimeError("a replay connects to nothing; mark this with relevo.tool, and record again")
