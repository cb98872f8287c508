"""Sending batches to a dask.distributed cluster."""

import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager, redirect_stdout
from functools import lru_cache, partial
from typing import Any

from relevo.agents.user_code import forget_loaded_files
from relevo.schemas.errors import InputError
from relevo.sim.parallel.sending import Unsendable, keeps_dying, unpickled

CONNECT_TIMEOUT_S = 5
_FIRST_WORKER_TIMEOUT_S = 60
_ONE_AT_A_TIME = threading.Lock()


@contextmanager
def cluster(address: str) -> Iterator[tuple[Executor, int]]:
    """A scheduler's executor and its number of workers. Leaving withdraws the batches that have not started."""
    with _connect(address) as client:
        from distributed import KilledWorker

        try:
            client.wait_for_workers(1, timeout=_FIRST_WORKER_TIMEOUT_S)
        except TimeoutError:
            raise InputError(f"{address}: the cluster has no workers; start one with `dask worker {address}`") from None
        try:
            yield client.get_executor(pure=False), max(1, len(client.nthreads()))
        except Unsendable as error:
            raise InputError(
                f"{address}: the workers cannot load this work ({error}); "
                "name tasks, policies and checks as file.py:name, in files that every worker can read"
            ) from None
        except KilledWorker:
            raise keeps_dying(address) from None
        except (CancelledError, OSError):
            raise InputError(f"{address}: the scheduler went away; start it again, or use --jobs") from None


def cluster_job(work: bytes) -> Callable[[Any], Any]:
    """The function that runs one batch of `work` in a dask worker."""
    return partial(_run_alone, work, uuid.uuid4().hex)


def _connect(address: str) -> Any:
    try:
        import distributed
    except ImportError:
        raise InputError(f'{address}: a scheduler needs dask; run pip install ".[dask]" in a clone of Relevo') from None
    if not address.strip():  # Given no address, dask would start a cluster of its own.
        raise InputError("scheduler: the address is empty; give one such as tcp://127.0.0.1:8786")
    connect: Any = distributed.Client
    try:
        return connect(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError):
        raise InputError(
            f"{address}: no dask scheduler answers there; start one, or correct the address, as in tcp://127.0.0.1:8786"
        ) from None


def _run_alone(work: bytes, command_id: str, batch: Any) -> Any:
    """A worker's threads share the user's module and its state, so they take turns."""
    with _ONE_AT_A_TIME, redirect_stdout(sys.stderr):
        return _load_for_command(work, command_id)(batch)


@lru_cache(maxsize=1)
def _load_for_command(work: bytes, command_id: str) -> Any:
    """A cluster outlives a command, and the user's file may have been edited since the last one."""
    forget_loaded_files()
    return unpickled(work)
