"""Whether the agent has read again all that differs between what it once saw and a file as it is now.

The slices are taken from the latest to the earliest, and each marks the lines of today's file that it shows. A slice
that no longer occurs is lined up with the file, and is forgiven if each difference lies in lines that are marked by
then. So a re-read of only some of the changed lines clears nothing. A deletion shows only in the lines on both sides
of it. The end of the file counts as one more line.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher
from itertools import islice

from relevo.claude_code.staleness.slices import Slice, padded

_MAX_DIFF_LINES = 10_000
_MAX_PLACES = 100


class Rereads:
    """A file as it is now, and which of its lines the agent has seen. Lines are numbered from 0."""

    def __init__(self, text: bytes) -> None:
        self.cleared_at = 0
        """The position by which the agent had seen every difference that was forgiven."""
        self.is_sure = True
        """False if a slice was forgiven for a re-read of its place, though its changed lines may have moved away."""
        self._lines = _lines_of(text)
        self._squeezed = _squeeze(self._lines)
        self._text = padded(b"\n".join(self._squeezed))
        counts = Counter(self._squeezed)
        self._unique = {line: place for place, line in enumerate(self._squeezed) if counts[line] == 1}
        self._seen_at: dict[int, int] = {}

    def forgives(self, whole: bytes | None, slices: Iterable[Slice], missing: Collection[Slice]) -> bool:
        """`whole` is the file as it was first read, if that differs. `missing` are the slices that no longer occur."""
        for piece in sorted(slices, key=lambda piece: -piece.position):
            if piece not in missing:
                self._mark(piece)
            elif not self._forgives_slice(piece):
                return False
        if whole is None:
            return True
        old, end = _lines_of(whole), len(self._lines)
        if old == self._lines:  # Only the final newline differs.
            return self._has_seen([end - 1])
        return self._has_seen_changes(old, 0, end)

    def _mark(self, piece: Slice) -> None:
        """Marks where a slice stands. Of several places, that is the nearest to where it was read."""
        lines = _squeeze(_lines_of(piece.text.removeprefix(b"\n")))
        edge = b"\n" if piece.line or piece.is_trimmed else b""  # What an edit wrote may begin and end in mid-line.
        pattern = re.escape(edge + b"\n".join(lines)) + b"(?=%b)" % edge
        matches = islice(re.finditer(pattern, self._text), _MAX_PLACES)
        starts = [self._text.count(b"\n", 0, match.start() + len(edge)) - 1 for match in matches]
        if len(starts) != 1 and not (starts and piece.line):
            return
        start = min(starts, key=lambda start: abs(start + 1 - piece.line))
        end = start + len(lines)
        while piece.is_window and start and not self._squeezed[start - 1]:
            start -= 1
        while piece.is_window and end <= len(self._lines) and not any(self._squeezed[end : end + 1]):
            end += 1
        self._seen_at.update(dict.fromkeys(range(start, end), piece.position))

    def _forgives_slice(self, piece: Slice) -> bool:
        """It is lined up by those of its lines that occur once in the file. That cannot place a change at its edge."""
        old = _lines_of(piece.text.removeprefix(b"\n"))
        places = [self._unique.get(line) if re.search(rb"\w", line) else None for line in _squeeze(old)]
        anchors = sorted((place, index) for index, place in enumerate(places) if place is not None)
        start = piece.line - 1
        if anchors and piece.copies == 1:
            (top, above), (bottom, below) = anchors[0], anchors[-1]
            first, end = max(0, top - above), min(len(self._lines), bottom + len(old) - below)
            # An end with no newline was trimmed, or lies in mid-line.
            if not piece.text.startswith(b"\n") and old[0].strip() in self._lines[first]:
                old[0] = self._lines[first]
            if not piece.text.endswith(b"\n") and old[-1].strip() in self._lines[end - 1]:
                old[-1] = self._lines[end - 1]
            if old != self._lines[first:end] and self._has_seen_changes(old, first, end):
                self.is_sure &= (old[0], old[-1]) == (self._lines[first], self._lines[end - 1])
                return True
            if not start <= top <= start + above + len(old):
                return False  # It has moved, so its old numbers mean nothing.
        self.is_sure = False
        return start >= 0 and self._has_seen([min(place, len(self._lines)) for place in range(start, start + len(old))])

    def _has_seen_changes(self, old: list[bytes], start: int, end: int) -> bool:
        """Whether the agent saw each difference between `old` and the lines from `start` to `end`."""
        if max(len(old), end - start) > _MAX_DIFF_LINES:
            return False
        places: list[int] = []
        for tag, first, stop, new_first, new_stop in SequenceMatcher(None, old, self._lines[start:end]).get_opcodes():
            new = range(start + new_first, start + new_stop)
            filled = [place for place in new if self._squeezed[place]]
            if not new or len(filled) < sum(map(bool, _squeeze(old[first:stop]))):
                places += range(max(0, new.start - 1), new.stop + 1)
            elif tag != "equal":
                places += filled or new
        return self._has_seen(places)

    def _has_seen(self, places: Collection[int]) -> bool:
        if any(place not in self._seen_at for place in places):
            return False
        self.cleared_at = max([self.cleared_at, *(self._seen_at[place] for place in places)])
        return True


def _lines_of(text: bytes) -> list[bytes]:
    return text.removesuffix(b"\n").split(b"\n")


def _squeeze(lines: Iterable[bytes]) -> list[bytes]:
    """Without white space, since the CLI's snippets turn tabs into spaces."""
    return [b"".join(line.split()) for line in lines]
