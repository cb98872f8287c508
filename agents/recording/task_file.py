"""A recording of tasks: a header, and then a line for each call and each HTTP exchange as it ends.

A run that goes on from a store adds another header, and its own lines.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, TypeAdapter

from relevo.agents.recording.file import read_lines
from relevo.agents.recording.identity import source_label
from relevo.agents.recording.lines import FORMAT, HttpLine, Line, Seconds
from relevo.agents.recording.migration import Format1
from relevo.agents.state import MODEL
from relevo.schemas.errors import InputError
from relevo.schemas.outcome import ErrorKind


class TasksHeader(Line):
    recording: Literal[2]
    tasks: list[str]
    environment: dict[str, str] = Field({})
    """A placeholder for each key, as a client wants one even in a replay."""


class VersionLine(Line):
    """A source has this version, from the end of the call on the line before."""

    line: Literal["version"]
    source: str
    version: str | None


class RecordedError(Line):
    """A tool's exception, and how it was classified."""

    kind: ErrorKind
    message: str
    retry_after: Seconds | None = None
    classes: list[str] = Field([])
    """Its class and bases, nearest first."""
    args: Any = None
    attributes: Any = None


class _OfATask(Line):
    task: str = ""
    attempt: int = 1
    tool: str = ""
    inside: str | None = None
    """The tool that made this call, if one did."""
    overlaps: NonNegativeInt = 0
    """How many of the calls and exchanges above this one ended after it began."""


class RequestLine(HttpLine, _OfATask):
    """An exchange. `tool` names the call that it was inside, and is empty for an unmarked one that is no model's."""


class CallLine(_OfATask):
    """A tool's call, or that of a model which uses no HTTP."""

    line: Literal["call"]
    source: str | None = None
    effect: bool = False
    arguments: Any = None
    parts: list[str] | None = None
    """What a model was sent: see `parts.py`."""
    variant: str | None = None
    """A digest of what else tells it from a call with the same arguments."""
    seconds: Seconds
    requests: NonNegativeInt = 0
    nested: bool = False
    """A replay runs its function. It had calls inside it, or is a model's stream that starts when it is read."""
    cancelled: bool = False
    error: RecordedError | None = None
    lost: list[str] = Field([])
    """The types in its result that could not be kept."""
    result: Any = None

    @property
    def nulls(self) -> tuple[str, ...]:
        return () if self.error or self.cancelled or self.nested else ("result",)


Entry = CallLine | RequestLine
_LINES: TypeAdapter[Entry | VersionLine] = TypeAdapter(Annotated[Entry | VersionLine, Field(discriminator="line")])


@dataclass(eq=False)
class Recording:
    """A loaded file. An entry is known by its place in `entries`."""

    path: str
    tasks: set[str] = field(default_factory=set)
    entries: list[Entry] = field(default_factory=list)
    versions: dict[str, list[tuple[int, str | None]]] = field(default_factory=dict)
    """Each source's versions, with the entry that each came after."""
    environment: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def check_tasks(self, ids: Iterable[str]) -> None:
        if self.tasks.isdisjoint(ids):
            theirs = ", ".join(sorted(self.tasks)[:8]) or "none"
            raise InputError(f"{self.path}: this recording was made by other tasks ({theirs}); record these tasks")


def load_recording(path: str | os.PathLike[str]) -> Recording:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"`recording` is a {type(path).__name__}; give the path of a file that record= wrote")
    loader = _Loader(os.fspath(path))
    loader.recording.warnings = read_lines(path, loader.take)
    return loader.recording


class _Loader:
    def __init__(self, path: str) -> None:
        self.recording = Recording(path)
        self._old: Format1 | None = None
        self._last = -1
        """The last entry that every replay plays. An exchange inside a tool is not one."""

    def take(self, data: Any, place: str) -> None:
        if "recording" in data:
            self._begin(data, place)
            return
        line, recording = _LINES.validate_python(self._old.line(data, place) if self._old else data), self.recording
        if isinstance(line, VersionLine):
            recording.versions.setdefault(source_label(line.source), []).append((self._last, line.version))
            return
        if isinstance(line, CallLine) and not line.model_fields_set & {"result", "error", "cancelled", "nested"}:
            raise InputError(f"{place}: the recording is damaged (a call has no result); restore it, or record again")
        if isinstance(line, CallLine) or line.tool in ("", MODEL):
            self._last = len(recording.entries)
        recording.entries.append(line)

    def _begin(self, data: Any, place: str) -> None:
        if isinstance(data["recording"], int) and data["recording"] > FORMAT:
            found = repr(data["recording"])[:20]
            raise InputError(f"{place}: format {found} is newer than this release's {FORMAT}; upgrade Relevo")
        if "program" in data:
            raise InputError(f"{place}: this is a program's recording; replay it with `relevo explore PROGRAM.py`")
        self._old = Format1() if data["recording"] == 1 else None
        header = TasksHeader.model_validate(data | {"recording": FORMAT} if self._old else data)
        self.recording.tasks.update(header.tasks)
        self.recording.environment |= header.environment
