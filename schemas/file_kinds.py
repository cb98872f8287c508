"""Relevo's own files, told apart by their first bytes. An output replaces only a file of its own kind."""

import os
import re
import shlex
from typing import Literal

from relevo.schemas.errors import InputError

FileKind = Literal["store", "recording", "trace", "report", "span file"]
FilePath = str | os.PathLike[str]

STORE_SUFFIXES = ("", "-wal", "-shm", "-journal", "-redo")
"""After a store's path, they name all its files."""

_HEAD_BYTES = 2**20
_HEADS: dict[FileKind, re.Pattern[bytes]] = {
    "store": re.compile(rb"SQLite format 3\x00.{52}Rlvo", re.DOTALL),
    "recording": re.compile(  # An editor may have put the header's fields in another order.
        rb'\s*\{\s*("(tasks|environment|program|is_module|arguments|started_at|seed)"\s*:.*,\s*)?'
        rb'"recording"\s*:\s*\d+\s*[,}]'
    ),
    "trace": re.compile(rb'\s*\{\s*"event"\s*:\s*"run\.start"'),
    "report": re.compile(r"<!doctype html>.{0,10000}? · Relevo</title>".encode(), re.DOTALL),
    "span file": re.compile(rb'\{"resourceSpans":.{0,100}"service\.name","value":\{"stringValue":"relevo"'),
}
_USES: dict[FileKind, str] = {
    "store": (
        "see it with `relevo report {0} --output run.html`, `relevo trace {0}` or `relevo session list --store {0}`, "
        "or go on with `relevo run TARGET --store {0}`"
    ),
    "recording": "replay it with `relevo run TARGET --recording {0}` or `relevo explore TARGET --recording {0}`",
    "trace": "read it with `relevo trace {0}`",
    "report": "open it in a browser",
    "span file": "send it to an OpenTelemetry collector",
}


def kind_of(path: FilePath) -> FileKind | None:
    """None for any other file, and for one that cannot be read."""
    if not os.path.isfile(path):  # Reading a pipe would use up its first bytes.
        return None
    try:
        with open(path, "rb") as file:
            head = file.read(_HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")
    except OSError:
        return None
    return next((kind for kind, pattern in _HEADS.items() if pattern.match(head)), None)


def refuse_other_kinds(path: FilePath, wanted: FileKind | Literal["scenario"]) -> None:
    """Raises if an input is one of our files but not the kind wanted, and says which commands take it."""
    kind, name = kind_of(path), os.fspath(path)
    if kind and kind != wanted:
        raise InputError(f"{name}: this is a {kind}, not a {wanted}; {_USES[kind].format(shlex.quote(name))}")


def check_output(path: FilePath, kind: FileKind) -> None:
    """Raises if writing a `kind` there would destroy something else. An empty file, a pipe or a device is fine."""
    if os.path.isfile(path) and os.path.getsize(path) and (found := kind_of(path)) != kind:
        what = f"a {found}" if found else f"a file that is not a {kind} of Relevo's"
        raise InputError(f"{os.fspath(path)}: that would overwrite {what}; choose another path")


def write_output(path: FilePath, kind: FileKind, content: bytes) -> None:
    check_output(path, kind)
    try:
        with open(path, "wb") as file:
            file.write(content)
    except OSError as error:
        raise cannot_write(path, kind, error) from None


def cannot_write(path: FilePath, kind: FileKind, error: OSError) -> InputError:
    return InputError(f"{os.fspath(path)}: cannot write the {kind} ({error.strerror}); choose another path")
