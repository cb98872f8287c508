"""The project folder then and now, and how each file in it compares with what an agent saw."""

import errno
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from relevo.claude_code.staleness.file_view import FileView
from relevo.claude_code.staleness.slices import within_budget
from relevo.claude_code.transcript.disk import NotRegularError, read_regular

MAX_FILE_BYTES = 16 * 2**20


class FileComparison(NamedTuple):
    """One file on disk, set against what the agent saw of it."""

    path: str
    """As the transcript has it."""
    name: str
    """Relative to the project, if it lies there."""
    view: FileView
    status: Literal["same", "changed", "unknown"]
    why: str = ""


@dataclass(frozen=True)
class Project:
    """The project's root: `recorded` is where the transcript has it, and `folder` is where it is now."""

    recorded: str
    folder: Path

    @property
    def exists(self) -> bool:
        return os.path.isdir(self.folder)

    def compare(self, files: dict[str, FileView]) -> Iterator[FileComparison]:
        for path, view in files.items():
            yield self._compare(FileComparison(path, self._name(path), view, "same"))

    def text_now(self, file: FileComparison) -> bytes:
        try:
            return next(file.view.readings(self._read(file)))
        except OSError:
            return b""

    def _name(self, path: str) -> str:
        for root in (self.recorded, self.folder.as_posix()):
            if root and PurePosixPath(path).is_relative_to(root):
                return str(PurePosixPath(path).relative_to(root))
        return path

    def _read(self, file: FileComparison) -> bytes:
        name = os.path.expanduser(file.name) if file.path.startswith("~/") else file.name
        return read_regular(self.folder / name, MAX_FILE_BYTES)

    def _compare(self, file: FileComparison) -> FileComparison:
        try:
            data = self._read(file)
        except OSError as error:
            return _unreadable(file, error)
        if file.view.whole is None and not file.view.steps:
            return file._replace(status="unknown", why="the transcript does not hold its contents")
        if not file.view.matches(data):
            why = "the lines that the agent saw differ" if file.view.whole is None else "its contents differ"
            return file._replace(status="changed", why=why)
        kept = len(within_budget(file.view.steps))
        if file.view.whole is None and kept < len(file.view.steps):
            return file._replace(status="unknown", why=f"only its latest {kept:,} slices and edits were compared")
        return file


def _unreadable(file: FileComparison, error: OSError) -> FileComparison:
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
        return file._replace(status="changed", why="it is gone")
    if isinstance(error, NotRegularError) or (error.errno == errno.EFBIG and file.view.whole is not None):
        return file._replace(status="changed", why=f"it is now {error.strerror}")
    return file._replace(status="unknown", why=str(error.strerror))
