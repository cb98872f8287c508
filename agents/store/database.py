"""The SQLite file: append-only tables of checksummed rows, and words for all that can be wrong with it.

While a writer has the store open, its records go to a redo log beside the file. The last row of the table `logs` names
that log, and reading gives the rows of both. A checkpoint moves the log's rows into the file and ends the log, so a
closed store is one file. After a kill, the next writer does that first.

Each use of the file is short, and has its own connection, under our own lock and not SQLite's (see lock.py).
"""

import errno
import os
import shutil
import sqlite3
import stat
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from relevo.agents.store import lock, redo_log
from relevo.agents.store.format import VERSION
from relevo.agents.store.redo_log import RedoLog, Row
from relevo.schemas.errors import InputError
from relevo.schemas.file_kinds import refuse_other_kinds

StorePath = str | os.PathLike[str]

_MAGIC = b"SQLite format 3\0"
_HEADER_BYTES = 100
_APPLICATION_ID = b"Rlvo"
_COLUMNS = {
    "records": "t REAL, wall REAL, taken INTEGER, kind TEXT, data TEXT",
    "requests": "wall REAL, seen INTEGER, kind TEXT, data TEXT",
    "hosts": "data TEXT",
    "logs": "name TEXT",
}
_UNWRITTEN = "all that was stored before is safe"
_FULL = f"the disk is full; {_UNWRITTEN}, so free some space and run this again"
_FAILED = f"the disk failed, or is full; {_UNWRITTEN}, so check its space and quota and run this again"
_READ_ONLY = "the store cannot be written; check that you may write both it and its folder"
_SYSTEM_PROBLEMS: dict[int | None, str] = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FAILED,
    errno.EFBIG: _FAILED,
    errno.EIO: _FAILED,
    errno.EROFS: _READ_ONLY,
}
_SQLITE_PROBLEMS = {
    sqlite3.SQLITE_FULL: _FULL,
    sqlite3.SQLITE_IOERR: _FAILED,
    sqlite3.SQLITE_READONLY: _READ_ONLY,
    sqlite3.SQLITE_CANTOPEN: "the store cannot be opened; check its permissions, and that its folder has room",
}


class Tables(NamedTuple):
    """All that a store holds. Each row starts with its id, counted from 0."""

    records: list[Row]
    """The journal. `taken` is how many requests had been dealt with when the record was written."""
    requests: list[Row]
    """What people have asked the coordinator to write. `seen` is how many records they had read."""
    hosts: list[Row]
    """How each coordinator was set up."""


