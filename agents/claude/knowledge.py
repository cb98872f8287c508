"""What an agent knows of one file, and whether the file still bears it out.

Text is held as UTF-8 with LF line ends and no BOM, which takes a quarter of what `str` may.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from relevo.agents.claude.rows import as_objects, as_text, parse_object

Form = Literal["text", "trimmed", "cells", "bytes"]

MAX_EDITED_PIECES = 200
_CARRIAGE_RETURNS = re.compile(rb"\r(?<!\r\r)\r*+(?=\n|\Z)")
_QUOTES = {"\u2018": b"'", "\u2019": b"'", "\u201c": b'"', "\u201d": b'"'}


def plain(text: str) -> bytes:
    return _CARRIAGE_RETURNS.sub(b"", text.removeprefix("\ufeff").encode(errors="replace"))


def cell_sources(cells: object) -> bytes:
    """A notebook's code and prose. Running it again changes neither."""
    sources = [cell.get("source") for cell in as_objects(cells)]
    return plain("\n\n".join("".join(map(as_text, s)) if isinstance(s, list) else as_text(s) for s in sources))


class Edit(NamedTuple):
    old: bytes
    new: bytes
    everywhere: bool = False

    def against(self, text: bytes) -> "Edit":
        """The edit as the CLI makes it: deleting text also deletes the newline after it."""
        takes_newline = self.old and not self.new and not self.old.endswith(b"\n") and self.old + b"\n" in text
        return self._replace(old=self.old + b"\n") if takes_newline else self

    def apply(self, text: bytes) -> bytes:
        return text.replace(self.old, self.new, -1 if self.everywhere else 1) if self.old else self.new


@dataclass(slots=True)
class Seen:
    """With neither `whole` nor `pieces`, all that is known is that the file was there."""

    whole: bytes | None = None
    form: Form = "text"
    pieces: dict[bytes, None] = field(default_factory=dict)
    """Each must occur in the file. Whole lines carry a newline at both ends."""
    is_written: bool = False
    has_forgotten: bool = False
    """Each edit is applied to every piece, so the oldest are let go to keep that from growing quadratic."""
    any_quotes: bool = False
    """The CLI restyled an edit's quotes to suit the file, and did not record how."""

    @property
    def known(self) -> bytes:
        return b"" if self.form == "bytes" else b"\n".join([self.whole or b"", *self.pieces])

    def edit(self, edits: Iterable[Edit], original: bytes | None) -> None:
        """Follows the agent's own edits of a file that held `original`, if the CLI noted that."""
        self.is_written = True
        # An agent that read only slices has not seen the rest, whatever the CLI noted.
        if original is not None and (self.whole is not None or not self.pieces):
            self.whole, self.form, self.pieces = original, "text", {}
        for edit in edits:
            if self.any_quotes:
                self._straighten()
                edit = Edit(_straight(edit.old), _straight(edit.new), edit.everywhere)
                original = original and _straight(original)
            if not edit.old:
                self.whole, self.form, self.pieces = edit.new, "text", {}
                continue
            if self.whole is not None:
                text = _untrimmed(self.whole, edit.old) if self.form == "trimmed" else self.whole
                self.whole = edit.against(text).apply(text)
            self._edit_pieces(edit, original)
            original = original and edit.against(original).apply(original)

    def matches(self, data: bytes) -> bool:
        """Whether a file that holds `data` is as the agent saw it."""
        if self.form == "bytes":
            return data == self.whole
        if self.any_quotes:
            self._straighten()
        return any(map(self._matches_text, self.readings(data)))

    def readings(self, data: bytes) -> Iterator[bytes]:
        """The ways in which the CLI may have shown a file that holds `data`."""
        if self.form == "cells":
            yield cell_sources((parse_object(data) or {}).get("cells"))
            return
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        for encoding in ("utf-16", "utf-8") if is_utf16 else ("utf-8",):
            text = plain(data.decode(encoding, errors="replace"))
            yield _straight(text) if self.any_quotes else text

    def _matches_text(self, text: bytes) -> bool:
        if self.whole not in (None, text) and not (self.form == "trimmed" and _trim(self.whole) == _trim(text)):
            return False
        padded = _padded(text)
        return all(piece in padded for piece in self.pieces)

    def _edit_pieces(self, edit: Edit, original: bytes | None) -> None:
        self.has_forgotten |= len(self.pieces) > MAX_EDITED_PIECES
        latest = list(self.pieces)[-MAX_EDITED_PIECES:]
        if original is None:
            pieces = [_edited_blindly(piece, edit) for piece in latest]
        else:
            edit = edit.against(original)
            before, after = _padded(original), _padded(edit.apply(original))
            pieces = [_edited_within(piece, edit, before, after) for piece in latest]
        if self.whole is None and not any(edit.new in piece for piece in pieces):
            pieces.append(edit.new)
        self.pieces = dict.fromkeys(pieces)

    def _straighten(self) -> None:
        self.whole = self.whole and _straight(self.whole)
        self.pieces = dict.fromkeys(map(_straight, self.pieces))


def _padded(text: bytes) -> bytes:
    return b"\n" + text + b"\n"


def _edited_blindly(piece: bytes, edit: Edit) -> bytes:
    """With nothing to tell a true overlap from a coincidence, the piece gives way."""
    edited = edit.against(piece).apply(piece)
    return _without_overlap(edited, edit) if edited == piece or edit.everywhere else edited


def _edited_within(piece: bytes, edit: Edit, before: bytes, after: bytes) -> bytes:
    edited, cut = edit.apply(piece), _without_overlap(piece, edit)
    if edited == cut == piece or piece not in before:
        return edited  # It is out of the edit's reach, or was stale already.
    return next(each for each in (edited, piece, edit.apply(cut), b"") if each in after)


def _without_overlap(piece: bytes, edit: Edit) -> bytes:
    """A piece without what an edit that reaches across its ends would change."""
    old, new = edit.old, edit.new
    if piece.strip(b"\n") in old:
        return piece if piece in new else b""
    # Mirrored for the tail, so that both searches are for a newline, of which there are few.
    head, tail = _overlap(old, piece), _overlap(old[::-1], piece[: -len(old) - 1 : -1])
    if not new and not old.endswith(b"\n"):
        head = max(head, _overlap(old + b"\n", piece))
    head *= not new.endswith(piece[:head])
    tail *= not new.startswith(old[:tail])
    return piece[head : len(piece) - tail]


def _overlap(left: bytes, right: bytes) -> int:
    """The length of the longest end of `left` that `right` starts with."""
    start = max(0, len(left) - len(right)) - 1
    while (start := left.find(right[:1], start + 1)) >= 0 and right:
        if right.startswith(left[start:]):
            return len(left) - start
    return 0


def _untrimmed(text: bytes, old: bytes) -> bytes:
    """Trimmed text, with as much of its outer whitespace as an edit of `old` proves it had."""
    if old in text or old.strip() not in text:
        return text
    return old[: len(old) - len(old.lstrip())] + text + old[len(old.rstrip()) :]


def _trim(text: bytes | None) -> str:
    return (text or b"").decode(errors="replace").strip()


def _straight(text: bytes) -> bytes:
    for curly, straight in _QUOTES.items():
        text = text.replace(curly.encode(), straight)
    return text
