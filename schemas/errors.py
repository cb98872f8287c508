"""The error that bad input raises."""

import difflib
import unicodedata
from collections.abc import Iterable

KeyPath = tuple[str | int, ...]
"""The keys and list indexes that lead to a part of a document."""

_MAX_LISTED = 12
_MAX_COMPARED = 2000


class InputError(ValueError):
    """Input that Relevo cannot use. The message names the place, the cause and the fix."""


class NestedInputError(InputError):
    """Bad input at `path` in a document. The code that holds the document turns the path into a line number."""

    def __init__(self, message: str, path: KeyPath = ()) -> None:
        super().__init__(message)
        self.path = path


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Says that `name` is not a known `what`, with the likeliest fix."""
    name, choices = str(name)[:200], list(known)
    problem = f"unknown {what} {name!r}"
    folded = {_fold(choice): choice for choice in choices[:_MAX_COMPARED]}
    close = difflib.get_close_matches(_fold(name), folded, n=1)
    if close:
        return f"{problem}; did you mean {folded[close[0]]!r}?"
    if not choices:
        return f"{problem}; there are none to choose from"
    more = ", ..." if len(choices) > _MAX_LISTED else ""
    return f"{problem}; choose from {', '.join(choices[:_MAX_LISTED])}{more}"


def _fold(name: str) -> str:
    return unicodedata.normalize("NFKC", name[:200]).casefold()
