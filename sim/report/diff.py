"""Where a text differs from the clean run's: by lines, and then narrowed to the words that changed."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from relevo.schemas.secrets import scrub_text

_CONTEXT_CHARS = 100
_WORD = re.compile(r"\w+|.", re.DOTALL)


class Hunk(NamedTuple):
    """`old` became `new`, between `before` and `after`."""

    before: str
    old: str
    new: str
    after: str


def hunks(clean: str, text: str) -> Iterator[Hunk]:
    # Scrubbed first, since half a credential would not be recognised.
    was, now = (f"{scrub_text(each)}\n".splitlines(keepends=True) if each else [] for each in (clean, text))
    for tag, start, stop, new_start, new_stop in SequenceMatcher(None, was, now).get_opcodes():
        if tag == "equal":
            continue
        old, new = _WORD.findall("".join(was[start:stop])), _WORD.findall("".join(now[new_start:new_stop]))
        head = sum(takewhile(bool, map(eq, old, new)))
        tail = sum(takewhile(bool, map(eq, reversed(old[head:]), reversed(new[head:]))))
        before = "".join(was[max(start - 1, 0) : start] + old[:head]).lstrip("\n")
        after = "".join(old[len(old) - tail :] + was[stop : stop + 1]).rstrip("\n")
        yield Hunk(
            "…" * (len(before) > _CONTEXT_CHARS) + before[-_CONTEXT_CHARS:],
            "".join(old[head : len(old) - tail]),
            "".join(new[head : len(new) - tail]),
            after[:_CONTEXT_CHARS] + "…" * (len(after) > _CONTEXT_CHARS),
        )
