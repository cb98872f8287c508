"""The parts of a file that an agent has seen, carried through its own edits.

A slice is text that must occur in the file; if one does not, the file has changed. Whole lines carry a newline at both
ends. An edit is applied to each slice that holds its old text, and a slice that it only overlaps loses the overlap.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

_EDGE_BYTES = 16


class Replacement(NamedTuple):
    """One edit of the agent's. With no `old`, it writes the whole file."""

    old: bytes
    new: bytes
    everywhere: bool = False

    def against(self, text: bytes) -> "Replacement":
        """The edit as the CLI makes it: deleting text also deletes the newline after it."""
        takes_newline = not self.new and not self.old.endswith(b"\n") and self.old + b"\n" in text
        return self._replace(old=self.old + b"\n") if takes_newline else self

    def apply(self, text: bytes) -> bytes:
        return text.replace(self.old, self.new, -1 if self.everywhere else 1)


class Slice(NamedTuple):
    """Some text that the agent read or wrote."""

    text: bytes
    position: int
    """When that was."""
    line: int = 0
    """Where it started, or 0 if that is unknown."""
    is_window: bool = False
    """It was read as a range of lines, so it also shows the empty lines around it, and where the file ends."""
    is_trimmed: bool = False
    """It is whole lines, but an end with no newline may have lost white space."""
    is_exact: bool = True
    """False for a snippet that the CLI may have reformatted. That can clear an alarm, but raises none."""
    copies: int = 1
    """How often one search found it. The file must hold it as often."""


def after_edit(slices: Iterable[Slice], edit: Replacement, original: bytes | None) -> Iterator[Slice]:
    """The slices as an edit leaves them. `original` is what the file held before it, if the CLI noted that."""
    edit_made = edit if original is None else edit.against(original)
    texts = None if original is None else (padded(original), padded(edit_made.apply(original)))
    may_touch = _reach_of(edit)
    for piece in slices:
        if not may_touch(piece.text):
            yield piece
            continue
        # Of several equal lines, those that an edit leaves would hide the one that it changed.
        edited = _edited(piece.text, edit_made, texts if piece.copies == 1 else None)
        if edited == piece.text:
            yield piece
        elif piece.copies > 1:
            left = 0 if edit.everywhere else piece.copies - max(1, edit.old.count(piece.text.strip()))
            yield from [piece._replace(copies=left)] if left > 0 else []
        elif edited.strip():
            # Unless the edit lay inside it, it may now end in mid-line.
            is_trimmed = piece.is_trimmed and bool(edit.new) and edited == edit.apply(piece.text)
            yield piece._replace(text=edited, is_trimmed=is_trimmed)


def missing_from(text: bytes, slices: Collection[Slice]) -> set[Slice]:
    """The slices that should occur in a text, and do not."""
    lines, text = set(text.split(b"\n") if slices else ()), padded(text)
    # Most slices are one line that a search found, and the set spares a pass over the file for each.
    doubtful = (each for each in slices if each.copies > 1 or each.text.removeprefix(b"\n") not in lines)
    return {piece for piece in doubtful if piece.is_exact and not occurs_in(text, piece)}


def occurs_in(text: bytes, piece: Slice) -> bool:
    """`text` has been through `padded`."""
    left, start = piece.copies, text.find(piece.text)
    while start >= 0:
        end = start + len(piece.text)
        beside = text[text.rfind(b"\n", 0, start + 1) : start] + text[end : text.find(b"\n", end - 1)]
        left -= not (piece.is_trimmed and beside.decode(errors="replace").strip())
        if not left:
            return True
        start = text.find(piece.text, max(start + 1, text.find(b"\n", start)))
    return False


def padded(text: bytes) -> bytes:
    return b"\n" + text + b"\n"


def _reach_of(edit: Replacement) -> Callable[[bytes], bool]:
    """A quick test that rules out most slices: those that neither hold the old text nor overlap it."""
    old, lengths = padded(edit.old), range(1, _EDGE_BYTES + 1)
    removed = [edit.old] if edit.new else [edit.old, edit.old + b"\n"]
    starts = tuple(edit.old[:n] for n in lengths if not edit.new.startswith(edit.old[:n]))
    ends = tuple(text[-n:] for n in lengths for text in removed if not edit.new.endswith(text[-n:]))

    def may_touch(text: bytes) -> bool:
        is_near = len(text) <= _EDGE_BYTES or text[:_EDGE_BYTES] in old or text[-_EDGE_BYTES:] in old
        return is_near or text.startswith(ends) or text.endswith(starts) or edit.old in text

    return may_touch


def _edited(text: bytes, edit: Replacement, file: tuple[bytes, bytes] | None) -> bytes:
    """`file` is the whole file before and after the edit. Without it, a chance overlap is cut like a true one."""
    if file is None:
        edited = edit.against(text).apply(text)
        return _without_overlap(edited, edit) if edited == text or edit.everywhere else edited
    (before, after), edited, cut = file, edit.apply(text), _without_overlap(text, edit)
    if edited == cut == text or text not in before:
        return edited  # It is out of the edit's reach, or was stale already.
    return next(each for each in (edited, text, edit.apply(cut), b"") if each in after)


def _without_overlap(text: bytes, edit: Replacement) -> bytes:
    """A slice's text without what an edit that reaches across its ends would change."""
    old, new = edit.old, edit.new
    if text.strip(b"\n") in old:
        return text if text in new else b""
    head = _overlap(old, text)
    # Mirrored for the tail, so that both searches are for a newline, of which there are few.
    tail = _overlap(old[::-1], text[: -len(old) - 1 : -1])
    if not new and not old.endswith(b"\n"):
        head = max(head, _overlap(old + b"\n", text))
    # An overlap that the edit writes back unchanged can stay.
    if new.endswith(text[:head]):
        head = 0
    if new.startswith(old[:tail]):
        tail = 0
    return text[head : len(text) - tail]


def _overlap(left: bytes, right: bytes) -> int:
    """The length of the longest end of `left` that `right` starts with."""
    start = max(0, len(left) - len(right)) - 1
    while (start := left.find(right[:1], start + 1)) >= 0 and right:
        if right.startswith(left[start:]):
            return len(left) - start
    return 0
