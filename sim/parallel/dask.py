"""Sending batches to a dask.distributed cluster.

dask waits for ever for a worker to come, and a scheduler or worker that cannot unpickle a task may never say so. So a
batch travels as bytes that only the running task unpickles, and whoever waits for a result also watches the cluster.
"""

import logging
import pickle
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager, redirect_stdout, suppress
from functools import lru_cache, partial
from typing import Any

from relevo.agents.user_code import forget_loaded_files
from relevo.schemas.errors import InputError
from relevo.sim.parallel.sending import Unsendable, keeps_dying, pickled, unpickled

CONNECT_TIMEOUT_S = 5
FIRST_WORKER_TIMEOUT_S = 60
NEXT_WORKER_TIMEOUT_S = 15
"""Long enough for dask to restart a worker that was killed."""
REPLY_TIMEOUT_S = 30
RESULT_POLL_S = 5
_WORKER_POLL_S = 0.1
_ONE_AT_A_TIME = threading.Lock()


@contextmanager
def cluster(address: str) -> Iterator[tuple[Executor, int]]:
    """A scheduler's executor and its number of workers. Leaving withdraws the batches that have not started."""
    distributed = _import_dask(address)
    with _quiet_client():
        client = _connect(distributed, address)
        try:
            executor = _Cluster(client, address)
            yield executor, executor.wait_for_workers(FIRST_WORKER_TIMEOUT_S)
        except Unsendable as error:
            raise InputError(
                f"{address}: the workers cannot load this work ({error}); "
                "name tasks, policies and checks as file.py:name, in files that every worker can read"
            ) from None
        except ImportError as error:
            raise InputError(
                f"{address}: a worker cannot import Relevo ({error}); install this version of it on every worker"
            ) from None
        except distributed.KilledWorker:
            raise keeps_dying(address) from None
        except (CancelledError, OSError):
            raise InputError(f"{address}: the scheduler went away; start it again, or use --jobs") from None
        finally:
            with suppress(CancelledError, OSError):
                client.close(timeout=CONNECT_TIMEOUT_S)


class _Cluster(Executor):
    """An executor whose futures have only `result`, which raises if the workers or the scheduler are gone."""

    def __init__(self, client: Any, address: str) -> None:
        self._client = client
        self._address = address

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        def run_batch(call: bytes) -> Any:  # A local function is sent by value, so it loads without Relevo.
            return pickle.loads(call)()

        call = pickled(partial(fn, *args, **kwargs))
        with self._connected():
            return _WatchedFuture(self._client.submit(run_batch, call, pure=False), self)

    def wait_for_workers(self, timeout_s: float) -> int:
        """Returns the number of workers, once there is one."""
        deadline = time.monotonic() + timeout_s
        while True:
            with self._connected():
                workers = self._client.sync(self._client.scheduler.ncores, callback_timeout=REPLY_TIMEOUT_S)
            if workers:
                return len(workers)
            if time.monotonic() >= deadline:
                address = self._address
                raise InputError(f"{address}: the cluster has no workers; start one with `dask worker {address}`")
            time.sleep(_WORKER_POLL_S)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        """A client that has lost its scheduler raises errors of many types, and even a bare Exception."""
        try:
            yield
        except Exception as error:
            raise ConnectionError from error


class _WatchedFuture:
    """A dask future that does not wait for a cluster with no workers."""

    def __init__(self, future: Any, executor: _Cluster) -> None:
        self._future = future
        self._executor = executor

    def result(self) -> Any:
        while True:
            try:
                return self._future.result(timeout=RESULT_POLL_S)
            except TimeoutError:
                if self._future.status == "error":
                    self._future.result()  # Raises the batch's own error, which may be a TimeoutError too.
            self._executor.wait_for_workers(NEXT_WORKER_TIMEOUT_S)


@contextmanager
def _quiet_client() -> Iterator[None]:
    """dask logs a traceback for each lost connection, and our one line says it better."""
    logging.getLogger("asyncio").addFilter(_is_not_dasks)  # It logs whenever the task is collected, so this stays.
    levels = {logger: logger.level for logger in map(logging.getLogger, ["distributed", "distributed.client"])}
    for logger in levels:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def _is_not_dasks(record: logging.LogRecord) -> bool:
    """A wait for a result that timed out leaves a task behind, whose exception nobody reads."""
    return not (record.exc_info and type(record.exc_info[1]).__module__ == "distributed.client")


def cluster_job(work: bytes) -> Callable[[Any], Any]:
    """The function that runs one batch of `work` in a dask worker."""
    return partial(_run_alone, work, uuid.uuid4().hex)


def _import_dask(address: str) -> Any:
    try:
        import distributed
    except ImportError:
        raise InputError(f'{address}: a scheduler needs dask; run pip install ".[dask]" in a clone of Relevo') from None
    return distributed


def _connect(distributed: Any, address: str) -> Any:
    if not address.strip():  # Given no address, dask would start a cluster of its own.
        raise InputError("scheduler: the address is empty; give one such as tcp://127.0.0.1:8786")
    try:
        return distributed.Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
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
