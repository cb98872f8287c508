"""Whether the agent has read again all that differs between what it once saw and a file as it is now.

The pieces are taken from the latest to the earliest, and each marks the lines of today's file that it shows. A piece
that no longer occurs is lined up with the file, and is forgiven if each difference lies in lines that are marked by
then. So a re-read that covers only some of the changed lines clears nothing. A deletion shows only in the lines on
both sides of it. The end of the file counts as one more line, which a search never shows.

A piece is lined up by those of its lines that occur once in the file. That cannot place a changed line at its edge.
Such a line is looked for by its words, and failing that, by its old number.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from difflib import SequenceMatcher
from functools import cached_property

from relevo.claude_code.staleness.slices import Origin

_MAX_DIFF_LINES = 10_000
_MAX_WORK = 3_000_000
"""How many lines are looked at for one file, after which nothing more is forgiven."""
_MIN_LIKENESS = 0.5
_WORD = re.compile(rb"\w+")

_Hunk = tuple[int, int, int, int]
"""The start and end of some old lines, then of the lines that stand in their place."""


class Rereads:
    """A file as it is now, and which of its lines the agent has seen."""

    def __init__(self, text: bytes) -> None:
        self._lines = text.removesuffix(b"\n").split(b"\n")
        self._seen: set[int] = set()
        self._work = 0

    def forgives(self, whole: bytes | None, pieces: dict[bytes, Origin], missing: Collection[bytes]) -> bool:
        """`whole` is the file as it was first read, if that differs. `missing` are the pieces that no longer occur."""
        left = len(missing)
        for piece, origin in sorted(pieces.items(), key=lambda item: -item[1].order):
            if not left and whole is None:
                break
            if piece not in missing:
                self._mark(piece, origin)
            elif self._forgives_piece(piece, origin):
                left -= 1
            else:
                return False
        if whole is None:
            return True
        old = whole.removesuffix(b"\n").split(b"\n")
        hunks = self._hunks(old, 0, len(self._lines))
        last = len(self._lines) - 1  # With no hunks, only the final newline differs.
        return all(self._has_seen(old[a:b], start, end) for a, b, start, end in hunks or [(0, 0, last, last + 1)])

    @cached_property
    def _squeezed(self) -> list[bytes]:
        return _squeeze(self._lines)

    @cached_property
    def _places(self) -> dict[bytes, list[int]]:
        places = defaultdict(list)
        for place, line in enumerate(self._squeezed):
            places[line].append(place)
        return dict(places)

    @cached_property
    def _places_of_words(self) -> dict[bytes, list[int]]:
        places = defaultdict(list)
        for place, line in enumerate(self._lines):
            for word in set(_WORD.findall(line)):
                places[word].append(place)
        return dict(places)

    def _old_place(self, origin: Origin) -> int:
        return max(0, len(self._lines) + origin.line) if origin.line < 0 else origin.line - 1

    def _mark(self, piece: bytes, origin: Origin) -> None:
        """Marks where a piece stands. Of several places, that is the nearest to where it was read."""
        lines = _squeeze(_lines_of(piece))
        # What an edit wrote may begin and end in mid-line.
        if len(lines) > 1 and not origin.is_trimmed:
            if not piece.startswith(b"\n") and lines[0] not in self._places:
                lines = lines[1:]
            if not piece.endswith(b"\n") and lines[-1] not in self._places:
                lines = lines[:-1]
        if not lines or self._work > _MAX_WORK:
            return
        rarest = min(range(len(lines)), key=lambda index: len(self._places.get(lines[index], ())))
        starts = [place - rarest for place in self._places.get(lines[rarest], ())]
        self._work += (len(lines) + len(origin.twins)) * len(starts)
        if self._work > _MAX_WORK:
            return
        starts = [start for start in starts if start >= 0 and self._squeezed[start : start + len(lines)] == lines]
        if len(starts) == 1 or (starts and origin.line):
            for line in (origin.line, *origin.twins):
                place = self._old_place(origin._replace(line=line))
                start = min((abs(each - place), each) for each in starts)[1]
                self._mark_window(start, start + len(lines), place, origin.spare)

    def _mark_window(self, start: int, end: int, place: int, spare: int) -> None:
        """Marks some lines, and the empty ones around them that a read from `place` covered too."""
        while spare and start > max(0, place) and not self._squeezed[start - 1]:
            start, spare = start - 1, spare - 1
        while spare and end <= len(self._lines) and not any(self._squeezed[end : end + 1]):
            end, spare = end + 1, spare - 1
        self._seen.update(range(start, end))

    def _forgives_piece(self, piece: bytes, origin: Origin) -> bool:
        if not self._seen or self._work > _MAX_WORK:
            return False
        old = _lines_of(piece)
        if origin.twins:
            return all(self._accounts_for(_squeeze(old), line) for line in (origin.line, *origin.twins))
        anchors = [
            (self._places[line][0], index)
            for index, line in enumerate(_squeeze(old))
            if _WORD.search(line) and len(self._places.get(line, ())) == 1
        ]
        if not anchors:
            return self._has_seen_successors(old, origin, 0)
        (first, first_index), (last, last_index) = min(anchors), max(anchors)
        start, end = max(0, first - first_index), min(len(self._lines), last + len(old) - last_index)
        if not piece.startswith(b"\n") and _is_part(old[0], self._lines[start], origin):
            old[0] = self._lines[start]
        if not piece.endswith(b"\n") and _is_part(old[-1], self._lines[end - 1], origin):
            old[-1] = self._lines[end - 1]
        for old_start, old_end, new_start, new_end in self._hunks(old, start, end):
            is_at_edge = old_start == 0 or old_end == len(old)
            if self._has_seen(old[old_start:old_end], new_start, new_end) or (is_at_edge and old_start == old_end):
                continue
            if not is_at_edge or not self._has_seen_successors(old[old_start:old_end], origin, old_start):
                return False
        self._seen.update(range(first, last + 1))
        return True

    def _accounts_for(self, old: list[bytes], line: int) -> bool:
        """Only its number tells one of several equal pieces: it must still be there, or that place be read again."""
        start, end = line - 1, line - 1 + len(old)
        return line > 0 and (self._squeezed[start:end] == old or self._seen.issuperset(range(start, end)))

    def _has_seen_successors(self, old: list[bytes], origin: Origin, offset: int) -> bool:
        """For lines that cannot be lined up: whether the agent saw each one's look-alike, or else its old place."""
        taken: set[int] = set()  # One line succeeds only one.
        for place, line in enumerate(old, self._old_place(origin) + offset):
            alike = [each for each in self._look_alikes(line) if each not in taken]
            taken.update(alike[:1])
            is_seen = bool(alike) and self._seen.issuperset(alike)
            if not is_seen and len(alike) != 1:
                is_seen = origin.line != 0 and min(place, len(self._lines)) in self._seen
            if not is_seen and (line.strip() or len(old) == 1):
                return False
        return True

    def _look_alikes(self, line: bytes) -> list[int]:
        """The lines that have the most words in common with one."""
        words = set(_WORD.findall(line))
        shared = Counter(place for word in words for place in self._places_of_words.get(word, ()))
        self._work += shared.total()
        most = max(shared.values(), default=0)
        return [place for place, number in shared.items() if number == most >= _MIN_LIKENESS * len(words)]

    def _has_seen(self, old: list[bytes], start: int, end: int) -> bool:
        """Whether the agent saw what became of `old`."""
        new = self._lines[start:end]
        if not new or sum(map(bool, _squeeze(old))) > sum(map(bool, self._squeezed[start:end])):
            # Lines were deleted, and that may be at either end, unless the line there was only changed.
            start -= not _starts_alike(old, new)
            end += not _starts_alike(old[::-1], new[::-1])
            return self._seen.issuperset(range(max(0, start), end))
        places = range(start, end)
        return self._seen.issuperset([place for place in places if self._squeezed[place]] or places)

    def _hunks(self, old: list[bytes], start: int, end: int) -> list[_Hunk]:
        new = self._lines[start:end]
        self._work += len(old) + len(new)
        head = _common_length(old, new)
        tail = _common_length(reversed(old[head:]), reversed(new[head:]))
        old, new = old[head : len(old) - tail], new[head : len(new) - tail]
        start += head
        return [(head + a, head + b, start + c, start + d) for a, b, c, d in _differences(old, new)]


