"""The store's two locks: `hold` admits one coordinator, and `access` guards each use of the SQLite file.

SQLite's own locks belong to the process, which loses them when any thread closes any descriptor of the file, as a tool
that searches its folder does. These belong to one open file instead. So they outlast such a tool, tell apart two users
in one process, and are still dropped by the kernel when their holder dies.

`access` also conflicts with SQLite's own locks, so other programs that open the file take turns with us. `hold` must
not. On Linux `flock` is the kind that does not conflict. Elsewhere it does, so `hold` locks a file of its own.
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

_HOLD_TIMEOUT_S = 0.2
"""`is_held` takes the lock too, for an instant."""
_ACCESS_TIMEOUT_S = 30
_PAUSE_S = 0.0005
_open_descriptors: set[int] = set()


@contextmanager
def hold(path: str) -> Iterator[None]:
    """Holds the store at `path` for a coordinator. BlockingIOError if another has it."""
    flags = os.O_RDWR if _lock_file(path) == path else os.O_RDWR | os.O_CREAT
    with _opened(_lock_file(path), flags) as descriptor:
        if not _retry(lambda: fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB), _HOLD_TIMEOUT_S):
            raise BlockingIOError
        yield


def is_held(path: str) -> bool:
    """Whether a coordinator is running on the store."""
    try:
        with _opened(_lock_file(path), os.O_RDONLY) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def access(path: str, *, write: bool) -> Iterator[None]:
    """Admits one writer or many readers. TimeoutError if another keeps the file for too long."""
    with _opened(path, os.O_RDWR if write else os.O_RDONLY) as descriptor:
        if not _retry(lambda: _lock_against_sqlite(descriptor, write), _ACCESS_TIMEOUT_S):
            raise TimeoutError
        yield


def _lock_against_sqlite(descriptor: int, write: bool) -> None:
    if sys.platform == "linux":
        kind = fcntl.F_WRLCK if write else fcntl.F_RDLCK
        whole_file = struct.pack("h30x", kind)  # A `struct flock` whose start and length are 0.
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, whole_file)
    else:
        kind = fcntl.LOCK_EX if write else fcntl.LOCK_SH
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)


def _lock_file(path: str) -> str:
    return path if sys.platform == "linux" else f"{path}-lock"


def _retry(take: Callable[[], None], timeout_s: float) -> bool:
    """Returns whether the lock was taken in time."""
    deadline = time.monotonic() + timeout_s
    while True:
        with suppress(BlockingIOError):
            take()
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(_PAUSE_S)


@contextmanager
def _opened(path: str, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600)
    owner = os.getpid()
    _open_descriptors.add(descriptor)
    try:
        yield descriptor
    finally:
        if os.getpid() == owner:
            _open_descriptors.remove(descriptor)
            os.close(descriptor)


def _let_go_in_child() -> None:
    """A forked worker would otherwise keep the locks after its coordinator was killed."""
    while _open_descriptors:
        os.close(_open_descriptors.pop())


if IS_AVAILABLE:
    os.register_at_fork(after_in_child=_let_go_in_child)
