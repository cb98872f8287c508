"""One coordinator to a store.

`flock` belongs to an open file, not to a process as SQLite's own locks do. So it tells apart two coordinators in one
process, survives an agent that reads the store as a file, and is dropped by the kernel when its holder dies.
"""

import fcntl
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_RETRIES = 20
_PAUSE_S = 0.01
_held: set[int] = set()


@contextmanager
def hold(path: str) -> Iterator[None]:
    """Holds the store at `path` for a coordinator. Raises BlockingIOError if another has it."""
    descriptor = os.open(_lock_file(path), os.O_RDWR | os.O_CREAT, 0o666)
    _held.add(descriptor)
    try:
        _take(descriptor)
        yield
    finally:
        if descriptor in _held:
            _held.remove(descriptor)
            os.close(descriptor)


def is_held(path: str) -> bool:
    """Whether a coordinator is running on the store."""
    try:
        with open(_lock_file(path), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _take(descriptor: int) -> None:
    for _ in range(_RETRIES):  # `is_held` takes the lock too, for an instant.
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(_PAUSE_S)
    return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _lock_file(path: str) -> str:
    """Only Linux keeps the two kinds of lock apart. Elsewhere, locking the store itself would shut SQLite out."""
    return path if sys.platform == "linux" else f"{path}-lock"


def _let_go_in_child() -> None:
    """A forked worker would otherwise keep the lock after its coordinator was killed."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_let_go_in_child)
