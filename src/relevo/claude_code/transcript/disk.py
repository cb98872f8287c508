"""The only way that a file gets opened here. A transcript can name anything: a pipe, a device, a disk image."""

import errno
import os
import stat
from pathlib import Path
from typing import BinaryIO


class NotRegularError(OSError):
    """The path leads to a folder, a pipe, a socket or a device."""


def open_regular(path: Path, max_bytes: int) -> BinaryIO:
    """Opens a regular file of bounded size, through any links, or raises OSError."""
    try:
        _require_regular(path.stat(), max_bytes)  # Before opening, since opening a device can have side effects.
    except ValueError:
        raise FileNotFoundError(errno.ENOENT, "no file can have that name") from None
    file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NONBLOCK", 0)))  # noqa: SIM115
    try:
        _require_regular(os.fstat(file.fileno()), max_bytes)
    except OSError:
        file.close()
        raise
    return file


def read_regular(path: Path, max_bytes: int) -> bytes:
    with open_regular(path, max_bytes) as file:
        return file.read(max_bytes) or b""


def list_files(folder: Path, pattern: str) -> list[Path]:
    """The regular files that match, or none if the folder cannot be read."""
    try:
        return sorted(path for path in folder.glob(pattern) if os.path.isfile(path))
    except (OSError, ValueError):
        return []


def _require_regular(status: os.stat_result, max_bytes: int) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise NotRegularError(errno.EINVAL, "not a regular file")
    if status.st_size > max_bytes:
        raise OSError(errno.EFBIG, f"larger than the limit of {max_bytes / 2**20:,.0f} MiB")
