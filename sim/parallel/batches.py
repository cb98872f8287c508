"""Running batches here, in worker processes or on a cluster, with the same results in the same order.

A pool and a cluster are each a `concurrent.futures.Executor`. A batch is drawn from `waiting` only when a worker will
soon need it, and stays in `unfinished` until its result is yielded. So if the executor fails, no batch is lost.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, TypeVar

from relevo.agents.runtime import Task
from relevo.agents.user_code import is_reference
from relevo.schemas.decision import Policy
from relevo.schemas.errors import InputError
from relevo.sim.clock import rarer_collections
from relevo.sim.parallel.dask import cluster, cluster_job
from relevo.sim.parallel.pool import process_pool, run_in_worker
from relevo.sim.parallel.sending import MAX_TRIES, Unsendable, keeps_dying, pickled
from relevo.sim.scenario import Plan, Target, load_plan

B = TypeVar("B")
R = TypeVar("R")

MAX_JOBS = 512
_WORTH_A_POOL_S = 1.0
_BATCHES_PER_WORKER = 3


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
    unfinished: deque[B] = deque()
    if scheduler is not None:
        with cluster(scheduler) as (executor, size):
            yield from _spread(executor, size, cluster_job(pickled(work)), waiting, unfinished)
        return
    if jobs is None:
        deadline = time.monotonic() + _WORTH_A_POOL_S
        for batch in waiting:
            yield run_here(work, batch)
            if time.monotonic() >= deadline:
                break
    size = jobs or _usable_cores()
    if size > 1 and not multiprocessing.current_process().daemon:  # A daemon process may not have children.
        with suppress(Unsendable):
            yield from _run_in_pool(size, pickled(work), waiting, unfinished)
    for batch in chain(unfinished, waiting):
        yield run_here(work, batch)


def _run_in_pool(size: int, work: bytes, waiting: Iterator[B], unfinished: deque[B]) -> Iterator[Any]:
    """Starts a pool if there is a batch left, and a new one whenever a worker's death breaks it."""
    for first in waiting:
        unfinished.append(first)
        with suppress(BrokenExecutor), process_pool(size, work) as executor:
            yield from _spread(executor, size, run_in_worker, waiting, unfinished)
        yield from _retry_one_by_one(work, unfinished)


def _spread(
    executor: Executor, size: int, job: Callable[[B], R], waiting: Iterator[B], unfinished: deque[B]
) -> Iterator[R]:
    """Keeps `size` workers busy, and yields their results in order."""
    futures: deque[Future[R]] = deque()
    while True:
        unfinished.extend(islice(waiting, size * _BATCHES_PER_WORKER - len(unfinished)))
        if not unfinished:
            return
        for batch in islice(unfinished, len(futures), None):
            futures.append(executor.submit(job, batch))
        yield futures.popleft().result()
        unfinished.popleft()


def _retry_one_by_one(work: bytes, unfinished: deque[B]) -> Iterator[Any]:
    """A broken pool fails all its batches. Only by running them alone can we tell which one kills workers."""
    deaths = 0
    while unfinished:
        try:
            with process_pool(1, work) as executor:
                while unfinished:
                    yield executor.submit(run_in_worker, unfinished[0]).result()
                    unfinished.popleft()
                    deaths = 0
        except BrokenExecutor:
            deaths += 1
            if deaths == MAX_TRIES:
                raise keeps_dying("jobs") from None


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
    """`file.py:name` with an absolute path. Any other name is left as it is."""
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


def run_here(work: Callable[[B], R], batch: B) -> R:
    """Runs a batch in this process."""
    with redirect_stdout(sys.stderr), _reraise_ctrl_c(), rarer_collections():
        return work(batch)


@contextmanager
def _reraise_ctrl_c() -> Iterator[None]:
    """Raises KeyboardInterrupt after a Ctrl-C, even if an agent caught it or turned it into another error."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    received = []

    def on_sigint(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, on_sigint)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if received:
            raise KeyboardInterrupt


def _usable_cores() -> int:
    from loky import cpu_count  # It knows the limits of a container.

    return int(cpu_count())
