"""Noticing that a source is no longer as it was seen."""

import hashlib
import inspect
import os
import stat
from collections.abc import Callable

from relevo.agents.state.records import Flag
from relevo.agents.state.state import State
from relevo.schemas.errors import InputError
from relevo.schemas.text import encodable

Versions = Callable[[str], object]


def file_version(source: str) -> str | None:
    """A hash of a `file:` source's content, or of a folder's names. Other sources have no known version."""
    if not source.startswith("file:"):
        return None
    path = source.removeprefix("file:")
    try:
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            return hashlib.sha256(b"\0".join(sorted(os.listdir(os.fsencode(path))))).hexdigest()
        if not stat.S_ISREG(mode):
            return "special"  # Reading a pipe or a device could block for ever.
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (FileNotFoundError, NotADirectoryError):
        return "missing"
    except (OSError, ValueError):
        return "unreadable"


def version_of(versions: Versions | None, source: str) -> str | None:
    found = versions(source) if versions else None
    if inspect.iscoroutine(found):
        found.close()
        raise InputError("`versions` is async, but is asked between awaits; make it a plain function")
    return None if found is None else encodable(found)


def look(state: State, versions: Versions, source: str) -> str | None:
    """A source's version now. If that is not the version last seen, what was seen of it is flagged."""
    version = version_of(versions, source)
    known = state.ledger.sources.get(source)
    if known and known.watching and None not in (version, known.version) and version != known.version:
        state.journal.write(Flag("file_changed", source))
    return version


def look_at_all(state: State, versions: Versions) -> None:
    for name, source in state.ledger.versioned.items():
        if source.watching:
            look(state, versions, name)
