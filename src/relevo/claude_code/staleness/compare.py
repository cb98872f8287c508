"""The project folder then and now, and how each file in it compares with what an agent saw."""

import errno
import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from relevo.claude_code.staleness.file_view import FileView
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
    superseded_at: int = 0
    """When the agent last saw that someone else had changed it."""


@dataclass(frozen=True)
class Project:
    """The project's root: `recorded` is where the transcript has it, and `folder` is where it is now."""

    recorded: str
    folder: Path

    @property
    def exists(self) -> bool:
        return os.path.isdir(self.folder)

    def compare(self, files: dict[str, FileView]) -> Iterator[FileComparison]:
        """Leaves out the files that the agent does not expect to find, if they are not there."""
        for path, view in files.items():
            file = FileComparison(path, self._name(path), view, "same", superseded_at=view.superseded_at)
            if view.presence == "there" or os.path.isfile(self.locate(path)):
                yield self._compare(file)
            elif view.presence == "optional" and "*" in path and any(glob.iglob(str(self.locate(path)))):
                yield file._replace(status="unknown", why=view.doubt)
            elif view.presence == "maybe removed":
                yield file._replace(status="unknown", why="it is gone, and the agent may have moved or removed it")

    def locate(self, path: str) -> Path:
        """Where a path of the transcript leads now."""
        return self.folder / (os.path.expanduser(path) if path.startswith("~/") else self._name(path))

    def text_now(self, file: FileComparison) -> bytes:
        try:
            return self._read(file)
        except OSError:
            return b""

    def _name(self, path: str) -> str:
        for root in (self.recorded, self.folder.as_posix()):
            if root and PurePosixPath(path).is_relative_to(root):
                return str(PurePosixPath(path).relative_to(root))
        return path

    def _read(self, file: FileComparison) -> bytes:
        return file.view.text_of(read_regular(self.locate(file.path), MAX_FILE_BYTES))

    def _compare(self, file: FileComparison) -> FileComparison:
        view = file.view
        try:
            text = self._read(file)
        except OSError as error:
            return _unreadable(file, error)
        since = view.up_to_date_since(text)
        if since is None and view.form != "bytes" and text.count(b"\0") > len(text) // 4:
            return file._replace(status="unknown", why="it is not in UTF-8")
        if since is None:
            why = "the lines that the agent saw differ" if view.whole is None else "its contents differ"
            return file._replace(status="changed", why=why)
        file = file._replace(superseded_at=since)
        if view.presence == "removed":
            return file._replace(status="unknown", why="the agent removed it, and it is back")
        if view.whole is None and view.doubt:
            return file._replace(status="unknown", why=view.doubt)
        return file


def _unreadable(file: FileComparison, error: OSError) -> FileComparison:
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
        return file._replace(status="changed", why="it is gone")
    if isinstance(error, NotRegularError) or (error.errno == errno.EFBIG and file.view.whole is not None):
        return file._replace(status="changed", why=f"it is now {error.strerror}")
    return file._replace(status="unknown", why=str(error.strerror))
