"""What an agent knows of one file, and whether the file still matches it.

A view holds the whole text, or slices of it, or both. The agent's own edits are applied to the view, so only a change
made by someone else is a mismatch, and only until the agent reads the changed lines again. Text is held as UTF-8
bytes with LF line ends, since a `str` can take four times the memory. A position counts a conversation's rows from 1.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from relevo.claude_code.staleness.lost_text import lost_values
from relevo.claude_code.staleness.rereads import Rereads
from relevo.claude_code.staleness.slices import Replacement, Slice, after_edit, missing_from, occurs_in, padded
from relevo.claude_code.transcript.rows import as_objects, as_text, parse_object

Form = Literal["text", "trimmed", "cells", "bytes"]
"""How the file was shown: as it is, without its outer white space, as a notebook's cells, or as an image."""

MAX_SLICE_EDITS = 200_000
"""Each edit goes over every slice, which is quadratic work. After this much of it, only the latest slices are kept."""
_SLICES_KEPT = 20
_CARRIAGE_RETURNS = re.compile(rb"\r(?<!\r\r)\r*+(?=\n|\Z)")


def normalize(text: str) -> bytes:
    data = text.removeprefix("\ufeff").encode(errors="replace")
    return _CARRIAGE_RETURNS.sub(b"", data) if b"\r" in data else data


def cell_sources(cells: object) -> bytes:
    """A notebook's code and prose. Running it again changes neither."""
    sources = [cell.get("source") for cell in as_objects(cells)]
    return normalize("\n\n".join("".join(map(as_text, each if isinstance(each, list) else [each])) for each in sources))


@dataclass(slots=True, eq=False)
class FileView:
    """One file as the agent saw it. With neither `whole` nor `slices`, it knows only the file's name."""

    first_seen: int
    whole: bytes | None = None
    form: Form = "text"
    slices: dict[bytes, Slice] = field(default_factory=dict)
    """By their text: what was read after `whole`, and what edits wrote outside it."""
    presence: Literal["there", "optional", "removed", "maybe removed"] = "there"
    """Whether the agent expects to find the file. It is optional if a command only named it."""
    doubt: str = ""
    """Why some of what the agent saw of it cannot be compared."""
    is_written: bool = False
    read_at: list[int] = field(default_factory=list)
    last_seen: int = 0
    revised_at: int = 0
    """When the agent last changed or removed the file."""
    superseded_at: int = 0
    """When a read last showed that some of what the agent had seen was no longer so."""
    replaced_at: dict[str, int] = field(default_factory=dict)
    """For each value that the agent replaced or saw replaced, when that was."""
    _work: int = 0

    @property
    def known(self) -> bytes:
        return b"" if self.form == "bytes" else b"\n".join([self.whole or b"", *self.slices])

    def replace(self, text: bytes | None, form: Form, position: int, *, is_write: bool = False) -> None:
        """The agent has read or written all of the file."""
        new = text or b""
        if missing_from(new, self.slices.values()) or (self.whole is not None and _trim(self.whole) != _trim(new)):
            self._note_replaced(self.known, new, position)
            if is_write:
                self.revised_at = position
            else:
                self.superseded_at = position
        self.whole, self.form, self.slices, self.doubt = text, form, {}, ""
        self.is_written |= is_write

    def read(self, piece: Slice) -> None:
        if self.whole is not None and not self.slices and occurs_in(padded(self.whole), piece):
            return
        if earlier := self.slices.pop(piece.text, None):
            piece = piece._replace(
                is_exact=piece.is_exact or earlier.is_exact, copies=max(piece.copies, earlier.copies)
            )
        self.slices[piece.text] = piece

    def lose_track(self, why: str) -> None:
        """The agent has changed the file in a way that cannot be followed."""
        self.whole, self.slices, self.doubt = None, {}, why

    def edit(self, edits: Iterable[Replacement], original: bytes | None, position: int) -> None:
        """Follows the agent's own edits of a file that held `original`, if the CLI noted that."""
        if original is not None and self._may_adopt(original):
            self._note_replaced(self.known if self.slices else b"", original, self.superseded_at)
            self.whole, self.form, self.slices = original, "text", {}
        self.is_written, self.revised_at = True, position
        for edit in edits:
            if edit.old:
                self._apply(edit, original, position)
                original = original and edit.against(original).apply(original)
            else:
                self.replace(edit.new, "text", position, is_write=True)

    def text_of(self, data: bytes) -> bytes:
        """A file's bytes, in the form that the agent was shown."""
        if self.form == "cells":
            return cell_sources((parse_object(data) or {}).get("cells"))
        return data if self.form == "bytes" else normalize(data.decode(errors="replace"))

    def up_to_date_since(self, text: bytes) -> int | None:
        """None if `text` has a change that the agent has not seen. Otherwise, when it saw the last one, or 0.

        If the agent may or may not have seen a change, that is noted in `doubt`.
        """
        whole = self.whole
        if whole is not None and self.form == "trimmed":
            whole = text if _trim(whole) == _trim(text) else _with_margins_of(text, whole.strip())
        missing = missing_from(text, self.slices.values())
        if whole in (None, text) and not missing:
            return self.superseded_at
        if not self.slices:
            return None
        rereads = Rereads(text)
        is_cleared = rereads.forgives(None if whole == text else whole, self.slices.values(), missing)
        if is_cleared and not rereads.is_sure:
            self.doubt = "it has changed, and the agent may not have read every changed line again"
        return max(self.superseded_at, rereads.cleared_at) if is_cleared else None

    def _may_adopt(self, original: bytes) -> bool:
        """The model never saw `original`, so it may stand in for the view only where the two agree."""
        if self.whole is None:
            return not self.slices and not self.doubt
        if self.slices and all(piece.position <= self.revised_at for piece in self.slices.values()):
            return False  # They disagreed at the last edit, and nothing has been read since.
        since = self.up_to_date_since(original)
        self.superseded_at = since or self.superseded_at
        return since is not None

    def _apply(self, edit: Replacement, original: bytes | None, position: int) -> None:
        self._note_replaced(edit.old, edit.new, position)
        if self.whole is not None:
            text = self.whole
            if self.form == "trimmed" and edit.old not in text and edit.old.strip() in text:
                text = _with_margins_of(edit.old, text)  # The edit proves that the file had this white space.
            is_in_step = edit.old in text and not self.slices and original in (None, self.whole)
            self.whole = edit.against(text).apply(text)
            if is_in_step:
                return
        slices = list(self.slices.values())
        self._work += len(slices)
        if self._work > MAX_SLICE_EDITS and len(slices) > _SLICES_KEPT:
            slices, self.doubt = (
                slices[-_SLICES_KEPT:],
                "it was edited so often that only the latest reads were compared",
            )
        self.slices = {piece.text: piece for piece in after_edit(slices, edit, original)}
        if edit.new.strip() and not any(piece.is_exact and edit.new in piece.text for piece in self.slices.values()):
            self.slices[edit.new] = Slice(edit.new, position)

    def _note_replaced(self, before: bytes, after: bytes, position: int) -> None:
        if before and self.form != "bytes":
            self.replaced_at.update(dict.fromkeys(lost_values(before, after), position))


def _with_margins_of(model: bytes, text: bytes) -> bytes:
    return model[: len(model) - len(model.lstrip())] + text + model[len(model.rstrip()) :]


def _trim(text: bytes) -> str:
    return text.decode(errors="replace").strip()
