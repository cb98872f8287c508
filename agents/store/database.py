"""The SQLite file: three append-only tables of checksummed rows, and words for all that can be wrong with it.

It uses the rollback journal and not WAL. So all that is committed is in the one file, a reader creates nothing, and
no lock is held between commits for an agent to drop by opening and closing the file.
"""

import os
import shutil
import sqlite3
import stat
import tempfile
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from relevo.agents.store.format import VERSION
from relevo.schemas.errors import InputError

StorePath = str | os.PathLike[str]
Row = tuple[Any, ...]

_MAGIC = b"SQLite format 3\0"
_HEADER_BYTES = 100
_APPLICATION_ID = b"Rlvo"
_BUSY_TIMEOUT_S = 30
_BUSY_PAUSE_S = 0.0002
_COLUMNS = {
    "records": "t REAL, wall REAL, taken INTEGER, kind TEXT, data TEXT",
    "requests": "wall REAL, seen INTEGER, kind TEXT, data TEXT",
    "hosts": "data TEXT",
}
_UNWRITTEN = "all that was stored before is safe"
_PROBLEMS = {
    sqlite3.SQLITE_FULL: f"the disk is full; {_UNWRITTEN}, so free some space and run this again",
    sqlite3.SQLITE_IOERR: f"the disk failed, or is full; {_UNWRITTEN}, so check its space and quota and run this again",
    sqlite3.SQLITE_BUSY: f"another program has kept the store locked; {_UNWRITTEN}, so close it and run this again",
    sqlite3.SQLITE_READONLY_DBMOVED: "the store was moved or deleted while in use; put it back and run this again",
    sqlite3.SQLITE_READONLY: "the store cannot be written; check that you may write both it and its folder",
    sqlite3.SQLITE_CANTOPEN: "the store cannot be opened; check its permissions, and that its folder has room",
    sqlite3.SQLITE_TOOBIG: "a value is too large to store; keep it in a file, and give that file's name instead",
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
    """A store's file. `name` is what the user called it, and `path` is where it is."""

    def __init__(self, path: StorePath) -> None:
        """Refuses a file that is there but is no store of ours. SQLite is not asked, as it might alter the file."""
        self.name = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
        if not self.name or "\0" in self.name:
            raise InputError(f"{path!r} cannot name a store; give the path of a file, such as run.db")
        self.path = os.path.realpath(path)
        if os.path.exists(self.path):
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
        except OSError as error:
            raise self.error(f"cannot open the store ({error.strerror}); check the path and its folder") from None
        except (sqlite3.Error, UnicodeDecodeError) as error:
            problem = _PROBLEMS.get(_code(error)) or _PROBLEMS.get(_code(error) & 0xFF)
            raise self.error(problem) if problem else self.damaged(str(error)[:80]) from None

    def connect(self, *, wait_for_disk: bool = True) -> closing[sqlite3.Connection]:
        """A connection for writing. Without `wait_for_disk`, a commit survives a kill but not a power cut."""
        connection = _connect(self.path, "rw")
        try:
            connection.execute(f"PRAGMA synchronous = {'EXTRA' if wait_for_disk else 'OFF'}")
        except BaseException:
            connection.close()
            raise
        return closing(connection)

    def read(self) -> Tables:
        """Reads the store without changing it, even if a kill has left a commit to be rolled back."""
        with self.explained():
            try:
                return self._read(self.path, "ro")
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_READONLY_ROLLBACK:
                    raise
            with tempfile.TemporaryDirectory() as folder:
                copy = shutil.copyfile(self.path, os.path.join(folder, "store"))
                try:
                    shutil.copyfile(f"{self.path}-journal", f"{copy}-journal")
                except FileNotFoundError:  # A writer has just rolled it back.
                    return self._read(self.path, "ro")
                return self._read(copy, "rw")

    def append(self, connection: sqlite3.Connection, **tables: Sequence[Row]) -> None:
        """Adds rows to tables, all or none. A row whose id is None gets the next one."""
        with self.explained(), connection:
            connection.execute("BEGIN IMMEDIATE")
            if tables.get("hosts") and _is_new(connection):
                _create(connection)
            for table, rows in tables.items():
                for id, *row in rows:
                    place = f"coalesce(?, (SELECT max(id) + 1 FROM {table}), 0)"
                    marks = "?, " * len(row)
                    connection.execute(f"INSERT INTO {table} VALUES ({place}, {marks}?)", (id, *row, _checksum(row)))
            connection.execute("COMMIT")

    def requests_from(self, connection: sqlite3.Connection, first: int) -> list[Row]:
        with self.explained():
            rows = connection.execute("SELECT * FROM requests WHERE id >= ? ORDER BY id", (first,)).fetchall()
        return self._verified("requests", rows, first)

    def _read(self, path: str, mode: str) -> Tables:
        with closing(_connect(path, mode)) as connection, connection:
            connection.execute("BEGIN")
            if _is_new(connection):
                return Tables([], [], [])
            [verdict] = connection.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise self.damaged(verdict.splitlines()[-1])
            found = {table: connection.execute(f"SELECT * FROM {table} ORDER BY id").fetchall() for table in _COLUMNS}
        return Tables(**{table: self._verified(table, rows, 0) for table, rows in found.items()})

    def _verified(self, table: str, rows: list[Row], first: int) -> list[Row]:
        """SQLite checks its own structure, but would not notice a changed letter in a claim."""
        for id, row in enumerate(rows, first):
            if row[0] != id or row[-1] != _checksum(row[1:-1]):
                raise self.damaged(f"row {id} of its {table} is not as it was written")
        return [row[:-1] for row in rows]

    def _check_header(self) -> None:
        if not stat.S_ISREG(os.stat(self.path).st_mode):
            raise self.error("this is not a file; give the path of one, such as run.db")
        with open(self.path, "rb") as file:
            header = file.read(_HEADER_BYTES)
        if not header:
            return
        if header.startswith(_MAGIC) and len(header) < _HEADER_BYTES:
            raise self.damaged("it is cut short")
        if header[68:72] != _APPLICATION_ID:
            what = "a database of some other program" if header.startswith(_MAGIC) else "some other kind of file"
            raise self.error(f"this is not a Relevo store, but {what}; check the path, or choose a new one")
        version = int.from_bytes(header[60:64])
        if version > VERSION:
            raise self.error(f"the store has the newer format {version}, and this Relevo reads {VERSION}; upgrade it")


class _PollingConnection(sqlite3.Connection):
    """SQLite's own waiting looks ten times a second, and so misses the gaps between a busy coordinator's commits."""

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        deadline = time.monotonic() + _BUSY_TIMEOUT_S
        while True:
            try:
                return super().execute(sql, parameters)
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            time.sleep(_BUSY_PAUSE_S)


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0)


def _connect(path: str, mode: str) -> sqlite3.Connection:
    address = f"{Path(path).as_uri()}?mode={mode}"
    return sqlite3.connect(
        address, timeout=0, factory=_PollingConnection, isolation_level=None, check_same_thread=False, uri=True
    )


def _is_new(connection: sqlite3.Connection) -> bool:
    return not connection.execute("PRAGMA application_id").fetchone()[0]


def _create(connection: sqlite3.Connection) -> None:
    connection.execute(f"PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)}")
    connection.execute(f"PRAGMA user_version = {VERSION}")
    for table, columns in _COLUMNS.items():
        connection.execute(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, {columns}, checksum INTEGER)")
        for verb in ("UPDATE", "DELETE"):
            connection.execute(
                f"CREATE TRIGGER no_{verb.lower()}_of_{table} BEFORE {verb} ON {table} "
                "BEGIN SELECT RAISE(ABORT, 'a Relevo store is append-only'); END"
            )


def _checksum(row: Sequence[object]) -> int:
    return zlib.crc32("\t".join(map(str, row)).encode())
