"""Where Claude Code keeps its sessions, and which one a person means.

A session is the file `projects/KEY/ID.jsonl`, where KEY is made from the project's path by `folder_key`.
"""

import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from relevo.claude_code.transcript.disk import list_files, open_regular
from relevo.claude_code.transcript.reader import MAX_LINE_BYTES, MAX_TRANSCRIPT_BYTES, lines, transcripts_in
from relevo.claude_code.transcript.rows import Row, parse_object
from relevo.schemas.errors import InputError, unknown

_MAX_KEY_CHARS = 200
_MIN_PREFIX_CHARS = 4
_TAIL_BYTES = (2**17, 2**21, 2 * MAX_LINE_BYTES)


class LastReply(NamedTuple):
    """What the end of a transcript shows of the session's last activity."""

    path: Path
    active_at: float
    replied_at: float = 0.0
    tokens: int = 0
    """In and out, of the last reply."""


def projects_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")).absolute() / "projects"


def folder_key(folder: str) -> str:
    # The CLI counts in UTF-16, where a character beyond U+FFFF is two.
    return re.sub("[^A-Za-z0-9]", lambda match: "--" if match[0] > "\uffff" else "-", folder)


def sessions_of(folder: Path) -> list[Path]:
    """A project's transcripts that hold a conversation, the latest first."""
    spellings = {os.path.abspath(folder), os.path.realpath(folder)}
    keys = {folder_key(name) for each in spellings for name in (each, unicodedata.normalize("NFC", each))}
    paths = []
    for key in keys:
        if len(key) <= _MAX_KEY_CHARS:
            paths += transcripts_in(projects_folder() / key)
        else:  # The hash that ends a long key has changed between versions, so ask the transcripts.
            for store in projects_folder().glob(f"{key[:_MAX_KEY_CHARS]}-*"):
                paths += [path for path in transcripts_in(store) if folder_key(_first_folder(path)) == key]
    tails = filter(None, map(read_tail, paths))
    return [each.path for each in sorted(tails, key=lambda each: (each.active_at, each.path), reverse=True)]


def find_session(session: str | None, folder: Path) -> Path:
    """The transcript that an id, the start of one, a name or a path stands for. With none, the folder's latest."""
    if session and session.endswith(".jsonl") and os.path.lexists(session):
        return Path(os.path.abspath(session))
    own = sessions_of(folder)
    if session:
        return _find_named(session, own, folder)
    if not own:
        raise InputError(
            f"{folder}: no Claude Code sessions for this folder in {projects_folder()}; "
            "run this where you ran claude, or give a session's id or a transcript's path"
        )
    return own[0]


def _find_named(session: str, own: list[Path], folder: Path) -> Path:
    if found := [path for path in own if path.stem == session] or find_by_id(session):
        return found[0]
    names = {path: _name(path) for path in own}
    if found := [path for path in own if names[path] == session]:
        return found[0]
    found = [path for path in own if len(session) >= _MIN_PREFIX_CHARS and path.stem.startswith(session)]
    if len(found) > 1:
        raise InputError(f"{session}: the ids of {len(found)} sessions start so; give more of the id")
    if found:
        return found[0]
    if os.path.lexists(session) or session.endswith(".jsonl"):
        return Path(os.path.abspath(session))
    known = [names[path] or path.stem for path in own]
    raise InputError(f"{folder}: {unknown('session', session, known)}; see `relevo claude list`")


def find_by_id(session_id: str) -> list[Path]:
    """The transcripts of that id in any project."""
    return list_files(projects_folder(), f"*/{session_id}.jsonl") if re.fullmatch(r"[\w-]{1,100}", session_id) else []


def read_tail(path: Path) -> LastReply | None:
    """None if the file holds no conversation."""
    found = None
    with suppress(OSError), open_regular(path, 2**63) as file:
        status = os.fstat(file.fileno())
        for length in _TAIL_BYTES:
            file.seek(max(0, status.st_size - length))
            found = _parse_tail(path, file.read(length), status.st_mtime)
            if (found and found.tokens) or length >= status.st_size:
                break
    return found


def _parse_tail(path: Path, tail: bytes, modified_at: float) -> LastReply | None:
    found = None
    for line in reversed(tail.split(b"\n")):
        row = Row(parse_object(line) or {})
        if row.kind in ("user", "assistant") and not row.is_sidechain:
            time = row.time or modified_at
            found = found or LastReply(path, time)
            if row.is_reply:
                return found._replace(replied_at=time, tokens=row.bill.size + row.bill.output)
    return found


def _rows_with(path: Path, field: bytes) -> Iterator[Row]:
    with suppress(OSError), open_regular(path, MAX_TRANSCRIPT_BYTES) as file:
        yield from (Row(parse_object(line) or {}) for _, line in lines(file) if field in line)


def _name(path: Path) -> str:
    titles = [row.text("customTitle") for row in _rows_with(path, b'"custom-title"') if row.kind == "custom-title"]
    return titles[-1] if titles else ""


def _first_folder(path: Path) -> str:
    return next((row.cwd for row in _rows_with(path, b'"cwd"') if row.cwd), "")
