"""The parts of a file that an agent has seen, carried through its own edits.

A piece is text that must occur in the file. Whole lines carry a newline at both ends. Any edit may alter any piece
before it, which is quadratic work, so it is put off until the end and then spent on the latest pieces.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

MAX_PIECE_EDITS = 200_000
_EDGE_BYTES = 16
_MIN_PIECES_TO_INDEX = 100


class Edit(NamedTuple):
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
        return text.replace(self.old, self.new, -1 if self.everywhere else 1) if self.old else self.new


Step = bytes | Edit
"""A piece that was read, or an edit."""


def affordable(steps: Sequence[Step]) -> Sequence[Step]:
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
            reached = _within_reach(pieces, step)
            pieces.difference_update(reached)
            edited = _edited(reached, step)
            pieces.update(edited, [] if any(step.new in piece for piece in edited) else [step.new])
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


def _within_reach(pieces: Iterable[bytes], edit: Edit) -> list[bytes]:
    """A quick sieve for the pieces that hold the old text, lie in it, or may overlap an end of it that changes."""
    old, new, lengths = edit.old, edit.new, range(1, _EDGE_BYTES + 1)
    padded, removed = _padded(old), [old] if new else [old, old + b"\n"]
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
    if (original := edit.original) is None:
        return [_edited_blindly(piece, edit) for piece in pieces]
    edit = edit.against(original)
    before, after = _padded(original), _padded(edit.apply(original))
    return [_edited_within(piece, edit, before, after) for piece in pieces]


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


def _padded(text: bytes) -> bytes:
    return b"\n" + text + b"\n"
