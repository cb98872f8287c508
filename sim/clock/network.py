"""Refusing connections: always on the virtual loop, and during a replay from any thread that may be working for it.

The virtual loop has no sockets of its own, but a blocking client does not ask the loop. Python's audit hooks see those.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NoReturn

from relevo.sim.clock.stacks import job_of

_LOOP_IO = "relevo.loop_io"
"""The audit event of the virtual loop's own refusals."""

_EVENTS = {_LOOP_IO, "socket.connect", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo", "socket.gethostbyname"}


class WithoutIO:
    """The methods of an event loop that open a socket or a subprocess. Each one refuses."""

    def _refuse_io(self, *args: object, **kwargs: object) -> NoReturn:
        sys.audit(_LOOP_IO)
        raise RuntimeError(
            "sockets and subprocesses need the real clock; use relevo.coordinate, a recording or a fake tool"
        )

    add_reader = add_writer = remove_reader = remove_writer = getaddrinfo = getnameinfo = _refuse_io
    create_connection = create_datagram_endpoint = create_server = connect_accepted_socket = _refuse_io
    create_unix_connection = create_unix_server = connect_read_pipe = connect_write_pipe = _refuse_io
    sock_accept = sock_connect = sock_recv = sock_recv_into = sock_recvfrom = sock_sendall = sock_sendto = _refuse_io
    subprocess_exec = subprocess_shell = _refuse_io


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
