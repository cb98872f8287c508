"""Loading a recording, of tasks or of a program. Nothing is imported or run."""

import json
import os
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import ValidationError

from relevo.agents.recording import file
from relevo.agents.recording.identity import source_label
from relevo.agents.recording.lines import (
    FORMAT,
    LINES,
    CallLine,
    EndLine,
    Entry,
    HeaderLine,
    HttpLine,
    SubprocessLine,
    UnreplayableLine,
    VersionLine,
)
from relevo.agents.recording.migration import Format1
from relevo.agents.wire import Exchange, conversation_of, is_telemetry
from relevo.schemas.errors import InputError
from relevo.schemas.file_kinds import FilePath, kind_of, refuse_other_kinds

_PIECE_BYTES = 16 * 2**20
"""A longer file or line is searched for damage before it is held in memory."""


@dataclass(eq=False)
class Recording:
    """A loaded file. Its secrets have been scrubbed."""

    path: str
    header: HeaderLine = field(default_factory=HeaderLine)
    """If it has several, this one has the tasks and variables of all."""
    entries: list[Entry] = field(default_factory=list)
    """In the order in which they ended."""
    versions: dict[str, list[tuple[int, str | None]]] = field(default_factory=dict)
    """Each source's versions, with the position of the entry that each came after."""
    restarts: list[int] = field(default_factory=list)
    """For each run that went on from a store, the position of its first entry."""
    subprocesses: list[SubprocessLine] = field(default_factory=list)
    unreplayable: list[UnreplayableLine] = field(default_factory=list)
    end: EndLine = field(default_factory=lambda: EndLine(exit=0))
    has_ended: bool = False
    warnings: list[str] = field(default_factory=list)

    def exchanges(self) -> list[Exchange]:
        """In the order in which they started."""
        found = (entry.exchange() for entry in self.entries if isinstance(entry, HttpLine))
        return sorted(found, key=lambda exchange: exchange.started)

    def check_tasks(self, ids: Iterable[str]) -> None:
        if set(self.header.tasks).isdisjoint(ids):
            theirs = ", ".join(sorted(set(self.header.tasks))[:8]) or "none"
            raise InputError(f"{self.path}: this recording was made by other tasks ({theirs}); record these tasks")


def recording_path(program: str, is_module: bool = False) -> str:
    """Where a program's recording is by default: beside a script, or in the working folder for a module."""
    return f"{program if is_module else os.fspath(Path(program).with_suffix(''))}.recording.jsonl"


