"""The project folder then and now, and how each file in it compares with what an agent saw."""

import errno
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from relevo.claude_code.staleness.file_view import FileView
from relevo.claude_code.staleness.slices import within_budget
from relevo.claude_code.transcript.disk import NotRegularError, read_regular

MAX_FILE_BYTES = 16 * 2**20
_WORD = re.compile(rb"[\w\x80-\xff]+(?:\.\d+)*")


class FileComparison(NamedTuple):
    """One file on disk, set against what the agent saw of it."""

    path: str
    """As the transcript has it."""
    name: str
    """Relative to the project, if it lies there."""
    view: FileView
    status: Literal["same", "changed", "unknown"]
    why: str = ""
    vanished: bytes = b""
    """The words that the agent saw in it, and has since seen go. One stands on each line."""
    is_superseded: bool = False
    """The agent saw lines of it that a later read showed to have changed."""


@dataclass(frozen=True)
class Project:
    """The project's root: `recorded` is where the transcript has it, and `folder` is where it is now."""

    recorded: str
    folder: Path

    @property
    def exists(self) -> bool:
        return os.path.isdir(self.folder)

    def compare(self, files: dict[str, FileView]) -> Iterator[FileComparison]:
        """Leaves out the files that the agent removed, if they are still gone."""
        for path, view in files.items():
            if (
                view.other_path
                and not os.path.isfile(self.locate(path))
                and os.path.isfile(self.locate(view.other_path))
            ):
                path = view.other_path
            if view.presence == "there" or os.path.isfile(self.locate(path)):
                yield self._compare(FileComparison(path, self._name(path), view, "same"))

    def locate(self, path: str) -> Path:
        """Where a path of the transcript leads now."""
        return self.folder / (os.path.expanduser(path) if path.startswith("~/") else self._name(path))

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
        return read_regular(self.locate(file.path), MAX_FILE_BYTES)

    def _compare(self, file: FileComparison) -> FileComparison:
        try:
            data = self._read(file)
        except OSError as error:
            return _unreadable(file, error)
        if file.view.presence == "removed":
            return file._replace(status="changed", why="the agent removed it, and it is back")
        if file.view.whole is None and not file.view.steps and not file.view.has_unknown_lines:
            return file._replace(status="unknown", why="the transcript does not hold its contents")
        superseded = file.view.superseded(data)
        if superseded is None:
            why = "the lines that the agent saw differ" if file.view.whole is None else "its contents differ"
            return file._replace(status="changed", why=why)
        superseded += file.view.former
        if superseded:
            words = set(_WORD.findall(b"\n".join(superseded))).difference(_WORD.findall(data))
            file = file._replace(vanished=b"\n".join(sorted(words)), is_superseded=True)
        if file.view.whole is None and file.view.has_unknown_lines:
            return file._replace(status="unknown", why="what a shell command showed or wrote of it is unclear")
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
