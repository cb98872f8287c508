"""The parts of a file that an agent has seen, carried through its own edits.

A piece is text that must occur in the file; if one does not, the file has changed. Whole lines carry a newline at both
ends. An edit is applied to each piece that holds its old text, and a piece that it only overlaps loses the overlap.

Any edit may alter any piece before it, which is quadratic work. So the steps are only listed while the transcript is
read, and at the end the latest ones are replayed, up to `MAX_PIECE_EDITS`.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

MAX_PIECE_EDITS = 200_000
_EDGE_BYTES = 16
_MIN_PIECES_TO_INDEX = 100


class Edit(NamedTuple):
    """A search and replace. With no `old`, it writes the whole file."""

    old: bytes
    new: bytes
    everywhere: bool = False
    original: bytes | None = None
    """What the file held before, if the CLI noted that."""

    def against(self, text: bytes) -> "Edit":
        """The edit as the CLI makes it: deleting text also deletes the newline after it."""
        takes_newline = self.old and not self.new and not self.old.endswith(b"\n") and self.old + b"\n" in text
        return self._replace(old=self.old + b"\n") if takes_newline else self

    def apply(self, text: bytes) -> bytes:
        if not self.old:
            return self.new
        return text.replace(self.old, self.new, -1 if self.everywhere else 1)


Step = bytes | Edit
"""A piece that was read, or an edit."""


def within_budget(steps: Sequence[Step]) -> Sequence[Step]:
    """As many of the latest steps as can be replayed within the limit."""
    edits = work = 0
    for place in reversed(range(len(steps))):
        work += edits
        edits += isinstance(steps[place], Edit)
        if work > MAX_PIECE_EDITS:
            return steps[place + 1 :]
    return steps


def replay(steps: Iterable[Step]) -> set[bytes]:
    """The pieces as the edits left them. What an edit wrote is a piece too."""
    pieces: set[bytes] = set()
    for step in steps:
        if isinstance(step, Edit):
            affected = _maybe_affected(pieces, step)
            pieces.difference_update(affected)
            edited = _edited(affected, step)
            pieces.update(edited)
            if not any(step.new in piece for piece in edited):
                pieces.add(step.new)
        else:
            pieces.add(step)
    return pieces


def all_occur(pieces: Collection[bytes], text: bytes) -> bool:
    padded = _padded(text)
    if len(pieces) < _MIN_PIECES_TO_INDEX:
        return all(piece in padded for piece in pieces)
    # A piece's longest line tells where to look first, which spares most searches of a large file.
    lines = padded.split(b"\n")
    starts = dict(zip(lines, accumulate((len(line) + 1 for line in lines), initial=0), strict=False))

    def occurs(piece: bytes) -> bool:
        line = max(piece.split(b"\n"), key=len)
        return padded.startswith(piece, starts.get(line, 0) - piece.find(line)) or piece in padded

    return all(map(occurs, pieces))


def _maybe_affected(pieces: Iterable[bytes], edit: Edit) -> list[bytes]:
    """A quick filter for the pieces that hold the old text, lie in it, or may overlap an end of it that changes."""
    old, new = edit.old, edit.new
    lengths = range(1, _EDGE_BYTES + 1)
    padded = _padded(old)
    removed = [old] if new else [old, old + b"\n"]
    starts = tuple(old[:n] for n in lengths if not new.startswith(old[:n]))
    ends = tuple(text[-n:] for n in lengths for text in removed if not new.endswith(text[-n:]))
    return [
        piece
        for piece in pieces
        if piece.startswith(ends)
        or piece.endswith(starts)
        or len(piece) <= _EDGE_BYTES
        or piece[:_EDGE_BYTES] in padded
        or piece[-_EDGE_BYTES:] in padded
        or old in piece
    ]


def _edited(pieces: Iterable[bytes], edit: Edit) -> list[bytes]:
    original = edit.original
    if original is None:
        return [_edited_without_original(piece, edit) for piece in pieces]
    edit = edit.against(original)
    before, after = _padded(original), _padded(edit.apply(original))
    return [_edited_with_original(piece, edit, before, after) for piece in pieces]


def _edited_without_original(piece: bytes, edit: Edit) -> bytes:
    """With nothing to tell a true overlap from a coincidence, any overlap is cut from the piece."""
    edited = edit.against(piece).apply(piece)
    return _without_overlap(edited, edit) if edited == piece or edit.everywhere else edited


def _edited_with_original(piece: bytes, edit: Edit, before: bytes, after: bytes) -> bytes:
    edited, cut = edit.apply(piece), _without_overlap(piece, edit)
    if edited == cut == piece or piece not in before:
        return edited  # It is out of the edit's reach, or was stale already.
    return next(each for each in (edited, piece, edit.apply(cut), b"") if each in after)


def _without_overlap(piece: bytes, edit: Edit) -> bytes:
    """A piece without what an edit that reaches across its ends would change."""
    old, new = edit.old, edit.new
    if piece.strip(b"\n") in old:
        return piece if piece in new else b""
    head = _overlap(old, piece)
    # Mirrored for the tail, so that both searches are for a newline, of which there are few.
    tail = _overlap(old[::-1], piece[: -len(old) - 1 : -1])
    if not new and not old.endswith(b"\n"):
        head = max(head, _overlap(old + b"\n", piece))
    # An overlap that the edit writes back unchanged can stay.
    if new.endswith(piece[:head]):
        head = 0
    if new.startswith(old[:tail]):
        tail = 0
    return piece[head : len(piece) - tail]


def _overlap(left: bytes, right: bytes) -> int:
    """The length of the longest end of `left` that `right` starts with."""
    start = max(0, len(left) - len(right)) - 1
    while (start := left.find(right[:1], start + 1)) >= 0 and right:
        if right.startswith(left[start:]):
            return len(left) - start
    return 0


def _padded(text: bytes) -> bytes:
    return b"\n" + text + b"\n"
