"""Checking that each fault is aimed at a task that may exist."""

from collections.abc import Iterable, Iterator

from relevo.agents.calls import glob
from relevo.agents.runtime.api import Task
from relevo.schemas.errors import NestedInputError, unknown
from relevo.schemas.fault import Fault


def check_faults(faults: Iterable[Fault], paths: dict[str, bool]) -> None:
    """Refuses a fault that names no task. `paths` says of each known task whether it may have unknown subtasks."""
    for place, fault in enumerate(faults):
        if fault.task in paths:
            continue
        pattern = glob(fault.task)
        head, star, _ = fault.task.partition("*")
        could_match = any(
            pattern.fullmatch(path)
            or (is_open and (head.startswith(f"{path}/") or (star and f"{path}/".startswith(head))))
            for path, is_open in paths.items()
        )
        if not could_match:
            raise NestedInputError(f"in fault {str(fault)!r}, {unknown('task', fault.task, paths)}", ("faults", place))


def task_paths(tasks: Iterable[Task], prefix: str = "") -> Iterator[tuple[str, bool]]:
    """The path of each Python task, and whether it has a body, which may delegate."""
    for task in tasks:
        yield prefix + task.id, task.body is not None
        yield from task_paths(task.alternatives, f"{prefix}{task.id}/")
