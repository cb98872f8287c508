"""Taking memory addresses out of the order in which things happen.

asyncio and anyio keep tasks in sets, and a set of ordinary objects is ordered by their addresses.
"""

import asyncio
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

_MIN_TASKS_KEPT = 100


class NumberedFuture(asyncio.Future[Any]):
    """Hashed by its number, so that the sets of `asyncio.wait` have the same order in every run."""

    def __init__(self, number: int, **options: Any) -> None:
        self._number = number
        super().__init__(**options)

    def __hash__(self) -> int:
        return self._number


class NumberedTask(asyncio.Task[Any]):
    """Hashed by its number, as `NumberedFuture` is."""

    def __init__(self, number: int, coro: Any, **options: Any) -> None:
        self._number = number
        super().__init__(coro, **options)

    def __hash__(self) -> int:
        return self._number


class LiveTasks:
    """The tasks of one loop. Those that have finished are forgotten from time to time."""

    def __init__(self) -> None:
        self.births: dict[Any, int] = {}
        """Each task's number, in the order of their creation."""
        self.made = 0
        self._forget_at = _MIN_TASKS_KEPT

    def add(self, task: "asyncio.Task[Any]") -> None:
        self.births[task] = self.made
        self.made += 1
        if len(self.births) > self._forget_at:
            self.births = {each: birth for each, birth in self.births.items() if not each.done()}
            self._forget_at = 2 * len(self.births) + _MIN_TASKS_KEPT

    def unfinished(self) -> list["asyncio.Task[Any]"]:
        return [task for task in self.births if not task.done()]


def task_of(handle: Any) -> object:
    """The task that a handle resumes, if it resumes one."""
    owner = getattr(handle._callback, "__self__", None)
    return owner if isinstance(owner, asyncio.Task) else None


def order_cancellations(handles: list[Any], births: Mapping[Any, int]) -> Iterator[Any]:
    """Sorts the tasks that one anyio cancel scope woke by their creation, and moves no other callback."""
    for scope, group in itertools.groupby(handles, _cancelling_scope):
        woken = list(group)
        if scope and len(woken) > 1:
            # A future may have other callbacks beside its task's. They move together.
            by_future = {id(each._args[0]): births[task_of(each)] for each in woken if task_of(each) in births}
            woken.sort(key=lambda each: by_future.get(id(each._args[0]), math.inf))
        yield from woken


def _cancelling_scope(handle: Any) -> str | None:
    if handle._args and isinstance(handle._args[0], asyncio.Future):
        message = getattr(handle._args[0], "_cancel_message", None)
        if isinstance(message, str) and message.startswith("Cancelled via cancel scope"):
            return message
    return None
