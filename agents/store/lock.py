"""Locks that survive a tool which reads the store's files.

SQLite's locks belong to the process. The process loses them all when any thread closes any descriptor of the file, as
a tool that searches its folder does. Another process then believes that it is alone, and deletes the log in use.

These are "open file description" locks, which belong to one descriptor instead. They conflict with SQLite's locks on
the same bytes, and the kernel drops them when their holder dies.
"""

import os
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

try:
    import fcntl
except ImportError:
    IS_AVAILABLE = False
else:
    IS_AVAILABLE = True

ByteRange = tuple[int, int]
"""A start and a length."""

TURN = (1, 1)
"""In the store. Relevo's processes take turns at the files by this byte, so they need none of SQLite's locks."""
CONNECTED = (2**30 + 2, 510)
"""In the store. While anyone shares these bytes, SQLite does not delete the log."""
INDEX_IN_USE = (128, 1)
"""In the `-shm` file. While anyone shares this byte, SQLite does not reset the log's index."""
TIMEOUT_S = 30

_HOLD_TIMEOUT_S = 0.2
"""`is_held` takes that lock too, for an instant."""
_PAUSE_S = 0.0005
_MACOS_OFD_SETLK = 90
_open_descriptors: set[int] = set()


@contextmanager
def hold(path: str) -> Iterator[None]:
    """Holds the store at `path` for its one coordinator. BlockingIOError if another has it."""
    with opened(path, os.O_RDWR) as descriptor:
        if not _retry(lambda: _set_hold(descriptor, exclusive=True), _HOLD_TIMEOUT_S):
            raise BlockingIOError
        yield


def is_held(path: str) -> bool:
    """Whether a coordinator is running on the store."""
    try:
        with opened(path, os.O_RDONLY) as descriptor:
            _set_hold(descriptor, exclusive=False)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def take(descriptor: int, where: ByteRange, *, exclusive: bool = False) -> None:
    """Waits for a lock, which lasts until it is released or the file is closed. TimeoutError after `TIMEOUT_S`."""
    kind = fcntl.F_WRLCK if exclusive else fcntl.F_RDLCK
    try:
        _set(descriptor, kind, where)
    except BlockingIOError:
        if not _retry(lambda: _set(descriptor, kind, where), TIMEOUT_S):
            raise TimeoutError from None


def release(descriptor: int, where: ByteRange) -> None:
    _set(descriptor, fcntl.F_UNLCK, where)


@contextmanager
def opened(path: str, flags: int) -> Iterator[int]:
    """A descriptor that a forked worker does not keep. Its locks would otherwise outlive a killed coordinator."""
    descriptor, owner = os.open(path, flags), os.getpid()
    _open_descriptors.add(descriptor)
    try:
        yield descriptor
    finally:
        if os.getpid() == owner:
            _open_descriptors.remove(descriptor)
            os.close(descriptor)


def _set(descriptor: int, kind: int, where: ByteRange) -> None:
    """Each system lays out its `struct flock` in its own way."""
    if sys.platform == "linux":
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, *where, 0))
    else:
        fcntl.fcntl(descriptor, _MACOS_OFD_SETLK, struct.pack("qqihh", *where, 0, kind, os.SEEK_SET))


def _set_hold(descriptor: int, exclusive: bool) -> None:
    if sys.platform == "linux":  # Every release uses `flock` here, so they keep each other out.
        fcntl.flock(descriptor, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    else:  # Elsewhere `flock` would keep SQLite out too.
        _set(descriptor, fcntl.F_WRLCK if exclusive else fcntl.F_RDLCK, (0, 1))


def _retry(attempt: Callable[[], None], timeout_s: float) -> bool:
    """Returns whether the lock was taken in time."""
    deadline = time.monotonic() + timeout_s
    while True:
        with suppress(BlockingIOError):
            attempt()
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(_PAUSE_S)


def _close_in_child() -> None:
    while _open_descriptors:
        os.close(_open_descriptors.pop())


if IS_AVAILABLE:
    os.register_at_fork(after_in_child=_close_in_child)
