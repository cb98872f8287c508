"""Noticing that a source is no longer as it was seen."""

import hashlib
import inspect
import os
import re
import stat
from collections.abc import Callable

from relevo.agents.state import Flag, State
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


def is_file_version(version: str | None) -> bool:
    """Whether `file_version` could have given this, and not only a user's own `versions`."""
    return re.fullmatch("[0-9a-f]{64}|special|missing|unreadable", version or "") is not None


def source_name(source: object) -> str:
    """A source or key as text. A path is a `file:` source."""
    return f"file:{encodable(os.fspath(source))}" if isinstance(source, os.PathLike) else encodable(source)


def version_of(versions: Versions | None, source: str) -> str | None:
    found = versions(source) if versions else None
    if inspect.iscoroutine(found):
        found.close()
        raise InputError("`versions` is async, but is asked between awaits; make it a plain function")
    return None if found is None else encodable(found)


def check_version(state: State, source: str, version: str | None) -> None:
    """Flags a source if `version`, which it has now, is not the version that was last seen."""
    known = state.ledger.sources.get(source)
    if known and known.observations and None not in (version, known.version) and version != known.version:
        state.write(Flag("file_changed", source))


def check_all_versions(state: State, versions: Versions) -> None:
    for name, source in list(state.ledger.versioned.items()):
        if source.observations:
            check_version(state, name, version_of(versions, name))
