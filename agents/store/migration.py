"""All that is particular to stores of formats 1 and 2. Their rows are valid in today's format as they are.

Format 2 kept a run's latest records in a redo log, `run.db-redo`, which a kill left behind. The last row of the table
`logs` names that log, or is empty if the store was closed. The log has these lines:

    relevo redo NAME
    CHECKSUM [SYNCED, ROWS]    one for each commit; SYNCED is how many bytes of the log were known to be on disk
"""

import hashlib
import inspect
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic_core import to_jsonable_python

from relevo.agents.store.format import VERSION
from relevo.agents.store.tables import Row, create_tables, insert, select
from relevo.schemas.text import encodable

REDO_SUFFIX = "-redo"
_MAX_DEPTH = 20


def upgrade(connection: sqlite3.Connection, path: str) -> None:
    """Brings an older store to today's format, in one commit."""
    if connection.execute("PRAGMA user_version").fetchone()[0] == VERSION:
        return
    with suppress(PermissionError):
        os.chmod(path, 0o600)
    log = Path(path + REDO_SUFFIX)
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        create_tables(connection)
        if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'logs'").fetchall():
            names = [name for _, name in select(connection, "logs")]
            if names and names[-1]:
                insert(connection, "records", list(_redo_rows(log, names[-1])))
            connection.execute("DROP TABLE logs")
    log.unlink(missing_ok=True)


def _redo_rows(log: Path, name: str) -> Iterator[Row]:
    """A kill can leave half a line at the end, and a power cut zeros in what was not synced. The log ends there."""
    heading, *lines = (log.read_bytes() if log.exists() else b"").split(b"\n")
    if heading != f"relevo redo {name}".encode():
        raise sqlite3.DatabaseError(f"{log.name} is missing, or is another run's")
    end, has_hole = len(heading) + 1, False
    for line in lines[:-1]:
        if b"\0" in line:
            has_hole = True
            continue
        checksum, _, commit = line.partition(b" ")
        if checksum != b"%08x" % zlib.crc32(commit) or json.loads(commit)[0] > end:
            raise sqlite3.DatabaseError(f"a commit in {log.name} is not as it was written")
        if not has_hole:
            yield from map(tuple, json.loads(commit)[1])
            end += len(line) + 1


def released_digest(arguments: object) -> str | None:
    """The digest in an effect's key in format 1, which holds nothing else to know the effect by. It must never change.

    `arguments` is a list of the call's source, its function's bound arguments, and its own. A set inside an object was
    written in the process's own order, so such a call may not be matched now. It then waits for a person.
    """
    try:
        text = json.dumps(_canonical(arguments, _MAX_DEPTH))
    except Exception:  # The release failed in the same way, so it never ran this call.
        return None
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _canonical(value: object, depth: int) -> object:
    if value is None or isinstance(value, str | int | float):
        return value
    if depth == 0:
        return type(value).__qualname__
    if isinstance(value, list | tuple):
        return [_canonical(item, depth - 1) for item in value]
    if isinstance(value, Mapping | set | frozenset):
        items = value.items() if isinstance(value, Mapping) else value
        return sorted((_canonical(item, depth - 1) for item in items), key=json.dumps)
    if isinstance(value, bytes | bytearray):
        return value.hex()
    if isinstance(value, partial) or inspect.isroutine(value):
        return [_name(value), _canonical(_bound(value), depth - 1)]
    if hasattr(value, "model_dump") or hasattr(value, "__dataclass_fields__"):
        return _canonical(to_jsonable_python(value, fallback=_identify, bytes_mode="hex"), depth - 1)
    return _identify(value)


def _identify(value: object) -> object:
    """An object by its repr or, where that is only an address, by its class and plain public attributes."""
    text = encodable(repr(value))
    if " at 0x" not in text:
        return text
    names = (*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ()))
    held = [(name, getattr(value, name, None)) for name in names if not name.startswith("_")]
    return [_name(value), sorted(pair for pair in held if isinstance(pair[1], str | int | float))]


def _name(fn: object) -> str:
    return _name(fn.func) if isinstance(fn, partial) else getattr(fn, "__qualname__", type(fn).__qualname__)


def _bound(fn: object) -> list[object]:
    if isinstance(fn, partial):
        return [*_bound(fn.func), fn.args, fn.keywords]
    owner = getattr(fn, "__self__", None)
    return [os.fspath(owner)] if isinstance(owner, os.PathLike) else []
