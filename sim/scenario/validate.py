"""What a schema cannot say of a scenario's tasks: that they can be ordered, and can see what they need."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter

from relevo.agents.runtime.task import check_order
from relevo.schemas.errors import NestedInputError, unknown
from relevo.schemas.scenario import Script

Path = tuple[str | int, ...]


def check_scripts(scripts: Sequence[Script]) -> None:
    _Visibility(scripts).check(scripts, ("tasks",), 0)


def walk(scripts: Sequence[Script], prefix: str = "") -> Iterator[tuple[str, Script]]:
    """Every task at any depth, with its path."""
    for script in scripts:
        yield prefix + script.id, script
        if script.subtasks or script.alternatives:
            yield from walk(script.subtasks + script.alternatives, f"{prefix}{script.id}/")


class _Visibility:
    """Sets of keys are bits of an integer, so a long chain of tasks is not copied once for each of its links."""

    def __init__(self, scripts: Sequence[Script]) -> None:
        self._scripts = scripts
        borrowed = (need for _, script in walk(scripts) for _, need in _borrowed(script))
        self._bits = {key: place for place, key in enumerate(dict.fromkeys(borrowed))}

    def check(self, siblings: Sequence[Script], path: Path, inherited: int) -> int:
        """Checks tasks that start out seeing `inherited`. Returns the keys that they and their subtasks write."""
        try:
            check_order(siblings)
        except NestedInputError as error:
            raise NestedInputError(str(error), path + error.path) from None
        handed_on: dict[str, int] = {}
        in_session: defaultdict[str, int] = defaultdict(int)
        everything = 0
        for place in _running_order(siblings):
            script, before = siblings[place], 0
            for name in script.after:
                before |= handed_on[name]
            session = script.session or script.id
            written = self._check_task(script, (*path, place), inherited | before | in_session[session])
            handed_on[script.id] = before | written
            in_session[session] |= before | written
            everything |= written
        return everything

    def _check_task(self, script: Script, path: Path, visible: int) -> int:
        for place, need in _borrowed(script):
            if not visible >> self._bits[need] & 1:
                raise NestedInputError(self._why_unseen(script, need), (*path, "steps", place, "needs"))
        for place, branch in enumerate(script.alternatives):
            if branch.after or branch.session:
                problem = f"alternatives cannot see each other; move this to the task {script.id!r}"
                raise NestedInputError(problem, (*path, "alternatives", place, "after" if branch.after else "session"))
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


def _borrowed(script: Script) -> Iterator[tuple[int, str]]:
    """Each need that no earlier step of the task meets, with the place of its step."""
    own = set()
    for place, step in enumerate(script.steps):
        yield from ((place, need) for need in step.needs if need not in own)
        own.add(step.key)


def _running_order(siblings: Sequence[Script]) -> Iterator[int]:
    places = {script.id: place for place, script in enumerate(siblings)}
    sorter = TopologicalSorter({places[script.id]: [places[name] for name in script.after] for script in siblings})
    sorter.prepare()
    while ready := sorted(sorter.get_ready()):
        yield from ready
        sorter.done(*ready)
