"""The redo log: the file beside an open store that takes its writer's commits.

A commit is one line, added by one `write`. From then on it survives a kill. It survives a power cut after `sync`, which
any thread may call, and which covers every commit before it. SQLite's own WAL would do the same, but it relies on locks
that a tool can drop (see lock.py), and it cannot be read without creating files.

    relevo redo NAME              the store gives this name too, so a log left by another store is never applied
    CHECKSUM [SYNCED, ROWS]       one for each commit; SYNCED is how many bytes of the log were known to be on disk

A kill can leave half a line at the end. A power cut can also leave zeros in place of what was not yet synced. In both
cases the log ends there. Any other bad line is damage.
"""

import json
import os
import sys
import threading
import uuid
import zlib
from collections.abc import Sequence
from typing import Any

Row = tuple[Any, ...]

SUFFIX = "-redo"
_to_json = json.JSONEncoder(separators=(",", ":")).encode


class RedoLog:
    """A new log, open for writing. `size` and `synced` count the bytes that are written, and that are on disk."""

    def __init__(self, store: str) -> None:
        self.name = uuid.uuid4().hex
        self.path = store + SUFFIX
        self.size = self.synced = 0
        permissions = os.stat(store).st_mode & 0o666
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, permissions)
        self._file = os.fdopen(descriptor, "r+b", buffering=0)
        self._files = {store: os.stat(store), self.path: os.fstat(descriptor)}
        self._syncing = threading.Lock()
        self._sync_error: OSError | None = None

    def begin(self) -> None:
        self._write(_heading(self.name))

    def append(self, rows: Sequence[Row]) -> None:
        """Commits rows, all or none. FileNotFoundError if no later process would find them."""
        for path, original in self._files.items():
            if not os.path.samestat(os.stat(path), original):
                raise FileNotFoundError
        commit = _to_json([self.synced, rows]).encode()
        self._write(_checksum(commit) + b" " + commit + b"\n")

    def sync(self) -> None:
        """Waits until every commit so far is on disk."""
        wanted = self.size
        with self._syncing:
            if self._sync_error:  # The system reports a lost write only once.
                raise self._sync_error
            if self.synced >= wanted:
                return
            size = self.size
            try:
                _sync_file(self._file.fileno())
            except OSError as error:
                self._sync_error = error
                raise
            self.synced = size

    def close(self) -> bytes:
        """Gives all that the log holds, even if its file has been deleted."""
        with self._syncing, self._file:
            self._file.seek(0)
            return self._file.readall()

    def _write(self, data: bytes) -> None:
        rest = data
        while rest:
            written = self._file.write(rest)
            rest = rest[written:]
        self.size += len(data)


def has_name(log: bytes, name: str) -> bool:
    return log.startswith(_heading(name))


def committed_rows(log: bytes) -> list[Row]:
    """The rows of a log's whole commits. ValueError if it is damaged."""
    heading, *lines, _unfinished = log.split(b"\n")
    rows: list[Row] = []
    end = len(heading) + 1
    has_hole = False
    for line in lines:
        if b"\0" in line:
            has_hole = True
            continue
        checksum, _, commit = line.partition(b" ")
        if checksum != _checksum(commit):
            raise ValueError("a commit is not as it was written")
        synced, new_rows = json.loads(commit)
        if synced > end:
            raise ValueError("a commit that was on disk is lost")
        if not has_hole:
            rows.extend(map(tuple, new_rows))
            end += len(line) + 1
    return rows


def _heading(name: str) -> bytes:
    return f"relevo redo {name}\n".encode()


def _checksum(commit: bytes) -> bytes:
    return b"%08x" % zlib.crc32(commit)


def _sync_file(descriptor: int) -> None:
    if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fdatasync(descriptor)
