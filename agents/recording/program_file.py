"""Loading the recording of a program."""

import os
import shlex
from collections.abc import Iterable
from typing import Any

from relevo.agents.recording.file import read_lines
from relevo.agents.recording.lines import FORMAT, LINES, EndLine, Header, HttpLine, SubprocessLine
from relevo.agents.recording.program import ProgramRecording
from relevo.agents.wire import Exchange, conversation_of, is_telemetry
from relevo.schemas.errors import InputError
from relevo.schemas.file_kinds import FilePath, kind_of, refuse_other_kinds


def load_program(path: FilePath, program: str = "PROGRAM", is_module: bool = False) -> ProgramRecording:
    """Raises unless the recording can be replayed. `program` is only for the command that a message suggests."""
    name, record = os.fspath(path), f"`relevo record {'-m ' if is_module else ''}{shlex.quote(program)}`"
    if not os.path.exists(path):
        raise InputError(f"{name}: there is no recording yet; make one with {record}")
    refuse_other_kinds(path, "recording")
    if os.access(path, os.R_OK) and kind_of(path) != "recording":
        what = "this is not a recording" if os.path.getsize(path) else "the recording is empty"
        raise InputError(f"{name}: {what}; make one with {record}")
    loader = _Loader(name, record)
    read_lines(path, loader.take)
    recording, end = loader.recording, loader.end
    if recording is None or end is None:
        raise InputError(f"{name}: the recording stops short, as after a kill or on a full disk; run {record} again")
    if why := why_unusable(end.exit, recording.exchanges):
        raise InputError(f"{name}: {why}, then run {record} again")
    recording.exchanges.sort(key=lambda exchange: exchange.started)
    recording.stdin, recording.environment = end.stdin, end.environment
    recording.created = list(map(os.path.expanduser, end.created))
    return recording


def why_unusable(status: int, exchanges: Iterable[Exchange]) -> str | None:
    """The cause and the fix, if a run shows nothing of how the program works when all is well."""
    if status:
        return f"the program failed while it was recorded (exit status {status}); mend that"
    wanted = [each for each in exchanges if not is_telemetry(each.request)]
    if not wanted:
        return "the program made no HTTP requests; give it arguments and input that make it call its model"
    answered = [each for each in wanted if (each.response.status or 500) < 400]
    if not answered or (_asks_a_model(wanted) and not _asks_a_model(answered)):
        what = "request to a model" if _asks_a_model(wanted) else "request"
        return f"every {what} failed while the program was recorded; check the key and the base URL"
    return None


def _asks_a_model(exchanges: list[Exchange]) -> bool:
    return any(conversation_of(each.request) for each in exchanges)


class _Loader:
    def __init__(self, path: str, record: str) -> None:
        self._path = path
        self._record = record
        self.recording: ProgramRecording | None = None
        self.end: EndLine | None = None

    def take(self, data: Any, place: str) -> None:
        if self.recording is None:
            self.recording = self._begin(data, place)
            return
        line = LINES.validate_python(data)
        if self.end:
            raise InputError(f"{place}: the recording is damaged (it goes on after its end); run {self._record} again")
        if isinstance(line, HttpLine):
            self.recording.exchanges.append(line.exchange())
        elif isinstance(line, SubprocessLine):
            self.recording.subprocesses.append(line.subprocess())
        elif isinstance(line, EndLine):
            self.end = line
        else:
            self.recording.unreplayable.append(line.unreplayable())

    def _begin(self, data: Any, place: str) -> ProgramRecording:
        if data["recording"] > FORMAT:
            found = repr(data["recording"])[:20]
            raise InputError(f"{place}: format {found} is newer than this release's {FORMAT}; upgrade Relevo")
        if "tasks" in data:
            raise InputError(f"{place}: this is a recording of tasks, not of a program; make one with {self._record}")
        return ProgramRecording(self._path, **Header.model_validate(data).model_dump(exclude={"recording"}))
