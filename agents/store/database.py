"""A store's file: making it, reading it, and words for all that can be wrong with it.

Reading changes no file. SQLite would change some to read a store that is open, was killed or has an older format. So
such a store is copied, and the copy is read.
"""

import errno
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from relevo.agents.store import lock
from relevo.agents.store.format import VERSION
from relevo.agents.store.migration import REDO_SUFFIX, upgrade
from relevo.agents.store.tables import APPLICATION_ID, Row, Tables, connect, create_tables, select
from relevo.agents.store.wal import SYNCED_RECORDS, WriteAheadLog
from relevo.schemas.errors import InputError
from relevo.schemas.file_kinds import refuse_other_kinds

StorePath = str | os.PathLike[str]

_MAGIC = b"SQLite format 3\0"
_HEADER_BYTES = 100
_UNWRITTEN = "all that was stored before is safe"
_FULL = f"the disk is full; {_UNWRITTEN}, so free some space and run this again"
_FAILED = f"the disk failed, or is full; {_UNWRITTEN}, so check its space and quota and run this again"
_READ_ONLY = "the store cannot be written; check that you may write both it and its folder"
_LOCKED = f"another program has kept the store locked; {_UNWRITTEN}, so close it and run this again"
_SYSTEM_PROBLEMS: dict[int | None, str] = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FAILED,
    errno.EFBIG: _FAILED,
    errno.EIO: _FAILED,
    errno.EROFS: _READ_ONLY,
}
_SQLITE_PROBLEMS = {
    sqlite3.SQLITE_BUSY: _LOCKED,
    sqlite3.SQLITE_TOOBIG: "a value is too large to store; keep it in a file, and give that file's name",
    sqlite3.SQLITE_FULL: _FULL,
    sqlite3.SQLITE_IOERR: _FAILED,
    sqlite3.SQLITE_READONLY: _READ_ONLY,
    sqlite3.SQLITE_CANTOPEN: "the store cannot be opened; check its permissions, and that its folder has room",
}


