"""What a revision took out of a text, so that words which repeat it can be found. It is all exact matching."""

import re

_TOKEN = re.compile(r"""(['"])(\w+)\1|\w+(?:\.\d+)*""", re.ASCII)
_NAME_OR_NUMBER = re.compile(r"[\d_]|[a-z][A-Z]")
_LIST_NUMBER = re.compile(r"^[ #*]*\d\d?[.)] ", re.MULTILINE)
_MIN_QUOTE_CHARS = 8


def lost_lines(before: bytes, after: bytes) -> set[str]:
    """The lines that are gone, and are long enough to tell a quotation by."""
    return {line for line in _only_in(before, after) if len(line) >= _MIN_QUOTE_CHARS}


def lost_values(before: bytes, after: bytes) -> set[str]:
    """The numbers, names and quoted words of the lines that are gone, unless a new line has them."""
    gone = _TOKEN.finditer("\n".join(_only_in(before, after)))
    values = {match[2] or match[0] for match in gone if match[2] or _NAME_OR_NUMBER.search(match[0])}
    return values and values - words_in("\n".join(_only_in(after, before)))


def words_in(text: str) -> set[str]:
    """The numbers of a list's items are left out."""
    return {match[2] or match[0] for match in _TOKEN.finditer(_LIST_NUMBER.sub("", text))}


def _only_in(text: bytes, other: bytes) -> list[str]:
    return [line.decode(errors="replace").strip() for line in set(text.split(b"\n")).difference(other.split(b"\n"))]
