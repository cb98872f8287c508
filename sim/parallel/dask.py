"""Sending batches to a dask.distributed cluster."""

import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import lru_cache, partial
from typing import Any

from relevo.agents.user_code import forget_loaded_files
from relevo.schemas.errors import InputError
from relevo.sim.parallel.workers import keeps_dying, unpickled

CONNECT_TIMEOUT_S = 5
_FIRST_WORKER_TIMEOUT_S = 60
_ONE_AT_A_TIME = threading.Lock()


class Cluster:
    def __init__(self, client: Any, work: bytes, address: str) -> None:
        self.size: int = max(1, len(client.nthreads()))
        self._client = client
        self._work = work
        self._visit = uuid.uuid4().hex
        self._address = address

    def submit(self, batch: Any) -> Callable[[], Any]:
        return partial(self._result, self._client.submit(_perform_alone, self._work, self._visit, batch, pure=False))

    def _result(self, future: Any) -> Any:
        from distributed import CancelledError, KilledWorker

        try:
            return future.result()
        except KilledWorker:
            raise keeps_dying(self._address) from None
        except (CancelledError, OSError):
            raise InputError(f"{self._address}: the scheduler went away; start it again, or use --jobs") from None


@contextmanager
def cluster(work: bytes, address: str) -> Iterator[Cluster]:
    """A connection to a scheduler. Closing it withdraws the batches that have not started."""
    with _connect(address) as client:
        try:
            client.wait_for_workers(1, timeout=_FIRST_WORKER_TIMEOUT_S)
        except TimeoutError:
            raise InputError(f"{address}: the cluster has no workers; start one with `dask worker {address}`") from None
        yield Cluster(client, work, address)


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


def _perform_alone(work: bytes, visit: str, batch: Any) -> Any:
    """A worker's threads share the user's module and its state, so they take turns."""
    with _ONE_AT_A_TIME, redirect_stdout(sys.stderr):
        return _loaded_anew(work, visit)(batch)


@lru_cache(maxsize=1)
def _loaded_anew(work: bytes, visit: str) -> Any:
    """A cluster outlives a command, and the user's file may have been edited since the last one."""
    forget_loaded_files()
    return unpickled(work)
