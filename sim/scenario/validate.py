"""The checks that a schema cannot make: a scenario's tasks can be ordered, and each can see the keys that it needs.

A task sees the keys written by its own earlier steps, by the tasks that it comes `after`, and earlier in its session.
It also sees all that its parent saw or wrote. One pass over the tasks, in the order that they run, checks every need.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter

from relevo.agents.runtime import check_order
from relevo.schemas.errors import KeyPath, NestedInputError, unknown
from relevo.schemas.scenario import Script


def check_scripts(scripts: Sequence[Script]) -> None:
    """Raises `NestedInputError` at the first problem."""
    _Visibility(scripts).check(scripts, ("tasks",), 0)


def walk(scripts: Sequence[Script], prefix: str = "") -> Iterator[tuple[str, Script]]:
    """Every task at any depth, with its path."""
    for script in scripts:
        yield prefix + script.id, script
        if script.subtasks or script.alternatives:
            yield from walk(script.subtasks + script.alternatives, f"{prefix}{script.id}/")


class _Visibility:
    """Tracks the keys that each task sees. A set of keys is a bit mask, which is cheap to copy along a long chain."""

    def __init__(self, scripts: Sequence[Script]) -> None:
        self._scripts = scripts
        needs = (need for _, script in walk(scripts) for _, need in _outside_needs(script))
        self._bits = {key: index for index, key in enumerate(dict.fromkeys(needs))}

    def check(self, siblings: Sequence[Script], path: KeyPath, inherited: int) -> int:
        """Checks tasks that start out seeing `inherited`. Returns the keys that they and their subtasks write."""
        try:
            check_order(siblings)
        except NestedInputError as error:
            raise NestedInputError(str(error), path + error.path) from None
        passed_on: dict[str, int] = {}
        in_session: defaultdict[str, int] = defaultdict(int)
        all_written = 0
        for index in _running_order(siblings):
            script = siblings[index]
            before = 0
            for name in script.after:
                before |= passed_on[name]
            session = script.session or script.id
            written = self._check_task(script, (*path, index), inherited | before | in_session[session])
            passed_on[script.id] = before | written
            in_session[session] |= before | written
            all_written |= written
        return all_written

    def _check_task(self, script: Script, path: KeyPath, visible: int) -> int:
        for index, need in _outside_needs(script):
            if not visible & (1 << self._bits[need]):
                raise NestedInputError(self._why_unseen(script, need), (*path, "steps", index, "needs"))
        for index, branch in enumerate(script.alternatives):
            if branch.after or branch.session:
                problem = f"alternatives cannot see each other; move this to the task {script.id!r}"
                raise NestedInputError(problem, (*path, "alternatives", index, "after" if branch.after else "session"))
        written = 0
        for step in script.steps:
            if step.key in self._bits:
                written |= 1 << self._bits[step.key]
        for name, children in (("subtasks", script.subtasks), ("alternatives", script.alternatives)):
            if children:
                written |= self.check(children, (*path, name), visible | written)
        return written

    def _why_unseen(self, script: Script, need: str) -> str:
        writers = {step.key: path for path, other in walk(self._scripts) for step in other.steps if step.key}
        if need not in writers:
            return f"task {script.id!r} needs an {unknown('key', need, writers)}"
        if any(step.key == need for step in script.steps):
            return f"a step of {script.id!r} needs {need!r} before it is written; put that step first"
        return (
            f"task {script.id!r} can never see {need!r}; use `after` to put it after {writers[need]!r}, which writes it"
        )


def _outside_needs(script: Script) -> Iterator[tuple[int, str]]:
    """Each need that no earlier step of the task meets, with the index of its step."""
    own = set()
    for index, step in enumerate(script.steps):
        yield from ((index, need) for need in step.needs if need not in own)
        own.add(step.key)


def _running_order(siblings: Sequence[Script]) -> Iterator[int]:
    indexes = {script.id: index for index, script in enumerate(siblings)}
    sorter = TopologicalSorter({indexes[script.id]: [indexes[name] for name in script.after] for script in siblings})
    sorter.prepare()
    while ready := sorted(sorter.get_ready()):
        yield from ready
        sorter.done(*ready)
