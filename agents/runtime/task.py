"""A unit of work for a subagent, and the checks on a list of them."""

from __future__ import annotations

import graphlib
import inspect
import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Protocol

from relevo.schemas.duration import parse_duration
from relevo.schemas.errors import InputError, NestedInputError, unknown
from relevo.schemas.settings import DEFAULT_MAX_ATTEMPTS, DEFAULT_TIMEOUT_S, check_task_id
from relevo.schemas.text import encodable

if TYPE_CHECKING:
    from relevo.agents.runtime.api import Context

MAX_DEPTH = 50


class Task:
    """Work for one subagent: an async `body` that takes a `Context`, or competing `alternatives`.

    `timeout` limits each attempt, and None lifts it. `expects` names the keys that must be held for the task to be
    complete. `after` names the tasks beside it that must end first, and whose claims it is handed. `session` names the
    session to go on in, if not its own.
    """

    __slots__ = ("after", "alternatives", "body", "expects", "id", "max_attempts", "session", "timeout")

    _needs_every_subtask = False

    def __init__(
        self,
        id: str,
        body: Callable[[Context], Awaitable[object]] | None = None,
        *,
        timeout: float | str | timedelta | None = DEFAULT_TIMEOUT_S,
        expects: Iterable[str] = (),
        after: Iterable[str] = (),
        session: str | None = None,
        max_attempts: int = DEFAULT_MAX_ATTEMPTS,
        alternatives: Iterable[Task] = (),
    ) -> None:
        self.id = check_task_id(id)
        self.body = body
        self.session = session and encodable(session)
        self.max_attempts = max_attempts
        try:
            self.expects = names(expects)
            self.after = names(after)
            self.timeout = math.inf if timeout in (None, math.inf) else parse_duration(timeout)
            self.alternatives = check_tasks(alternatives) if alternatives else ()
            self._check()
        except InputError as error:
            raise InputError(f"task {id!r}: {error}") from None

    def _check(self) -> None:
        if (self.body is None) == (not self.alternatives):
            raise InputError("give it either a body or alternatives")
        if self.body is not None and not callable(self.body):
            raise InputError("its body is not callable; pass the async function itself, without calling it")
        if not isinstance(self.max_attempts, int) or self.max_attempts < 1 or self.timeout == 0:
            raise InputError("it could never run; max_attempts must be 1 or more, and timeout above 0")
        if any(branch.after or branch.session for branch in self.alternatives):
            raise InputError("alternatives cannot see each other; move their after and session to this task")

    def __repr__(self) -> str:
        return f"Task({self.id!r})"


class Sibling(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def after(self) -> Sequence[str]: ...


def names(given: Iterable[str]) -> tuple[str, ...]:
    """Names without repeats. A lone string is one name, not a name for each of its letters."""
    if not given:
        return ()
    if not hasattr(given, "__iter__"):
        raise InputError(f"expected a list of names or texts, but found {given!r}; put strings in a list")
    return (encodable(given),) if isinstance(given, str) else tuple(dict.fromkeys(map(encodable, given)))


def check_tasks(given: object) -> tuple[Task, ...]:
    """`given` as tasks that can run side by side."""
    if inspect.iscoroutine(given):
        given.close()
        raise InputError("expected a list of tasks, but found a coroutine; make the tasks in a plain function")
    tasks = tuple(given) if isinstance(given, Iterable) else (given,)
    for task in tasks:
        if not isinstance(task, Task):
            raise InputError(f"expected a list of tasks, but found a {type(task).__name__}; use relevo.Task(id, body)")
    check_order(tasks)
    return tasks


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
            in_order &= places[name] < place
    if in_order:
        return
    try:
        graphlib.TopologicalSorter({task.id: task.after for task in siblings}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        shown = " -> ".join(cycle if len(cycle) < 10 else [*cycle[:8], "...", cycle[-1]])
        problem = f"tasks wait for each other in a cycle ({shown}); remove one `after`"
        raise NestedInputError(problem, (places[cycle[0]], "after")) from None
