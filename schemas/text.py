"""Making any text safe for JSON, a summary or a terminal, and wording counts and lists."""

import re
import shlex
from collections.abc import Sequence

from relevo.schemas.secrets import scrub_text

_BREAKS = re.compile(r"[\t-\r\x1c-\x1e\x85\u2028\u2029]+")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def encodable(value: object) -> str:
    """`value` as text that UTF-8 can carry: a lone surrogate is spelt out."""
    if type(value) is str and value.isascii():
        return value
    return str(value).encode(errors="backslashreplace").decode()


def one_line(text: str, limit: int | None = None) -> str:
    """`text` fit to show: on one line of at most `limit` characters, with no credential and no control code."""
    text = scrub_text(text)
    if not text.isprintable():
        text = _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], _BREAKS.sub(" ", text))
    if limit is not None and len(text) > limit:
        return text[: limit - 3] + "..."
    return text


def count(number: int, noun: str) -> str:
    """`1 call`, `2 calls`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Sequence[str]) -> str:
    """`a`, `a and b`, `a, b and c`. The items may come from `first_few`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1].removeprefix("and ")]))


def first_few(items: Sequence[str], limit: int, noun: str = "") -> list[str]:
    """At most `limit` items, and then one that counts the rest: `and 2 more`, or `and 2 more tasks`."""
    rest = len(items) - limit
    if rest <= 0:
        return list(items)
    more = count(rest, f"more {noun}") if noun else f"{rest:,} more"
    return [*items[:limit], f"and {more}"]


def shell_words(target: str) -> str:
    """A target as it is typed in a shell. One that starts with `-m ` is a module, and is two words."""
    return shlex.join(target.split(maxsplit=1) if target.startswith("-m ") else [target])
