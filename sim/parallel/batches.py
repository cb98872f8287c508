"""Doing batches of runs here, in worker processes or on a cluster, with the same results in the same order."""

import os
import pickle
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Protocol, TypeVar

from relevo.agents.runtime.task import Task
from relevo.agents.user_code import is_reference
from relevo.schemas.decision import Policy
from relevo.schemas.errors import InputError
from relevo.sim.clock.gc import rarer_collections
from relevo.sim.parallel.dask import cluster
from relevo.sim.parallel.workers import Unsendable, pool
from relevo.sim.scenario.plan import Plan, Target, load_plan

B = TypeVar("B")
R = TypeVar("R")

MAX_JOBS = 512
_WORTH_A_POOL_S = 1.0
_BATCHES_PER_WORKER = 3


class Workers(Protocol):
    @property
    def size(self) -> int: ...

    def submit(self, batch: Any) -> Callable[[], Any]:
        """Starts a batch, and returns a function that waits for its result."""


def run_batches(
    work: Callable[[B], R], batches: Iterable[B], *, jobs: int | None = 1, scheduler: str | None = None
) -> Generator[R, None, None]:
    """Yields `work(batch)` for each batch, in order. Close the generator to stop the workers at once.

    `jobs` is the number of processes. None means one for each core, once the work has lasted long enough to repay
    starting them. `scheduler` is the address of a dask.distributed cluster to use instead. Work that another process
    cannot load, such as tasks made inside a test, is done in this one. Whatever it prints goes to stderr.
    """
    check_workers(jobs, scheduler)
    waiting = iter(batches)
    if scheduler is None:
        size = jobs or _usable_cores()
        until = time.monotonic() + (0 if jobs else _WORTH_A_POOL_S)
        while size > 1 and time.monotonic() < until and (first := list(islice(waiting, 1))):
            yield run_here(work, first[0])
    unfinished: deque[B] = deque()
    try:
        if scheduler is not None:
            yield from _spread(cluster(_pickled(work), scheduler), waiting, unfinished)
        elif size > 1:
            yield from _spread(pool(_pickled(work), size), waiting, unfinished)
    except Unsendable as error:
        if scheduler is not None:
            raise InputError(
                f"{scheduler}: the workers cannot load this work ({error}); "
                "name tasks, policies and checks as file.py:name, in files that every worker can read"
            ) from None
    for left in (unfinished, waiting):
        yield from (run_here(work, batch) for batch in left)


def check_workers(jobs: int | None, scheduler: str | None) -> None:
    if jobs is not None and (type(jobs) is not int or not 1 <= jobs <= MAX_JOBS):
        raise InputError(f"jobs: {jobs!r} is no number of processes; give a whole number from 1 to {MAX_JOBS}")
    if scheduler is not None and jobs not in (None, 1):
        raise InputError("a cluster has its own workers; give either jobs or a scheduler")


def portable_plan(plan: Plan, target: Target) -> Plan:
    """`plan`, which was loaded from `target`, in a form that can be pickled if the target can."""
    if plan.make_tasks is None:
        return plan
    if isinstance(target, str | os.PathLike):
        target = anchored(os.fspath(target))
    elif not callable(target):
        target = plan.make_tasks()
    return replace(plan, make_tasks=_Reloaded(target, plan.make_tasks))


def portable_policy(policy: str | Policy) -> str | Policy:
    """A policy that means the same in a worker."""
    return anchored(policy) if isinstance(policy, str) else policy


def anchored(name: str) -> str:
    """`file.py:name` as it reads from any folder. Any other name is left as it is."""
    return os.path.join(os.getcwd(), name) if is_reference(name) else name


@dataclass(frozen=True)
class _Reloaded:
    """Gives a Python target's tasks. It is pickled as the target, which is loaded again where it arrives."""

    target: Target
    make_tasks: Callable[[], Sequence[Task]]

    def __call__(self) -> Sequence[Task]:
        return self.make_tasks()

    def __reduce__(self) -> tuple[Any, ...]:
        return _reload, (self.target,)


def _reload(target: Target) -> Callable[[], Sequence[Task]] | None:
    return load_plan(target).make_tasks


def _spread(opening: AbstractContextManager[Workers], waiting: Iterator[B], unfinished: deque[B]) -> Iterator[Any]:
    results: deque[Callable[[], Any]] = deque()
    with opening as workers:
        while True:
            for batch in islice(waiting, workers.size * _BATCHES_PER_WORKER - len(results)):
                unfinished.append(batch)
                results.append(workers.submit(batch))
            if not results:
                return
            result = results.popleft()()
            unfinished.popleft()
            yield result


def run_here(work: Callable[[B], R], batch: B) -> R:
    """Does a batch in this process."""
    with redirect_stdout(sys.stderr), _insisting_on_ctrl_c(), rarer_collections():
        return work(batch)


@contextmanager
def _insisting_on_ctrl_c() -> Iterator[None]:
    """A Ctrl-C that lands in an agent may be swallowed there, or come out as some other error."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    heard = []

    def hear(number: int, _: object) -> None:
        heard.append(number)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, hear)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if heard:
            raise KeyboardInterrupt


def _pickled(work: object) -> bytes:
    try:
        return pickle.dumps(work)
    except Exception as error:  # An object may refuse in any way that it likes.
        raise Unsendable(str(error)) from None


def _usable_cores() -> int:
    with suppress(AttributeError):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