def load_recording(path: FilePath) -> Recording:
    """That of tasks."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"`recording` is a {type(path).__name__}; give the path of a file that record= wrote")
    recording = _load(os.fspath(path), "`relevo run --real --record FILE`")
    if recording.header.program:
        raise InputError(f"{recording.path}: this is a program's recording; replay it with `relevo explore PROGRAM.py`")
    return recording


def load_program(path: FilePath, program: str = "PROGRAM", is_module: bool = False) -> Recording:
    """Raises unless the recording can be replayed. `program` is only for the command that a message suggests."""
    name, record = os.fspath(path), f"`relevo record {'-m ' if is_module else ''}{shlex.quote(program)}`"
    if not os.path.exists(path):
        raise InputError(f"{name}: there is no recording yet; make one with {record}")
    recording = _load(name, record)
    if not recording.header.program:
        raise InputError(f"{name}: this is a recording of tasks, not of a program; make one with {record}")
    if not recording.has_ended:
        raise InputError(f"{name}: the recording stops short, as after a kill or on a full disk; run {record} again")
    if why := why_unusable(recording.end.exit, recording.exchanges()):
        raise InputError(f"{name}: {why}, then run {record} again")
    return recording


def why_unusable(status: int, exchanges: Iterable[Exchange]) -> str | None:
    """The cause and the fix, if a run shows nothing of how the program works when all is well."""
    if status:
        return f"the program failed while it was recorded (exit status {status}); mend that"
    wanted = [each for each in exchanges if not is_telemetry(each.request)]
    if not wanted:
        return "the program made no HTTP requests; give it arguments and input that make it call its model"
    to_models = [each for each in wanted if conversation_of(each.request)]
    if all((each.response.status or 500) >= 400 for each in to_models or wanted):
        what = "request to a model" if to_models else "request"
        return f"every {what} failed while the program was recorded; check the key and the base URL"
    return None


def _load(path: str, record: str) -> Recording:
    """`record` is the command that makes one."""
    refuse_other_kinds(path, "recording")
    reader = _LineReader(path)
    try:
        with open(path, "rb") as lines:
            if kind_of(path) != "recording":
                what = "this is not a recording" if os.path.getsize(path) else "the recording is empty"
                raise InputError(f"{path}: {what}; make one with {record}")
            if os.path.getsize(path) > file.MAX_BYTES:
                raise InputError(f"{path}: larger than {file.LIMIT}; record a shorter run")
            if os.path.getsize(path) > _PIECE_BYTES:
                reader.read(lines, lambda data, place: None)
            reader.read(lines, reader.take)
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}); check the path") from None
    except MemoryError:
        raise InputError(f"{path}: there is not enough memory to load it; record a shorter run") from None
    return reader.recording


class _LineReader:
    def __init__(self, path: str) -> None:
        self.recording = Recording(path)
        self._old: Format1 | None = None
        self._last_played = -1

    def read(self, lines: BinaryIO, take: Callable[[Any, str], None]) -> None:
        """Gives `take` each line's data and its `FILE:LINE`."""
        lines.seek(0)
        for number, line in enumerate(iter(lambda: lines.readline(_PIECE_BYTES), b""), 1):
            place = f"{self.recording.path}:{number}"
            may_be_ours = line.startswith(b'{"') and b"\0" not in line
            if may_be_ours and not line.endswith(b"\n"):
                line += lines.readline()
            try:
                if not line.isspace():
                    take(json.loads(line), place)
            except InputError:
                raise
            except (ValueError, TypeError, LookupError, RecursionError) as error:
                if number == 1 or line.endswith(b"\n") or not (may_be_ours or line == b"{"):
                    raise _damaged(place, error) from None
                self.recording.warnings = [f"{place}: the last line is torn, as after a kill, and was left out"]

    def take(self, data: Any, place: str) -> None:
        if "recording" in data:
            self._begin(data, place)
        else:
            self._add(self._old.line(data) if self._old else data)

    def _begin(self, data: Any, place: str) -> None:
        if data["recording"] > FORMAT:
            found = repr(data["recording"])[:20]
            raise InputError(f"{place}: format {found} is newer than this release's {FORMAT}; upgrade Relevo")
        self._old = Format1() if data["recording"] == 1 else None
        header = HeaderLine.model_validate(data | {"recording": FORMAT} if self._old else data)
        if self.recording.header.tasks:
            self.recording.restarts.append(len(self.recording.entries))
        header.tasks += self.recording.header.tasks
        header.environment |= self.recording.header.environment
        self.recording.header = header

    def _add(self, data: Any) -> None:
        line, recording = LINES.validate_python(data), self.recording
        if recording.has_ended:
            raise ValueError("it goes on after its end")
        if isinstance(line, CallLine) and line.has_result and "result" not in line.model_fields_set:
            raise ValueError("a call has no result")
        match line:
            case CallLine() | HttpLine():
                if line.is_always_played:
                    self._last_played = len(recording.entries)
                recording.entries.append(line)
            case VersionLine():
                recording.versions.setdefault(source_label(line.source), []).append((self._last_played, line.version))
            case SubprocessLine():
                recording.subprocesses.append(line)
            case UnreplayableLine():
                recording.unreplayable.append(line)
            case EndLine():
                recording.end, recording.has_ended = line, True


def _damaged(place: str, error: Exception) -> InputError:
    why = str(error) if type(error) is ValueError else "it is not a line of JSON"
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        why = f"{'.'.join(map(str, first['loc'])) or 'the line'}: {first['msg']}"
    return InputError(f"{place}: the recording is damaged ({why}); restore it, or record again")
