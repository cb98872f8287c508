"""Sending Python's file operations to the mirror, unseen by the program.

The process works in the mirror, so a relative path needs nothing. An absolute one gets the mirror's root as a prefix.
"""

import glob
import io
import os
import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import IO, Any
from weakref import WeakSet

from relevo.sim.clock.patches import replace_everywhere
from relevo.sim.program.mirror import Mirror

_ONE_PATH = (
    "access chdir chmod chown listdir listxattr getxattr setxattr mkdir mkfifo remove rmdir truncate unlink utime"
)
_TWO_PATHS = "link rename replace symlink"
_UNMIRRORED = ("/dev/", "/proc/", "/sys/")


class Redirect:
    """Making one patches this process. The patches act only inside `with redirect.switched(True)`."""

    def __init__(self, mirror: Mirror) -> None:
        self.is_on = False
        self._mirror = mirror
        self._opened: dict[int, Any] = {}
        """The path of each descriptor from `os.open`."""
        self._files: WeakSet[IO[Any]] = WeakSet()
        wrappers: dict[Any, Callable[..., Any]] = {
            io.open: self._open,
            os.open: self._open_descriptor,
            os.stat: self._stat,
            os.lstat: partial(self._stat, follow_symlinks=False),
            os.readlink: self._readlink,
            os.scandir: self._scandir,
            os.getcwd: lambda real: real().removeprefix(mirror.root) or "/",
            sqlite3.connect: self._connect,
        }
        wrappers |= {getattr(os, name): self._call for name in _ONE_PATH.split() if hasattr(os, name)}
        wrappers |= {getattr(os, name): self._call_with_two for name in _TWO_PATHS.split()}
        # Imports use the two spared modules, and read the real files.
        replace_everywhere({real: partial(self._enter, real, new) for real, new in wrappers.items()}, {"posix", "_io"})
        if sys.version_info[:2] == (3, 13):  # Its `Path.glob` has kept the originals.
            glob._StringGlobber.scandir, glob._StringGlobber.lstat = os.scandir, os.lstat

    @contextmanager
    def switched(self, is_on: bool) -> Iterator[None]:
        before, self.is_on = self.is_on, is_on
        try:
            yield
        finally:
            self.is_on = before

    def prepare_to_write(self, path: str, follows_link: bool = True, is_emptied: bool = False) -> bool:
        """Returns False if the path leads out of the mirror, since something other than these patches was given it."""
        with self.switched(False):
            place = os.path.join(os.getcwd(), path)
            owned = self._mirror.own(place if follows_link else os.path.dirname(place.rstrip("/")), is_emptied)
            return owned.startswith(self._mirror.root)

    def flush(self) -> None:
        """As Python does when it exits, for the files that the program left open."""
        for file in list(self._files):
            with suppress(OSError, ValueError):
                file.flush()

    def _enter(self, real: Callable[..., Any], wrapper: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        if not self.is_on:
            return real(*args, **options)
        try:
            return wrapper(real, *args, **options)
        except OSError as error:
            for field in ("filename", "filename2"):
                if isinstance(name := getattr(error, field), str):
                    setattr(error, field, name.removeprefix(self._mirror.root))
            raise

    def _place(self, path: Any, dir_fd: int | None = None) -> Any:
        if not isinstance(path, str | bytes | os.PathLike):
            return path
        name = os.fsdecode(path)
        if dir_fd is not None:
            name = os.path.join(os.fsdecode(self._opened[dir_fd]), name)
        if name.startswith("/") and not name.startswith((self._mirror.root, *_UNMIRRORED)):
            name = self._mirror.root + name
        return os.fsencode(name) if isinstance(path, bytes) else name

    def _call(self, real: Any, path: Any = None, *args: Any, dir_fd: int | None = None, **options: Any) -> Any:
        return real(self._place(path, dir_fd), *args, **options)

    def _call_with_two(self, real: Any, src: Any, dst: Any, *args: Any, **options: Any) -> Any:
        source = self._place(src, options.pop("src_dir_fd", None))
        target = self._place(dst, options.pop("dst_dir_fd", options.pop("dir_fd", None)))
        return real(source, target, *args, **options)

    def _open(self, real: Any, file: Any, *args: Any, **options: Any) -> Any:
        opened = real(self._place(file), *args, **options)
        if not isinstance(file, int):
            binary = getattr(opened, "buffer", opened)
            getattr(binary, "raw", binary).name = os.fspath(file)
        self._files.add(opened)
        return opened

    def _open_descriptor(self, real: Any, path: Any, flags: int, mode: int = 0o777, dir_fd: int | None = None) -> Any:
        place = self._place(path, dir_fd)
        if flags & os.O_NOFOLLOW:  # It would refuse a stand-in.
            self.prepare_to_write(os.fsdecode(place))
        descriptor = real(place, flags, mode)
        self._opened[descriptor] = place
        return descriptor

    def _stat(self, real: Any, path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> Any:
        place = self._place(path, dir_fd)
        with self.switched(False):
            if not follow_symlinks:
                place = self._mirror.real_behind(os.fsdecode(place)) or place
            return os.stat(place, follow_symlinks=follow_symlinks)

    def _readlink(self, real: Any, path: Any, *, dir_fd: int | None = None) -> Any:
        place = os.fsdecode(self._place(path, dir_fd))
        with self.switched(False):
            target = real(self._mirror.real_behind(place) or place).removeprefix(self._mirror.root)
        return os.fsencode(target) if isinstance(path, bytes) else target

    def _scandir(self, real: Any, path: Any = ".") -> "_DirEntries":
        folder = self._opened[path] if isinstance(path, int) else os.fspath(path or ".")
        return _DirEntries(_DirEntry(name, os.path.join(folder, name)) for name in os.listdir(folder))

    def _connect(self, real: Any, database: Any, *args: Any, **options: Any) -> Any:
        name = os.fsdecode(database)
        if name.startswith("file:/"):
            name = "file:" + self._place("/" + name.removeprefix("file:").lstrip("/"))
        connection = real(self._place(name), *args, **options)
        connection.set_authorizer(_audit_attach)
        return connection


def _audit_attach(action: int, file: str | None, *_: object) -> int:
    """ATTACH and VACUUM INTO open a file without telling Python. A name that SQLite has yet to work out may be any."""
    if action == sqlite3.SQLITE_ATTACH:
        sys.audit("sqlite3.connect", "/(a database that a parameter names)" if file is None else file)
    return sqlite3.SQLITE_OK


class _DirEntry(os.PathLike[str]):
    """As `os.DirEntry`, which would show a stand-in as a link."""

    def __init__(self, name: str, path: str) -> None:
        self.name, self.path = name, path

    def __fspath__(self) -> str:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self.path).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path) and (follow_symlinks or not self.is_symlink())

    def is_symlink(self) -> bool:
        return os.path.islink(self.path)

    def is_junction(self) -> bool:
        return False


class _DirEntries(AbstractContextManager["_DirEntries"], Iterator[_DirEntry]):
    """As the result of `os.scandir`."""

    def __init__(self, entries: Iterator[_DirEntry]) -> None:
        self._entries = entries

    def __next__(self) -> _DirEntry:
        return next(self._entries)

    def close(self, *error: object) -> None:
        pass

    __exit__ = close
