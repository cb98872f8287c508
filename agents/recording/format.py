"""The recording's file: JSON Lines, with a header, and then a line for each call as it ends and each new version.

A model request repeats most of the one before it. So its *parts* are numbered as they first appear, and its line has
only the parts that it `adds`, and the numbers of all that it `holds`. A run that goes on from a store appends a new
header, and the numbers start again from there.
"""

import json
import os
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from relevo.agents.recording.file import read_lines
from relevo.agents.recording.lines import FORMAT as NEWEST_FORMAT
from relevo.schemas.errors import InputError
from relevo.schemas.outcome import ErrorKind
from relevo.schemas.secrets import scrub_text

FORMAT: Literal[1] = 1


class _Line(BaseModel):
    """A misspelt field must not pass for one that was left out."""

    model_config = ConfigDict(extra="forbid")


class Header(_Line):
    """Begins what one process recorded."""

    recording: Literal[1]
    tasks: list[str]


class Version(_Line):
    """A source has this version, from the end of the call on the line before."""

    source: str
    version: str | None


class Request(_Line):
    """What a model was sent."""

    adds: list[str] = []
    holds: str = Field(pattern=r"^(\d{1,9}(-\d{1,9})?(,\d{1,9}(-\d{1,9})?)*)?$")
    prompt: str | None = None
    """A digest of how its last prompt began."""


class Raised(_Line):
    """An exception, and how it was classified."""

    kind: ErrorKind
    message: str
    retry_after: float | None = Field(None, ge=0, allow_inf_nan=False)
    classes: list[str] = []
    """Its class and bases, nearest first."""
    args: Any = None
    attributes: Any = None


class Recorded(_Line):
    """One call."""

    task: str
    tool: str
    source: str | None = None
    inside: str | None = None
    """The tool that made this call, if one did."""
    arguments: Any = None
    request: Request | None = None
    variant: str | None = None
    """A digest of what else tells it from a call with the same arguments."""
    seconds: float = Field(ge=0, allow_inf_nan=False)
    nested: bool = False
    """It had calls inside it and is no effect, so a replay runs its function."""
    cancelled: bool = False
    error: Raised | None = None
    lost: list[str] = []
    """The types in its result that could not be kept."""
    result: Any = None

    @property
    def has_result(self) -> bool:
        return not (self.error or self.cancelled or self.nested)


@dataclass
class Recording:
    """A loaded file. Calls are known by their place in `calls`."""

    path: str
    tasks: set[str] = field(default_factory=set)
    calls: list[Recorded] = field(default_factory=list)
    parts: dict[str, int] = field(default_factory=dict)
    """A number for each part of a request."""
    holds: dict[int, int] = field(default_factory=dict)
    """For each model request, its parts, as the bits of a number."""
    versions: dict[str, list[tuple[int, str | None]]] = field(default_factory=dict)
    """Each source's versions, with the call that each came after."""
    warnings: list[str] = field(default_factory=list)

    def bits(self, parts: Iterable[str]) -> int:
        """Leaves out those that the recording does not have."""
        return sum(1 << self.parts[part] for part in set(parts) if part in self.parts)

    def check_tasks(self, ids: Iterable[str]) -> None:
        if self.tasks.isdisjoint(ids):
            theirs = ", ".join(sorted(self.tasks)[:8]) or "none"
            raise InputError(f"{self.path}: this recording was made by other tasks ({theirs}); record these tasks")


def encode(line: BaseModel) -> bytes:
    fields = {name: value for name, value in line if value != type(line).model_fields[name].default}
    if isinstance(line, Recorded) and line.has_result:
        fields["result"] = line.result
    text = json.dumps(fields, ensure_ascii=False, default=lambda part: part.model_dump(exclude_defaults=True))
    return text.encode(errors="backslashreplace") + b"\n"


def source_label(source: str) -> str:
    """A source with no credential in it. A short checksum keeps apart two sources that differ only in theirs."""
    scrubbed = scrub_text(source)
    return source if scrubbed == source else f"{scrubbed} {zlib.crc32(source.encode()) % 2**16:04x}"


def as_ranges(numbers: Iterable[int]) -> str:
    """As in "0-4,7"."""
    ranges: list[list[int]] = []
    for number in sorted(numbers):
        if ranges and ranges[-1][-1] == number - 1:
            ranges[-1][1:] = [number]
        else:
            ranges.append([number])
    return ",".join("-".join(map(str, each)) for each in ranges)


def load_recording(path: str | os.PathLike[str]) -> Recording:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"`recording` is a {type(path).__name__}; give the path of a file that record= wrote")
    loader = _Loader(os.fspath(path))
    loader.recording.warnings = read_lines(path, loader.take)
    return loader.recording


class _Loader:
    """Builds a `Recording`, line by line."""

    def __init__(self, path: str) -> None:
        self.recording = Recording(path)
        self._numbers: list[int] = []
        """For each part since the last header, its number in the whole recording."""

    def take(self, data: Any, place: str) -> None:
        recording = self.recording
        if "recording" in data:
            if data["recording"] == NEWEST_FORMAT and "program" in data:
                raise InputError(f"{place}: this is a program's recording; replay it with `relevo explore PROGRAM.py`")
            if isinstance(data["recording"], int) and data["recording"] > NEWEST_FORMAT:
                found = repr(data["recording"])[:20]
                raise InputError(
                    f"{place}: format {found} is newer than this release's {NEWEST_FORMAT}; upgrade Relevo"
                )
            recording.tasks.update(Header.model_validate(data).tasks)
            self._numbers = []
        elif "version" in data:
            seen = Version.model_validate(data)
            recording.versions.setdefault(source_label(seen.source), []).append(
                (len(recording.calls) - 1, seen.version)
            )
        else:
            call = Recorded.model_validate(data)
            if call.has_result and "result" not in data:
                raise InputError(
                    f"{place}: the recording is damaged (a call has no result); restore it, or record again"
                )
            if call.request:
                recording.holds[len(recording.calls)] = self._bits(call.request, place)
            recording.calls.append(call)

    def _bits(self, request: Request, place: str) -> int:
        parts = self.recording.parts
        self._numbers += [parts.setdefault(scrub_text(part), len(parts)) for part in request.adds]
        bits = 0
        for each in filter(None, request.holds.split(",")):
            first, _, last = each.partition("-")
            if int(last or first) >= len(self._numbers):
                raise InputError(f"{place}: the recording is damaged (an earlier request is missing); record again")
            for number in self._numbers[int(first) : int(last or first) + 1]:
                bits |= 1 << number
        return bits
