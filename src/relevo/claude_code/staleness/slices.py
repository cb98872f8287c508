"""The parts of a file that an agent has seen, carried through its own edits.

A piece is text that must occur in the file; if one does not, the file has changed. Whole lines carry a newline at both
ends. An edit is applied to each piece that holds its old text, and a piece that it only overlaps loses the overlap.

Any edit may alter any piece before it, which is quadratic work. So the steps are only listed while the transcript is
read, and at the end the latest ones are replayed, up to `MAX_PIECE_EDITS`.
"""

import re
from collections.abc import Iterable, Sequence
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


class Slice(NamedTuple):
    """A piece that was read."""

    text: bytes
    line: int = 0
    """Where it started. It is 0 if that is unknown, and negative if it counts from the end."""
    is_trimmed: bool = False
    """It is whole lines, but an end with no newline may have lost white space."""
    is_exact: bool = True
    """False for a snippet that the CLI may have reformatted. That can clear an alarm, but raises none."""
    spare: int = 0
    """How many more lines the read covered: empty ones that were trimmed, or those past the end of the file."""
    twins: tuple[int, ...] = ()
    """Where else the same output showed the same text. The file must hold it as often."""
    search: str = ""
    """The search that found it, if that showed every match and nothing else."""


class Origin(NamedTuple):
    """How a piece came to be known: the place of its step among the others, and the fields of its `Slice`."""

    order: int
    line: int = 0
    is_trimmed: bool = False
    is_exact: bool = True
    spare: int = 0
    twins: tuple[int, ...] = ()


Step = Slice | Edit


def within_budget(steps: Sequence[Step]) -> Sequence[Step]:
    """As many of the latest steps as can be replayed within the limit."""
    edits = work = 0
    for place in reversed(range(len(steps))):
        work += edits
        edits += isinstance(steps[place], Edit)
        if work > MAX_PIECE_EDITS:
            return steps[place + 1 :]
    return steps


def replay(steps: Iterable[Step]) -> dict[bytes, Origin]:
    """The pieces as the edits left them. What an edit wrote is a piece too."""
    pieces: dict[bytes, Origin] = {}
    for order, step in enumerate(steps):
        if isinstance(step, Slice):
            line, is_exact, twins = step.line, step.is_exact, step.twins
            if earlier := pieces.get(step.text):
                is_exact |= earlier.is_exact
                if len(earlier.twins) > len(twins):
                    line, twins = earlier.line, earlier.twins
            pieces[step.text] = Origin(order, line, step.is_trimmed, is_exact, step.spare, twins)
            continue
        affected = {piece: pieces.pop(piece) for piece in _maybe_affected(pieces, step)}
        is_known = False
        for (piece, origin), edited in zip(affected.items(), _edited(affected, step), strict=True):
            if origin.twins:
                if left := _twins_left(piece, edited, origin, step):
                    pieces[piece] = origin._replace(twins=origin.twins[: left - 1])
                origin = origin._replace(twins=())
            if origin.is_trimmed and edited != piece and (not step.new or edited != step.apply(piece)):
                origin = origin._replace(is_trimmed=False)  # It may now end in mid-line.
            pieces[edited] = max(origin, pieces.get(edited, origin))
            is_known |= origin.is_exact and step.new in edited
        if not is_known:
            pieces[step.new] = Origin(order)
    return pieces


def missing_from(text: bytes, pieces: dict[bytes, Origin]) -> set[bytes]:
    """The pieces that should occur in a text, and do not."""
    padded = _padded(text)
    starts = {}
    if len(pieces) >= _MIN_PIECES_TO_INDEX:
        # A piece's longest line tells where to look first, which spares most searches of a large file.
        lines = padded.split(b"\n")
        starts = dict(zip(lines, accumulate((len(line) + 1 for line in lines), initial=0), strict=False))

    def occurs(piece: bytes, origin: Origin) -> bool:
        if origin.twins:
            return occurs_in(padded, piece, origin.is_trimmed, 1 + len(origin.twins))
        if origin.is_trimmed and piece.removeprefix(b"\n") in starts:
            return True
        line = max(piece.split(b"\n"), key=len)
        start = starts.get(line, 0) - piece.find(line)
        if (
            start >= 0
            and padded.startswith(piece, start)
            and (not origin.is_trimmed or _fills_lines(padded, piece, start))
        ):
            return True
        return occurs_in(padded, piece, origin.is_trimmed)

    return {piece for piece, origin in pieces.items() if origin.is_exact and not occurs(piece, origin)}


def occurs_in(padded: bytes, piece: bytes, is_trimmed: bool, times: int = 1) -> bool:
    """Whether a piece occurs so often in a text that has a newline at both ends."""
    start = padded.find(piece)
    while start >= 0:
        times -= not is_trimmed or _fills_lines(padded, piece, start)
        if not times:
            return True
        start = padded.find(piece, max(start + 1, padded.find(b"\n", start)))
    return False


def _twins_left(piece: bytes, edited: bytes, origin: Origin, edit: Edit) -> int:
    """How many copies of a piece are sure to outlast an edit."""
    copies = 1 + len(origin.twins)
    if edited == piece == _without_overlap(piece, edit) and piece.strip() not in edit.old:
        return copies
    if edit.original is None:
        return 0
    before, after = _padded(edit.original), _padded(edit.against(edit.original).apply(edit.original))
    lines = re.compile(rb"^[ \t]*%b[ \t]*$" % re.escape(piece.strip()), re.MULTILINE)
    lost = len(lines.findall(before)) - len(lines.findall(after))
    return max(0, copies - max(0, lost))


def _fills_lines(padded: bytes, piece: bytes, start: int) -> bool:
    """Whether only white space shares a line with the piece that stands at `start`."""
    end = start + len(piece)
    before = padded[padded.rfind(b"\n", 0, start + 1) : start]
    after = padded[end : padded.find(b"\n", end - 1)]
    return not (before + after).decode(errors="replace").strip()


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
