"""A loky pool whose workers are quiet and never outlive this process.

Unlike the standard library's pool, loky can stop a busy worker, and does not run the user's main script again.
"""

import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from relevo.schemas.errors import InputError
from relevo.sim.clock import rarer_collections
from relevo.sim.parallel.sending import Unsendable, unpickled

_PARENT_POLL_S = 0.1
_WHILE_STARTING = {
    "PYTHONSAFEPATH": "1",  # Or a user's `random.py` in the current folder would replace the standard one.
    "PYTHONWARNINGS": "ignore:resource_tracker",  # After a kill, it removes the pool's semaphores. That is no news.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",  # loky restarts a worker that grows by 300 MB, as one large scenario does.
}
_unpickled_once = lru_cache(maxsize=1)(unpickled)
_work = b""
"""In a worker, the pickled function that runs each batch. It may be large, so it is sent only once."""


@contextmanager
def process_pool(size: int, work: bytes) -> Iterator[Executor]:
    """An executor with `size` workers for `run_in_worker`. They are killed when the block ends."""
    from unittest.mock import patch  # Most commands need no pool, and start sooner without these imports.

    from loky import ProcessPoolExecutor

    for_workers = (work, os.getpid(), dict(os.environ))
    with patch.dict(os.environ, _WHILE_STARTING):
        executor = ProcessPoolExecutor(size, initializer=_prepare_worker, initargs=for_workers)
        executor.submit(os.getpid)  # The first job starts the workers.
    try:
        yield executor
    finally:
        executor.shutdown(kill_workers=True)


def run_in_worker(batch: Any) -> Any:
    """Runs one batch. An unexpected error goes back as text, since it may not survive pickling."""
    try:
        with rarer_collections():
            return _unpickled_once(_work)(batch)
    except (InputError, Unsendable):
        raise
    except Exception:
        raise RuntimeError(f"a worker failed:\n{traceback.format_exc()}") from None
    except BaseException:  # loky would raise a tool's `sys.exit(0)` in the parent, where it would look like success.
        os._exit(1)


def _prepare_worker(work: bytes, parent: int, environment: dict[str, str]) -> None:
    global _work
    _work = work
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    if hasattr(os, "setsid"):
        os.setsid()  # Ctrl-C is for the parent alone.
    # The user's code reads nothing, and prints to stderr.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr


def _exit_with_parent(parent: int) -> None:
    """A loky worker does not notice that its parent was killed."""
    while os.getppid() == parent:
        time.sleep(_PARENT_POLL_S)
    os._exit(0)