def _differences(old: list[bytes], new: list[bytes]) -> Iterator[_Hunk]:
    if max(len(old), len(new)) > _MAX_DIFF_LINES:
        yield 0, len(old), 0, len(new)
        return
    for tag, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            yield old_start, old_end, new_start, new_end


def _starts_alike(old: list[bytes], new: list[bytes]) -> bool:
    """Whether the first new line has more words in common with the first old line than with any other."""
    words = set(_WORD.findall(b"".join(new[:1])))
    shared = [len(words.intersection(_WORD.findall(line))) for line in old]
    return bool(shared) and shared[0] > max(shared[1:], default=0)


def _common_length(left: Iterable[bytes], right: Iterable[bytes]) -> int:
    length = 0
    for one, other in zip(left, right, strict=False):
        if one != other:
            break
        length += 1
    return length


def _is_part(part: bytes, line: bytes, origin: Origin) -> bool:
    return part.strip() == line.strip() if origin.is_trimmed else part in line


def _lines_of(piece: bytes) -> list[bytes]:
    return piece.removeprefix(b"\n").removesuffix(b"\n").split(b"\n")


def _squeeze(lines: Iterable[bytes]) -> list[bytes]:
    """Without white space, since the CLI's snippets turn tabs into spaces."""
    return [b"".join(line.split()) for line in lines]
