"""Which of a list of tasks may run next, and when.

A task is open while it needs another attempt. It is ready when it is open and no task before it, at any distance, is.
A session serves one task at a time, so a round takes the first ready task of each session.

A round must cost what it starts, and not what is waiting. So each task counts its blockers: the tasks just before it
that are open, or are blocked themselves. When a task opens or closes, the change spreads through the closed tasks after
it, and stops at the open ones.
"""

import graphlib
import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Protocol

from relevo.agents.state import TaskState
from relevo.schemas.errors import NestedInputError, unknown

_FIRST_BACKOFF_S = 0.5
_MAX_DOUBLINGS = 16


def earliest_start(task: TaskState) -> float:
    """A retry waits for the error's `retry_after`, or else twice as long as the retry before it."""
    failure = task.last_failure
    if failure is None:
        return 0.0
    if failure.retry_after is not None:
        return failure.t + failure.retry_after
    return failure.t + _FIRST_BACKOFF_S * 2.0 ** min(failure.failures_before, _MAX_DOUBLINGS)


class TaskQueue:
    """Orders sibling tasks. Inside, a task goes by its place in the list."""

    def __init__(self, tasks: Sequence[TaskState], is_open: Callable[[TaskState], bool]) -> None:
        self._tasks = tasks
        self._is_open = is_open
        self._places = {task.path: place for place, task in enumerate(tasks)}
        self._dependents: defaultdict[int, list[int]] = defaultdict(list)
        self._open: set[int] = set()
        self._blockers = [0] * len(tasks)
        self._ready: defaultdict[str, list[int]] = defaultdict(list)
        """A heap for each session. An entry may have been blocked or closed since, so `take` checks it again."""
        for place, task in enumerate(tasks):
            for path in task.spec.after:
                self._dependents[self._places[path]].append(place)
        for task in tasks:
            self.update(task)

    @property
    def has_open_tasks(self) -> bool:
        return bool(self._open)

    def __contains__(self, task: TaskState) -> bool:
        return task.path in self._places

    def take(self) -> list[TaskState]:
        """The next round's tasks, in the order declared. Each must be passed to `update` when it has run."""
        taken = []
        for session, queue in list(self._ready.items()):
            while queue:
                place = heapq.heappop(queue)
                if place in self._open and not self._blockers[place]:
                    taken.append(place)
                    break
            if not queue:
                del self._ready[session]
        return [self._tasks[place] for place in sorted(taken)]

    def update(self, task: TaskState) -> list[TaskState]:
        """Takes note of whether a task is open now. Returns the closed tasks that this has unblocked."""
        place = self._places[task.path]
        was_open, is_open = place in self._open, self._is_open(task)
        if is_open:
            self._open.add(place)
            self._offer(place)
        else:
            self._open.discard(place)
        if was_open == is_open or self._blockers[place]:
            return []
        if is_open:
            self._block_dependents(place)
            return []
        return self._unblock_dependents(place)

    def _block_dependents(self, start: int) -> None:
        queue = [start]
        for place in queue:
            for dependent in self._dependents.get(place, ()):
                self._blockers[dependent] += 1
                if self._blockers[dependent] == 1 and dependent not in self._open:
                    queue.append(dependent)

    def _unblock_dependents(self, start: int) -> list[TaskState]:
        queue = [start]
        for place in queue:
            for dependent in self._dependents.get(place, ()):
                self._blockers[dependent] -= 1
                if dependent in self._open:
                    self._offer(dependent)
                elif self._blockers[dependent] == 0:
                    queue.append(dependent)
        return [self._tasks[place] for place in queue[1:]]

    def _offer(self, place: int) -> None:
        if not self._blockers[place]:
            heapq.heappush(self._ready[self._tasks[place].spec.session], place)


class Sibling(Protocol):
    """A task, or a script for one, among those that run side by side."""

    @property
    def id(self) -> str: ...
    @property
    def after(self) -> Sequence[str]: ...


def check_order(siblings: Sequence[Sibling]) -> None:
    """Refuses a repeated id, an `after` that names no sibling, and a cycle."""
    places: dict[str, int] = {}
    for place, task in enumerate(siblings):
        if places.setdefault(task.id, place) != place:
            raise NestedInputError(f"duplicate task id {task.id!r}; give each task its own", (place, "id"))
    in_order = True
    for place, task in enumerate(siblings):
        for index, name in enumerate(task.after):
            if name not in places:
                problem = f"task {task.id!r} comes after an {unknown('task', name, places)}"
                raise NestedInputError(problem, (place, "after", index))
            if places[name] >= place:
                in_order = False
    if in_order:  # Each task comes after earlier ones only, so there can be no cycle.
        return
    try:
        graphlib.TopologicalSorter({task.id: task.after for task in siblings}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        shown = " -> ".join(cycle if len(cycle) < 10 else [*cycle[:8], "...", cycle[-1]])
        problem = f"tasks wait for each other in a cycle ({shown}); remove one `after`"
        raise NestedInputError(problem, (places[cycle[0]], "after")) from None
