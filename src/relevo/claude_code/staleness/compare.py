"""The project folder then and now, and how each file in it compares with what an agent saw."""

import errno
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from relevo.claude_code.staleness.file_view import Seen
from relevo.claude_code.staleness.slices import affordable
from relevo.claude_code.transcript.disk import NotRegularError, read_regular

MAX_FILE_BYTES = 16 * 2**20


class Comparison(NamedTuple):
    path: str
    """As the transcript has it."""
    name: str
    """Relative to the project, if it lies there."""
    seen: Seen
    status: Literal["same", "changed", "unknown"]
    why: str = ""


@dataclass(frozen=True)
class Project:
    recorded: str
    folder: Path

    @property
    def exists(self) -> bool:
        return os.path.isdir(self.folder)

    def compare(self, files: dict[str, Seen]) -> Iterator[Comparison]:
        for path, seen in files.items():
            yield self._compare(Comparison(path, self._name(path), seen, "same"))

    def text_now(self, file: Comparison) -> bytes:
        try:
            return next(file.seen.readings(self._read(file)))
        except OSError:
            return b""

    def _name(self, path: str) -> str:
        for root in (self.recorded, self.folder.as_posix()):
            if root and PurePosixPath(path).is_relative_to(root):
                return str(PurePosixPath(path).relative_to(root))
        return path

    def _read(self, file: Comparison) -> bytes:
        name = os.path.expanduser(file.name) if file.path.startswith("~/") else file.name
        return read_regular(self.folder / name, MAX_FILE_BYTES)

    def _compare(self, file: Comparison) -> Comparison:
        try:
            data = self._read(file)
        except OSError as error:
            return _unreadable(file, error)
        if file.seen.whole is None and not file.seen.steps:
            return file._replace(status="unknown", why="the transcript does not hold its contents")
        if not file.seen.matches(data):
            why = "the lines that the agent saw differ" if file.seen.whole is None else "its contents differ"
            return file._replace(status="changed", why=why)
        if file.seen.whole is None and (kept := len(affordable(file.seen.steps))) < len(file.seen.steps):
            return file._replace(status="unknown", why=f"only its latest {kept:,} slices and edits were compared")
        return file


def _unreadable(file: Comparison, error: OSError) -> Comparison:
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
        return file._replace(status="changed", why="it is gone")
    if isinstance(error, NotRegularError) or (error.errno == errno.EFBIG and file.seen.whole is not None):
        return file._replace(status="changed", why=f"it is now {error.strerror}")
    return file._replace(status="unknown", why=str(error.strerror))
