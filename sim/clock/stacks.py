"""What the clock learns from call stacks, because Python offers no other way to ask.

Every use of the standard library's local variables is in this file, and `tests/sim/test_loop*.py` pin each one.
If one is renamed, the answer here is "nothing found": the clock then waits longer, or `explore` reports the run.
"""

import asyncio
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from concurrent.futures import thread as pool
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple

_AS_COMPLETED_ARGUMENT = {"as_completed": "fs", "_AsCompletedIterator.__init__": "aws"}
"""Before Python 3.13, and since."""


class Wait(NamedTuple):
    """A thread is blocked on `condition`. Events, queues, semaphores and futures all block on one."""

    condition: object
    timeout: float | None
    waiter: object
    """Tells this wait from the thread's next one."""


def wait_of(top: FrameType) -> Wait | None:
    """What the thread with this top frame waits for. None if it runs, or has just been woken."""
    if top.f_code is threading.Condition.wait.__code__:
        names = top.f_locals
        if names.get("waiter") in names["self"]._waiters:
            return Wait(names["self"], names["timeout"], names["waiter"])
    elif top.f_code is pool._worker.__code__:
        names = top.f_locals
        if names.get("work_item") is None and names["work_queue"].empty():
            return Wait(names["work_queue"], None, None)
    return None


def job_of(top: FrameType) -> "Future[Any] | None":
    """The future of the job that a thread of a `ThreadPoolExecutor` is running."""
    for frame in _outwards(top):
        if frame.f_code is pool._WorkItem.run.__code__:
            return getattr(frame.f_locals.get("self"), "future", None)
    return None


def is_in_a_pool(top: FrameType) -> bool:
    return any(frame.f_code is pool._worker.__code__ for frame in _outwards(top))


def threads_spoken_for(tops: Iterable[FrameType]) -> dict[object, int]:
    """For each `ThreadPoolExecutor`, how many more of its threads are between jobs than it counts as idle."""
    waiting = Counter(top.f_locals["executor_reference"]() for top in tops if top.f_code is pool._worker.__code__)
    return {executor: count - executor._idle_semaphore._value for executor, count in waiting.items() if executor}


def future_being_wrapped(caller: FrameType) -> "Future[Any] | None":
    """The argument of `asyncio.wrap_future`, if that is the caller."""
    if caller.f_code is asyncio.wrap_future.__code__:
        return caller.f_locals.get("future")
    return None


def reply_to(callback: object) -> "Future[Any] | None":
    """The future by which a callback of `run_coroutine_threadsafe` or `anyio.from_thread` answers its thread."""
    for cell in getattr(callback, "__closure__", None) or ():
        with suppress(ValueError):  # The cell is empty.
            if isinstance(cell.cell_contents, Future):
                return cell.cell_contents
    return None


def coroutines_of_as_completed(caller: FrameType) -> list[Any]:
    """The coroutines given to `asyncio.as_completed`, in their order, if it is the caller. A generator is used up."""
    for frame in _outwards(caller):
        if frame.f_globals is not vars(asyncio.tasks):
            break
        name = _AS_COMPLETED_ARGUMENT.get(frame.f_code.co_qualname)
        if name:
            return [each for each in dict.fromkeys(frame.f_locals.get(name, ())) if asyncio.iscoroutine(each)]
    return []


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back
