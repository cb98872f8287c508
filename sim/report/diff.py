"""Where a text differs from the clean run's: by lines, and then narrowed to the words that changed."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, takewhile
from operator import eq
from typing import NamedTuple

from relevo.schemas.secrets import scrub_text

_WORD = re.compile(r"\w+ ?|. ?", re.DOTALL)
_MAX_WORDS_TO_MATCH = 200
_MIN_WORDS_IN_A_MATCH = 4
"""Shorter matches are mostly chance, and would chop the text up."""
Parts = list[tuple[bool, str]]
"""Stretches of some lines, and whether each has changed."""


class Hunk(NamedTuple):
    """Between the lines `above` and `below`, the lines `old` became `new`."""

    above: str
    old: Parts
    new: Parts
    below: str


def hunks(clean: str, text: str) -> Iterator[Hunk]:
    # Scrubbed first, since half a credential would not be recognised.
    was, now = (scrub_text(each).splitlines() for each in (clean, text))
    for tag, start, stop, new_start, new_stop in SequenceMatcher(None, was, now).get_opcodes():
        old, new = _WORD.findall("\n".join(was[start:stop])), _WORD.findall("\n".join(now[new_start:new_stop]))
        if tag != "equal" and old != new:
            above, below = was[max(start - 1, 0) : start], was[stop : stop + 1]
            yield Hunk("".join(above), _parts(old, new), _parts(new, old), "".join(below))


def _parts(words: Sequence[str], other: Sequence[str]) -> Parts:
    """Matching takes quadratic time, so a long text is compared only from its two ends."""
    head = sum(takewhile(bool, map(eq, words, other)))
    tail = sum(takewhile(bool, map(eq, reversed(words[head:]), reversed(other[head:]))))
    changed = set(range(head, len(words) - tail))
    if max(len(words), len(other)) - head - tail <= _MAX_WORDS_TO_MATCH:
        ours, theirs = (each[head : len(each) - tail] for each in (words, other))
        for start, _, size in SequenceMatcher(None, ours, theirs).get_matching_blocks():
            if size >= _MIN_WORDS_IN_A_MATCH:
                changed -= set(range(head + start, head + start + size))
    stretches = groupby(range(len(words)), changed.__contains__)
    return [(has_changed, "".join(words[n] for n in places)) for has_changed, places in stretches]
