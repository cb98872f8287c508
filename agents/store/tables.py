"""The store's tables. They are append-only, and each row has an id, counted from 0, and a checksum."""

import sqlite3
import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from relevo.agents.store import lock
from relevo.agents.store.format import VERSION

Row = tuple[Any, ...]

APPLICATION_ID = b"Rlvo"
_COLUMNS = {
    "records": "t REAL, wall REAL, taken INTEGER, kind TEXT, data TEXT",
    "requests": "wall REAL, seen INTEGER, kind TEXT, data TEXT",
    "hosts": "data TEXT",
}


class Tables(NamedTuple):
    """All that a store holds."""

    records: list[Row]
    """The journal. `taken` is how many requests had been dealt with when the record was written."""
    requests: list[Row]
    """What people have asked the coordinator to write. `seen` is how many records they had read."""
    hosts: list[Row]
    """How each coordinator was set up."""


def connect(path: str, option: str = "mode=rw") -> sqlite3.Connection:
    uri = f"{Path(path).as_uri()}?{option}"
    return sqlite3.connect(uri, timeout=lock.TIMEOUT_S, isolation_level=None, check_same_thread=False, uri=True)


def create_tables(connection: sqlite3.Connection) -> None:
    connection.execute(f"PRAGMA application_id = {int.from_bytes(APPLICATION_ID)}")
    connection.execute(f"PRAGMA user_version = {VERSION}")
    for table, columns in _COLUMNS.items():
        connection.execute(f"CREATE TABLE IF NOT EXISTS {table} (id INTEGER PRIMARY KEY, {columns}, checksum INTEGER)")
        for verb in ("UPDATE", "DELETE"):
            connection.execute(
                f"CREATE TRIGGER IF NOT EXISTS no_{verb.lower()}_of_{table} BEFORE {verb} ON {table} "
                "BEGIN SELECT RAISE(ABORT, 'a Relevo store is append-only'); END"
            )


def insert(connection: sqlite3.Connection, table: str, rows: Sequence[Row]) -> None:
    """A row whose id is None gets the next one."""
    connection.executemany(_insertion(table), [(*row, _checksum(row[1:])) for row in rows])


@cache
def _insertion(table: str) -> str:
    next_id = f"coalesce((SELECT max(id) + 1 FROM {table}), 0)"
    marks = "?, " * len(_COLUMNS[table].split(","))
    return f"INSERT INTO {table} VALUES (coalesce(?, {next_id}), {marks}?)"


def select(connection: sqlite3.Connection, table: str, first: int = 0) -> list[Row]:
    """The rows from the id `first` on. SQLite checks its own structure, but would not notice a changed letter."""
    rows = connection.execute(f"SELECT * FROM {table} WHERE id >= ? ORDER BY id", (first,)).fetchall()
    for id, row in enumerate(rows, first):
        if row[0] != id or row[-1] != _checksum(row[1:-1]):
            raise sqlite3.DatabaseError(f"row {id} of its {table} is not as it was written")
    return [row[:-1] for row in rows]


def _checksum(row: Sequence[object]) -> int:
    return zlib.crc32("\t".join(map(str, row)).encode())
