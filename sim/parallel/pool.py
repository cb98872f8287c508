"""A loky pool whose workers are quiet and never outlive this process.

Unlike the standard library's pool, loky can stop a busy worker, and does not run the user's main script again.
Ctrl-C is for the parent alone: a worker starts with SIGINT blocked, and then leaves the terminal's session.
"""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from relevo.schemas.errors import InputError
from relevo.sim.clock import rarer_collections
from relevo.sim.parallel.sending import Unsendable, unpickled

_PARENT_POLL_S = 0.1
# Without this, a user's `random.py` in the current folder would replace the standard one while a process starts.
_SAFE_PATH = {"PYTHONSAFEPATH": "1"}
# After a kill, a resource tracker removes the pool's semaphores. It need not warn that it did.
_QUIET_TRACKER = {"PYTHONWARNINGS": "ignore"}
# loky would restart a worker that has grown by 300 MB, and warn of a leak. One large scenario takes that much.
_NO_LEAK_CHECK = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
_unpickled_once = lru_cache(maxsize=1)(unpickled)


@contextmanager
def process_pool(size: int) -> Iterator[Executor]:
    """An executor with `size` workers, which are killed when the block ends."""
    from loky import ProcessPoolExecutor  # Most commands need no pool, and start sooner without the import.

    _start_resource_trackers()
    executor = ProcessPoolExecutor(
        size, initializer=_prepare_worker, initargs=(os.getpid(), dict(os.environ)), env=_SAFE_PATH | _NO_LEAK_CHECK
    )
    calls = executor._call_queue
    try:
        # The first submit starts the workers. They inherit this thread's signal mask, and Ctrl-C cannot interrupt it.
        with ThreadPoolExecutor(1) as starter:
            starter.submit(signal.pthread_sigmask, signal.SIG_BLOCK, [signal.SIGINT])
            starter.submit(executor.submit, os.getpid).result()
        yield executor
    finally:
        executor.shutdown(kill_workers=True)
        calls._reader.close()  # Otherwise a loky thread that was sending a large batch waits for ever.


def run_in_worker(work: bytes, batch: Any) -> Any:
    """Runs one batch. An unexpected error goes back as text, since it may not survive pickling."""
    try:
        with rarer_collections():
            return _unpickled_once(work)(batch)
    except (InputError, Unsendable):
        raise
    except Exception:
        raise RuntimeError(f"a worker failed:\n{traceback.format_exc()}") from None
    except BaseException:  # loky would raise a tool's `sys.exit(0)` in the parent, where it would look like success.
        os._exit(1)


def _start_resource_trackers() -> None:
    """loky needs two helper processes, and only the environment can configure them."""
    from multiprocessing import resource_tracker

    from loky.backend import resource_tracker as loky_tracker

    original = dict(os.environ)
    os.environ.update(_SAFE_PATH | _QUIET_TRACKER)
    try:
        resource_tracker.ensure_running()
        loky_tracker.ensure_running()
    finally:
        _restore_environment(original)


def _restore_environment(original: dict[str, str]) -> None:
    for name in _SAFE_PATH | _QUIET_TRACKER | _NO_LEAK_CHECK:
        os.environ.pop(name, None)
        if name in original:
            os.environ[name] = original[name]


def _prepare_worker(parent: int, environment: dict[str, str]) -> None:
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    _restore_environment(environment)
    os.setsid()
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Drops a Ctrl-C that came during start-up.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    signal.signal(signal.SIGINT, handler)
    # The user's code reads nothing, and prints to stderr.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr


def _exit_with_parent(parent: int) -> None:
    """A loky worker does not notice that its parent was killed."""
    while os.getppid() == parent:
        time.sleep(_PARENT_POLL_S)
    os._exit(0)