class Database:
    """A store's file. `name` is what the user called it, and `path` is where it is.

    Without `wait_for_disk`, what is written survives a kill but perhaps not a power cut.
    """

    def __init__(self, path: StorePath, *, wait_for_disk: bool = True) -> None:
        """Refuses a file that is there but is no store of ours. SQLite is not asked, as it might alter the file."""
        self.name = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
        if not self.name or "\0" in self.name:
            raise InputError(f"{path!r} cannot name a store; give the path of a file, such as run.db")
        if not lock.IS_AVAILABLE:
            raise self.error("a store needs the file locks of Linux or macOS; on Windows, run under WSL")
        self.path = os.path.realpath(path)
        self.log_path = self.path + redo_log.SUFFIX
        self.wait_for_disk = wait_for_disk
        self._polled_header = b""
        self._was_found = os.path.exists(self.path)
        if self._was_found:
            with self.explained():
                self._check_header()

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
            problem = f"another program has kept the store locked; {_UNWRITTEN}, so close it and run this again"
            raise self.error(problem) from None
        except OSError as error:
            raise self.error(self._explain_system_error(error)) from None
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if _code(error) & 0xFF in _SQLITE_PROBLEMS:
                raise self.error(_SQLITE_PROBLEMS[_code(error) & 0xFF]) from None
            raise self.damaged(str(error)[:80]) from None

    def create(self) -> bool:
        """Makes a store with no rows, unless one is there. It appears whole, so an empty file is never a store."""
        if os.path.exists(self.path):
            return False
        folder, name = os.path.split(self.path)
        descriptor, draft = tempfile.mkstemp(prefix=f"{name}-new", dir=folder)  # Only its owner may read it.
        try:
            with open(descriptor, "wb") as file, closing(sqlite3.connect(":memory:")) as connection:
                _migrate(connection)
                file.write(connection.serialize())
                file.flush()
                if self.wait_for_disk:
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

    def read(self) -> Tables:
        """Reads the store and its log, and changes nothing, even if a kill has left a commit to be rolled back."""
        with self.explained(), lock.access(self.path, write=False):
            self._was_found = True
            try:
                return self._read(self.path, "ro")
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_READONLY_ROLLBACK:
                    raise
            with tempfile.TemporaryDirectory() as folder:
                copy = shutil.copyfile(self.path, os.path.join(folder, "store"))
                shutil.copyfile(f"{self.path}-journal", f"{copy}-journal")
                return self._read(copy, "rw")

    def append(self, **tables: Sequence[Row]) -> None:
        """Adds rows to tables, all or none. A row whose id is None gets the next one."""
        with self._writing() as connection:
            _commit(connection, **tables)

    def new_requests(self, first: int) -> list[Row]:
        """The requests from the id `first` on, or none if the file has not changed since the last call."""
        with self.explained():
            if self._header() == self._polled_header:  # It has a counter, which each commit raises.
                return []
        with self._writing() as connection:  # A reader could not roll back the commit of a killed process.
            rows = _select(connection, "requests", first)
            self._polled_header = self._header()
        return self._verified("requests", rows, first)

    def open_log(self, **tables: Sequence[Row]) -> RedoLog:
        """Adds a writer's first rows, and starts the log that will take the rest."""
        self.checkpoint()
        with self._writing() as connection:
            log = RedoLog(self.path)
            try:
                log.begin()
                if self.wait_for_disk:
                    log.sync()  # SQLite syncs the folder, and so the log's entry in it, before it changes the file.
                _commit(connection, logs=[(None, log.name)], **tables)
            except BaseException:
                log.close()
                raise
        return log

    def checkpoint(self, log: bytes | None = None) -> None:
        """Moves the log's rows into the file, and removes the log. `log` is its content, if the caller has that."""
        with self._writing() as connection:
            name = self._log_name(connection)
            if name:
                _commit(connection, records=self._logged_rows(name, log), logs=[(None, "")])
            with suppress(FileNotFoundError):
                os.remove(self.log_path)

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self.explained(), lock.access(self.path, write=True):
            self._check_header()
            with closing(_connect(self.path, "rw")) as connection:
                connection.execute(f"PRAGMA synchronous = {'EXTRA' if self.wait_for_disk else 'OFF'}")
                connection.execute("PRAGMA fullfsync = ON")  # Only macOS needs it, and others ignore it.
                yield connection

    def _read(self, path: str, mode: str) -> Tables:
        with closing(_connect(path, mode)) as connection:
            [verdict] = connection.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise self.damaged(verdict.splitlines()[-1])
            tables = Tables(*(self._verified(table, _select(connection, table), 0) for table in Tables._fields))
            name = self._log_name(connection)
        if name:
            tables.records.extend(self._logged_rows(name))
        return tables

    def _log_name(self, connection: sqlite3.Connection) -> str:
        """The name of the log that holds the latest records. It is empty if the file holds them all."""
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'logs'").fetchone():
            return ""  # Format 1 has no such table.
        rows = self._verified("logs", _select(connection, "logs"), 0)
        return rows[-1][1] if rows else ""

    def _logged_rows(self, name: str, log: bytes | None = None) -> list[Row]:
        if log is None:
            with suppress(FileNotFoundError):
                log = Path(self.log_path).read_bytes()
        if log is None or not redo_log.has_name(log, name):
            raise self.error(
                f"the store was not closed, and its latest records are in {os.path.basename(self.log_path)}, which is "
                "missing or belongs to another run; move or copy the two files together, or start a new store"
            )
        try:
            return redo_log.committed_rows(log)
        except ValueError as error:
            raise self.damaged(f"in {os.path.basename(self.log_path)}, {error}") from None

    def _explain_system_error(self, error: OSError) -> str:
        if isinstance(error, FileNotFoundError) and self._was_found:
            return "the store was moved or deleted while in use; put it back and run this again"
        if error.errno in _SYSTEM_PROBLEMS:
            return _SYSTEM_PROBLEMS[error.errno]
        return f"cannot open the store ({error.strerror}); check the path and its folder"

    def _header(self) -> bytes:
        with open(self.path, "rb", buffering=0) as file:
            return file.read(_HEADER_BYTES)

    def _verified(self, table: str, rows: list[Row], first: int) -> list[Row]:
        """SQLite checks its own structure, but would not notice a changed letter in a claim."""
        for id, row in enumerate(rows, first):
            if row[0] != id or row[-1] != _checksum(row[1:-1]):
                raise self.damaged(f"row {id} of its {table} is not as it was written")
        return [row[:-1] for row in rows]

    def _check_header(self) -> None:
        if not stat.S_ISREG(os.stat(self.path).st_mode):
            raise self.error("this is not a file; give the path of one, such as run.db")
        header = self._header()
        if not header:
            raise self.error(
                "the file is empty; if it was a store, restore it from a copy, or its effects would run again; "
                "to start a new store, delete the file"
            )
        if header.startswith(_MAGIC) and len(header) < _HEADER_BYTES:
            raise self.damaged("it is cut short")
        if header[68:72] != _APPLICATION_ID:
            refuse_other_kinds(self.name, "store")
            what = "a database of some other program" if header.startswith(_MAGIC) else "some other kind of file"
            raise self.error(f"this is not a Relevo store, but {what}; check the path, or choose a new one")
        version = int.from_bytes(header[60:64])
        if version > VERSION:
            raise self.error(f"the store has the newer format {version}, and this Relevo reads {VERSION}; upgrade it")


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0)