class Database:
    """A store's file. `name` is what the user called it, and `path` is where it is."""

    def __init__(self, path: StorePath) -> None:
        """Refuses a file that is there but is no store of ours. SQLite is not asked, as it might alter the file."""
        self.name = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
        if not self.name or "\0" in self.name:
            raise InputError(f"{path!r} cannot name a store; give the path of a file, such as run.db")
        if not lock.IS_AVAILABLE:
            raise self.error("a store needs the file locks of Linux or macOS; on Windows, run under WSL")
        self.path = os.path.realpath(path)
        self._was_found = os.path.exists(self.path)
        if self._was_found:
            with self.explained():
                self._header()

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.name}: {problem}")

    def damaged(self, detail: object) -> InputError:
        return self.error(f"the store is damaged ({detail}); restore it from a copy, or start a new one")

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns what the system or SQLite raises into advice."""
        try:
            yield
        except BlockingIOError:
            raise self.error("another coordinator or Session has this store; wait for it, or use another") from None
        except TimeoutError:
            raise self.error(_LOCKED) from None
        except OSError as error:
            raise self.error(self._explain_system_error(error)) from None
        except (sqlite3.Error, UnicodeDecodeError) as error:
            problem = _SQLITE_PROBLEMS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)
            raise (self.error(problem) if problem else self.damaged(str(error)[:120])) from None

    def create(self, wait_for_disk: bool) -> bool:
        """Makes a store with no rows, unless one is there. It appears whole, so an empty file is never a store."""
        if os.path.exists(self.path):
            return False
        for log in [self.path + suffix for suffix in ("-wal", REDO_SUFFIX)]:
            if os.path.exists(log) and not os.path.exists(self.path):
                name = os.path.basename(log)
                raise self.error(f"it is gone, but {name} holds its latest work; put it back, or delete {name} too")
        folder, name = os.path.split(self.path)
        descriptor, draft = tempfile.mkstemp(prefix=f"{name}-new", dir=folder)  # Only its owner may read it.
        try:
            with open(descriptor, "wb") as file, closing(sqlite3.connect(":memory:")) as connection:
                connection.execute("PRAGMA page_size = 1024")  # A commit writes whole pages, and most rows are small.
                create_tables(connection)
                file.write(connection.serialize())
                file.flush()
                if wait_for_disk:
                    os.fsync(descriptor)
            try:
                os.link(draft, self.path)
            except OSError:  # Another process was first, or the file system has no links.
                if os.path.exists(self.path):
                    return False
                os.rename(draft, self.path)
        finally:
            Path(draft).unlink(missing_ok=True)
        return True

    def remove_files(self, suffixes: Sequence[str]) -> None:
        for suffix in suffixes:
            Path(self.path + suffix).unlink(missing_ok=True)

    def read(self) -> Tables:
        with self.explained(), ExitStack() as stack:
            store = stack.enter_context(lock.opened(self.path, os.O_RDONLY))
            self._was_found = True
            lock.take(store, lock.TURN)
            lock.take(store, lock.CONNECTED)
            header = self._header()
            parts = [suffix for suffix in ("", "-wal", "-journal", REDO_SUFFIX) if os.path.exists(self.path + suffix)]
            if parts == [""] and _version(header) == VERSION:
                connection = stack.enter_context(closing(connect(self.path, "immutable=1")))
            else:
                copy = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), os.path.basename(self.path))
                for suffix in parts:
                    shutil.copyfile(self.path + suffix, copy + suffix)
                lock.release(store, lock.CONNECTED)
                lock.release(store, lock.TURN)
                connection = stack.enter_context(closing(connect(copy)))
                connection.execute("PRAGMA synchronous = OFF")
                upgrade(connection, copy)
            [verdict] = connection.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise self.damaged(verdict.splitlines()[-1])
            tables = Tables(*(select(connection, table) for table in Tables._fields))
        if len(tables.records) < int.from_bytes(header[SYNCED_RECORDS]):
            raise self.error(
                f"the store was not closed, and its latest records are in {os.path.basename(self.path)}-wal, which is "
                "missing or damaged; move or copy the two files together, or start a new store"
            )
        return tables

    def add_requests(self, rows: Sequence[Row]) -> None:
        """Works while a coordinator runs, unless that is an older release, which could not go on after an upgrade."""
        with self.explained(), ExitStack() as stack:
            if _version(self._header()) < VERSION:
                stack.enter_context(lock.hold(self.path))
            log = stack.enter_context(closing(WriteAheadLog(self.path, wait_for_disk=True)))
            log.commit(requests=rows)
            log.sync()

    def _explain_system_error(self, error: OSError) -> str:
        if isinstance(error, FileNotFoundError) and self._was_found:
            return "the store was moved or deleted while in use; put it back and run this again"
        if error.errno in _SYSTEM_PROBLEMS:
            return _SYSTEM_PROBLEMS[error.errno]
        return f"cannot open the store ({error.strerror}); check the path and its folder"

    def _header(self) -> bytes:
        """The file's first bytes. It raises unless they are those of a store that this release can read."""
        if os.path.exists(self.path) and not os.path.isfile(self.path):
            raise self.error("this is not a file; give the path of one, such as run.db")
        with open(self.path, "rb") as file:
            header = file.read(_HEADER_BYTES)
        if not header:
            raise self.error(
                "the file is empty; if it was a store, restore it from a copy, or its effects would run again; "
                "to start a new store, delete the file"
            )
        if header.startswith(_MAGIC) and len(header) < _HEADER_BYTES:
            raise self.damaged("it is cut short")
        if header[68:72] != APPLICATION_ID:
            refuse_other_kinds(self.name, "store")
            what = "a database of some other program" if header.startswith(_MAGIC) else "some other kind of file"
            raise self.error(f"this is not a Relevo store, but {what}; check the path, or choose a new one")
        if (version := _version(header)) > VERSION:
            raise self.error(f"the store has the newer format {version}, and this Relevo reads {VERSION}; upgrade it")
        return header


def _version(header: bytes) -> int:
    return int.from_bytes(header[60:64])
