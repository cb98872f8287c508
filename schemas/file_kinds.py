"""Telling Relevo's own files apart by their first bytes, so that one given in the place of another is named."""

import os
import re
from typing import Literal

from relevo.schemas.errors import InputError

FileKind = Literal["store", "recording", "trace"]

_HEAD_BYTES = 100
_MAX_HEADER_BYTES = 2**20
_STORE = re.compile(rb"SQLite format 3\x00.{52}Rlvo", re.DOTALL)
_TRACE = re.compile(rb'\s*\{\s*"event"\s*:\s*"run\.start"')
_RECORDING = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*("tasks"\s*:\s*\[.*\]\s*,\s*)?"recording"\s*:')
_USES: dict[FileKind, str] = {
    "store": (
        "see it with `relevo report {0} --output run.html`, `relevo trace {0}` or `relevo session list --store {0}`, "
        "or go on with `relevo run TARGET --store {0}`"
    ),
    "recording": "replay it with `relevo run TARGET --recording {0}` or `relevo explore TARGET --recording {0}`",
    "trace": "read it with `relevo trace {0}`",
}


def kind_of(path: str | os.PathLike[str]) -> FileKind | None:
    """None for any other file, and for one that cannot be read."""
    if not os.path.isfile(path):  # Reading a pipe would use up its first bytes.
        return None
    try:
        with open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
        if _STORE.match(head):
            return "store"
        if _TRACE.match(head):
            return "trace"
        return "recording" if is_recording(path) else None
    except OSError:
        return None


def is_recording(path: str | os.PathLike[str]) -> bool:
    """Raises `OSError` if the file cannot be read."""
    with open(path, "rb") as file:
        return bool(_RECORDING.match(file.readline(_MAX_HEADER_BYTES)))


def refuse_other_kinds(path: str | os.PathLike[str], wanted: FileKind | Literal["scenario"]) -> None:
    """Raises if the file is one of ours but not the kind wanted, and says which commands take it."""
    kind, name = kind_of(path), os.fspath(path)
    if kind and kind != wanted:
        raise InputError(f"{name}: this is a {kind}, not a {wanted}; {_USES[kind].format(name)}")