def _connect(path: str, mode: str) -> sqlite3.Connection:
    """`nolock=1` would not do: SQLite would take our lock for a live writer's, and not roll back a torn commit."""
    return sqlite3.connect(f"{Path(path).as_uri()}?mode={mode}&vfs=unix-none", isolation_level=None, uri=True)


def _select(connection: sqlite3.Connection, table: str, first: int = 0) -> list[Row]:
    if not connection.execute("PRAGMA application_id").fetchone()[0]:
        return []  # An earlier release was killed in its first commit, which has been rolled back.
    return connection.execute(f"SELECT * FROM {table} WHERE id >= ? ORDER BY id", (first,)).fetchall()


def _commit(connection: sqlite3.Connection, **tables: Sequence[Row]) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        _migrate(connection)
        for table, rows in tables.items():
            next_id = f"coalesce((SELECT max(id) + 1 FROM {table}), 0)"
            marks = ", ".join("?" for _ in _COLUMNS[table].split(","))
            statement = f"INSERT INTO {table} VALUES (coalesce(?, {next_id}), {marks}, ?)"
            connection.executemany(statement, ((*row, _checksum(row[1:])) for row in rows))


def _migrate(connection: sqlite3.Connection) -> None:
    """Brings an empty or older file to today's format. Old rows are valid as they are."""
    connection.execute(f"PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)}")
    connection.execute(f"PRAGMA user_version = {VERSION}")
    for table, columns in _COLUMNS.items():
        connection.execute(f"CREATE TABLE IF NOT EXISTS {table} (id INTEGER PRIMARY KEY, {columns}, checksum INTEGER)")
        for verb in ("UPDATE", "DELETE"):
            connection.execute(
                f"CREATE TRIGGER IF NOT EXISTS no_{verb.lower()}_of_{table} BEFORE {verb} ON {table} "
                "BEGIN SELECT RAISE(ABORT, 'a Relevo store is append-only'); END"
            )


def _checksum(row: Sequence[object]) -> int:
    return zlib.crc32("\t".join(map(str, row)).encode())
