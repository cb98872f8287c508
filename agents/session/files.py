"""The versions of `file:` sources: a hash of a file's content, or of all that a folder holds.

Every source is looked at again before each round, so an unchanged file must cost only a `stat`. A hash is therefore
cached under the file's size, inode and times. But times are coarse: an edit just after another may leave them the same.
So, as in git's index, a hash is cached only if the file had already been still for a while when it was taken.
"""

import hashlib
import math
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from relevo.schemas.errors import InputError
from relevo.schemas.file_kinds import STORE_SUFFIXES
from relevo.schemas.text import encodable

UNCHECKED = ("missing", "special", "unreadable")
"""The versions that say nothing of a file's content."""

_PREFIX = re.compile(r"[A-Za-z][\w+.-]+:")
_MAX_HASHED_FILES = 50_000
_MAX_FILES = 1_000_000
_MAX_HASHED_IN_FOLDER_BYTES = 16 * 2**20
_QUICK_BYTES = 128 * 2**10
_STILL_NS = 2 * 10**9
"""The coarsest times that a common file system keeps."""
_LEFT_OUT = {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}


def file_version(source: str) -> str | None:
    """A `file:` source's version now. Other sources have no known version."""
    return FileVersions()(source)


def is_file_version(version: str | None) -> bool:
    """Whether `file_version` could have given this, and not only a user's own `versions`."""
    return version in UNCHECKED or re.fullmatch("[0-9a-f]{64}", version or "") is not None


def path_in(source: str) -> str | None:
    """The path that a source names: after `file:`, or with no prefix at all. None for any other prefix."""
    if source.startswith("file:") or not _PREFIX.match(source):
        return os.path.expanduser(source.removeprefix("file:"))
    return None


class FileVersions:
    """`file_version` with a cache. `own_files` are those that the run writes, which no folder's version includes."""

    def __init__(self, own_files: Iterable[object] = (), folder: str | None = None) -> None:
        self.warnings: dict[str, None] = {}
        own = [os.path.realpath(path) for path in own_files if isinstance(path, str | os.PathLike) and path]
        self._own_files = {path + suffix for path in own for suffix in STORE_SUFFIXES}
        self._folder = folder or os.getcwd()
        self._paths: dict[str, str] = {}
        self._hashes: dict[str, tuple[object, str]] = {}

    def __call__(self, source: str) -> str | None:
        path = self.path(source)
        return None if path is None else self._version(path)

    def path(self, source: str) -> str | None:
        """Where a source was last read, or else where it was when the run began. A later `chdir` does not move it."""
        if source in self._paths:
            return self._paths[source]
        path = path_in(source)
        return None if path is None else os.path.join(self._folder, path)

    def locate(self, source: str) -> None:
        """Notes that a source is being read now, from the present working folder."""
        path = path_in(source)
        if path is not None:
            self._paths[source] = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)

    def is_quick(self, source: str) -> bool:
        """Whether its version can be had without holding up an event loop."""
        path = self.path(source) or ""
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return True
        return not stat.S_ISDIR(status.st_mode) and (status.st_size <= _QUICK_BYTES or bool(self._cached(path, status)))

    def overlap(self, source: str, other: str) -> bool:
        """Whether two sources are one path, or one is a folder that holds the other."""
        paths = self.path(source), self.path(other)
        if paths[0] is None or paths[1] is None:
            return False
        short, long = sorted((os.path.join(os.path.normpath(path), "") for path in filter(None, paths)), key=len)
        return long.startswith(short)

    def _version(self, path: str, *, is_in_folder: bool = False, max_bytes: float = math.inf) -> str:
        try:
            status = os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                return "folder" if is_in_folder else self._hash_folder(os.path.realpath(path))
            if not stat.S_ISREG(status.st_mode):
                return "special"  # Reading a pipe or a device could block for ever.
            if status.st_size > max_bytes:
                return f"{status.st_size} {status.st_mtime_ns}"
            return self._cached(path, status) or self._hash_file(path, status)
        except (FileNotFoundError, NotADirectoryError):
            return "missing"
        except InputError:
            raise
        except (OSError, ValueError):
            return "unreadable"

    def _cached(self, path: str, status: os.stat_result) -> str | None:
        signature, digest = self._hashes.get(path, (None, None))
        return digest if signature == _signature(status) else None

    def _hash_file(self, path: str, status: os.stat_result) -> str:
        is_still = time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) > _STILL_NS
        with open(path, "rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            is_honest = file.tell() == status.st_size  # Files under /proc change while their `stat` does not.
        if is_still and is_honest:
            self._hashes[path] = _signature(status), digest
        return digest

    def _hash_folder(self, folder: str) -> str:
        """A large file counts by its size and time, and so does each file deep in a large folder."""
        paths = list(islice(self._walk(folder), _MAX_FILES + 1))
        if len(paths) > _MAX_FILES:
            raise InputError(f"{encodable(folder)} has over {_MAX_FILES:,} files; name smaller folders as sources")
        digest = hashlib.sha256()
        for place, path in enumerate(paths):
            max_bytes = _MAX_HASHED_IN_FOLDER_BYTES if place < _MAX_HASHED_FILES else 0
            version = self._version(path, is_in_folder=True, max_bytes=max_bytes)
            digest.update(os.fsencode(f"{path[len(folder) :]}\0{version}\0"))
        return digest.hexdigest()

    def _walk(self, root: str) -> Iterator[str]:
        """Every path in a folder, the shallowest first. A link to a folder elsewhere is followed once."""
        folders, entered = [root], [root]
        for folder in folders:
            try:
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError:
                continue
            real_folder = os.path.realpath(folder)
            for entry in entries:
                if entry.name in _LEFT_OUT or os.path.join(real_folder, entry.name) in self._own_files:
                    continue
                yield entry.path
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif entry.is_symlink() and os.path.isdir(entry.path):
                    target = Path(entry.path).resolve()
                    if not any(map(target.is_relative_to, entered)):
                        entered.append(str(target))
                        folders.append(entry.path)


def _signature(status: os.stat_result) -> object:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
