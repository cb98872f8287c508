"""A pool of worker processes that outlives any one of them, and that none of them outlives.

The standard library's pool will not do: it breaks for good when a worker is killed, cannot stop one that is busy, and
runs the user's main script again in each. Here a worker is a plain subprocess that reads pickles and writes pickles.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from relevo.schemas.errors import InputError
from relevo.sim.clock.gc import rarer_collections

MAX_TRIES = 3
_START = "import sys; sys.path[:] = sys.argv[1:]; from relevo.sim.parallel.workers import serve; serve()"


class Unsendable(Exception):
    """Work that cannot be pickled here, or cannot be unpickled in a worker."""


def keeps_dying(where: str) -> InputError:
    return InputError(
        f"{where}: a worker died {MAX_TRIES} times or more on the same runs; "
        "look for a tool that exits the process or runs out of memory, or watch it happen with --jobs 1"
    )


def unpickled(work: bytes) -> Any:
    try:
        return pickle.loads(work)
    except Exception as error:
        raise Unsendable(str(error)) from None


class Pool:
    """Each thread keeps one process busy, and starts another if that one dies."""

    def __init__(self, work: bytes, size: int) -> None:
        self.size = size
        self._work = work
        self._threads = ThreadPoolExecutor(size)
        self._own = threading.local()
        self._lock = threading.Lock()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._is_closed = False

    def submit(self, batch: Any) -> Callable[[], Any]:
        return self._threads.submit(self._run, pickle.dumps(batch)).result

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for process in self._processes:
                process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            with suppress(OSError), process:  # Closes its pipes and waits for it.
                pass

    def _run(self, batch: bytes) -> Any:
        for _ in range(MAX_TRIES):
            try:
                result, error = self._ask(batch)
            except (OSError, EOFError, pickle.UnpicklingError):
                self._own.process = None
                continue
            if error:
                raise error
            return result
        raise keeps_dying("jobs")

    def _ask(self, batch: bytes) -> Any:
        if getattr(self._own, "process", None) is None:
            self._own.process = self._start()
            pickle.dump(self._work, self._own.process.stdin)
        self._own.process.stdin.write(batch)
        self._own.process.stdin.flush()
        return pickle.load(self._own.process.stdout)

    def _start(self) -> "subprocess.Popen[bytes]":
        with self._lock:
            if self._is_closed:
                raise EOFError
            # In a session of its own, it does not hear the Ctrl-C that is meant for this process.
            command = [sys.executable, "-c", _START, *map(str, sys.path)]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
            self._processes.append(process)
            return process


@contextmanager
def pool(work: bytes, size: int) -> Iterator[Pool]:
    workers = Pool(work, size)
    try:
        yield workers
    finally:
        workers.close()


def serve() -> None:
    """A worker's life. It takes the pipes for itself, so that the user's code reads nothing and prints to stderr."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        """Hears the parent go, even while a batch is running."""
        try:
            while True:
                inbox.put(pickle.load(requests))
        except (EOFError, OSError, pickle.UnpicklingError):
            pass
        except Exception:
            traceback.print_exc()
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    work = inbox.get()
    with suppress(BrokenPipeError):
        while True:
            replies.write(_reply(work, inbox.get()))
            replies.flush()
    os._exit(0)


def _reply(work: bytes, batch: Any) -> bytes:
    try:
        with rarer_collections():
            return pickle.dumps((_loaded_once(work)(batch), None))
    except (InputError, Unsendable) as error:
        return pickle.dumps((None, error))
    except Exception:
        return pickle.dumps((None, RuntimeError(f"a worker failed:\n{traceback.format_exc()}")))


@lru_cache(maxsize=1)
def _loaded_once(work: bytes) -> Any:
    return unpickled(work)
