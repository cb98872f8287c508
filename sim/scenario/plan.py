"""What to simulate: a bundled scenario, a scenario file or Python tasks, with any changes to its settings."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from relevo.agents.recording import Recording, load_recording
from relevo.agents.runtime import Task, check_faults, check_tasks, task_paths
from relevo.agents.user_code import blamed, is_reference, load_object
from relevo.schemas.errors import InputError, NestedInputError, unknown
from relevo.schemas.fault import Fault, parse_faults
from relevo.schemas.file_kinds import refuse_other_kinds
from relevo.schemas.scenario import Scenario, Script
from relevo.schemas.settings import Event, Settings, with_changes
from relevo.schemas.text import encodable
from relevo.schemas.validation import explained
from relevo.sim.scenario.reading import read_text
from relevo.sim.scenario.validate import check_scripts, walk
from relevo.sim.scenario.yaml_loader import Document

Target = str | os.PathLike[str] | Mapping[str, Any] | Iterable[Task] | Callable[[], Iterable[Task]]

MAX_FILE_BYTES = 16 * 2**20
_BUNDLED = Path(__file__).parent / "bundled"


@dataclass(frozen=True)
class Plan:
    """Settings, and either scripts or a function that gives Python tasks anew for each run."""

    settings: Settings
    scripts: Sequence[Script] = ()
    make_tasks: Callable[[], Sequence[Task]] | None = None
    recording: Recording | None = None
    is_guarded: bool = False

    def python_tasks(self) -> Sequence[Task] | None:
        """The tasks for one run, or None if the plan has scripts."""
        if self.make_tasks is None:
            return None
        tasks = self.make_tasks()
        if self.settings.faults:
            check_faults(self.settings.faults, dict(task_paths(tasks)))
        if self.recording:
            self.recording.check_tasks(task.id for task in tasks)
        return tasks

    def with_recording(self, path: str | os.PathLike[str] | None) -> "Plan":
        """A plan whose calls are answered from a recording, if one is given."""
        if path is None:
            return self
        if self.make_tasks is None:
            raise InputError(f"{path}: a scenario's steps are not replayed; give the Python tasks that were recorded")
        return replace(self, recording=load_recording(path))

    def guarded(self, *, unless: bool) -> "Plan":
        """A plan whose Python tasks are stopped before their first side effect."""
        return replace(self, is_guarded=self.make_tasks is not None and not unless)

    def with_settings(self, changes: Mapping[str, object]) -> "Plan":
        """A plan with some settings changed, each named by a dotted key such as `model.trust_stale`."""
        if not changes:
            return self
        return replace(self, settings=with_changes(self.settings, changes))._checked()

    def adding(self, faults: Iterable[str | Fault] = (), events: Iterable[Mapping[str, Any] | Event] = ()) -> "Plan":
        """A plan with more faults and events."""
        events = [events] if isinstance(events, Mapping) else events
        with explained(Event):
            more = {
                "faults": self.settings.faults + parse_faults(faults),
                "events": self.settings.events + tuple(map(Event.model_validate, events)),
            }
        return replace(self, settings=self.settings.model_copy(update=more))._checked()

    def _checked(self) -> "Plan":
        if self.scripts and self.settings.faults:
            check_faults(self.settings.faults, {path: False for path, _ in walk(self.scripts)})
        return self


def bundled() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_BUNDLED.glob("*.yaml"))}


def load_plan(target: Target) -> Plan:
    if isinstance(target, str | os.PathLike):
        return _load_named(os.fspath(target))
    if isinstance(target, Mapping):
        with _located(lambda path: "scenario" + "".join(f"[{part!r}]" for part in path)):
            return _from_data(target, "")
    if callable(target):
        return Plan(Settings(), make_tasks=lambda: check_tasks(target()))
    tasks = check_tasks(target)
    return Plan(Settings(), make_tasks=lambda: tasks)


def _load_named(name: str) -> Plan:
    if is_reference(name):
        return _from_python(name)
    scenarios = bundled()
    path = scenarios[name] if name in scenarios and not os.path.isfile(name) else Path(name)
    if not os.path.exists(path):
        if path.suffix or len(path.parts) > 1:
            nearby = [
                str(file) for file in path.parent.glob("*.*") if file.suffix.lower() in (".yaml", ".yml", ".json")
            ]
            raise InputError(f"{name}: {unknown('file', name, [*sorted(nearby), *scenarios])}")
        raise InputError(unknown("scenario", name, scenarios))
    refuse_other_kinds(path, "scenario")
    document = Document(name, read_text(path, MAX_FILE_BYTES))
    with _located(document.place):
        return _from_data(document.data, encodable(path.stem))


def _from_data(data: object, default_name: str) -> Plan:
    if not isinstance(data, Mapping):
        raise NestedInputError("this is not a scenario; start it with `tasks:` and a list of tasks, each with an id")
    with explained(Scenario):
        scenario = Scenario.model_validate({"name": default_name, **data})
    check_scripts(scenario.tasks)
    settings = Settings(**{key: value for key, value in scenario if key != "tasks"})
    return Plan(settings, scenario.tasks)._checked()


def _from_python(reference: str) -> Plan:
    found = load_object(reference)

    def make_tasks() -> Sequence[Task]:
        with blamed(reference, "it should be a list of tasks, or a function without arguments that returns one"):
            return check_tasks(found() if callable(found) else found)

    if isinstance(found, Iterator):
        found = list(found)
    return Plan(Settings(name=encodable(os.path.basename(reference))), make_tasks=make_tasks)


@contextmanager
def _located(place: Callable[[tuple[str | int, ...]], str]) -> Iterator[None]:
    try:
        yield
    except NestedInputError as error:
        raise InputError(f"{place(error.path)}: {error}") from None
