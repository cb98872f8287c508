"""Comparing texts by their words, leaving out the times and ids that differ from run to run."""

import re
import time
from collections import Counter
from collections.abc import Set

_SMALL_EDIT = 0.8
"""The share of their words that two texts have in common, if one is a small edit of the other."""

_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])|\x1b\[[0-9;?]*[A-Za-z]")
_VOLATILE = re.compile(
    r"""(?<![^\W_])(?:
        [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}                 # a UUID
      | \d{4}[-/]\d\d[-/]\d\d(?:[T_\ ]\d\d[-:]?\d\d(?:[-:]?\d\d)?(?:[.,]\d+)?)?Z?  # a date, and its time
      | \d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?                            # a time
      | \d+(?:\.\d+)?\ ?(?:[mµn]?s|secs?|seconds?)\b                # a duration
      | \d+\.\d{3,}                                                 # a measurement
      | (?![a-z]{5,}+\d{1,3}\b)                                     # not a numbered word, such as region12, but
        (?=[a-z]*+\d)[a-z\d]{8,}+                                   # an id, or a timestamp as a number
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_SHORT_TIME = re.compile(r"\d\d?:|[\d.]+ ?(?:[mµn]?s|secs?|seconds?)$")
"""A time of day, or a duration."""
_UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff"
"""Scripts that put no spaces between words. Each of their characters counts as a word."""
_DRAWING = "\u2500-\u259f\u2800-\u28ff\ufffd"
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+|[^\x00-\x7f\s{_DRAWING}]")


def unescaped(text: str) -> str:
    """The text as it reads, also if it was written as JSON, as a repr or in colour."""
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", text)


def steady(text: str) -> str:
    """The text with `#` in place of each time and id."""
    return _VOLATILE.sub("#", unescaped(text))


def volatile(text: str) -> set[str]:
    """The times and ids that `steady` leaves out."""
    return set(_VOLATILE.findall(text))


def not_from_the_clock(found: Set[str]) -> set[str]:
    """Of what `volatile` has found, the ids, and the dates and timestamps that are not today's."""
    now = time.time()
    days = [time.strftime("%Y%m%d", each) for each in (time.localtime(now), time.gmtime(now))]

    def is_now(text: str) -> bool:
        digits = re.sub("[-/]", "", text)
        is_recent = digits[:10].isdigit() and abs(int(digits[:10]) - now) < 86_400
        return digits[:8] in days or is_recent or bool(_SHORT_TIME.match(text))

    return {text for text in found if not is_now(text)}


def words(text: str) -> list[str]:
    """A symbol such as ✗ is a word too. Punctuation is not."""
    return _WORD.findall(text.lower())


def likeness(one: str, other: str) -> float:
    """The share of words in common, from 0 to 1."""
    if one == other:
        return 1
    first, second = Counter(words(one)), Counter(words(other))
    total = first.total() + second.total()
    return 2 * (first & second).total() / total if total else 1


def is_small_edit(one: str, other: str) -> bool:
    return likeness(one, other) >= _SMALL_EDIT


def is_mostly_in(part: Set[str], whole: Set[str]) -> bool:
    return len(part & whole) >= _SMALL_EDIT * len(part)
