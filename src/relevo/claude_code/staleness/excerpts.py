"""Turns what a search or a pager printed back into lines of files.

A line that cannot be tied to one file with certainty is left out, and the output then counts as not verified.
"""

import posixpath
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

Extent = Literal["matches", "window", "whole"]
"""How much of a file was shown: lines that were picked by what they hold, one range of lines, or all of it."""

_NUMBERED = re.compile(r" *(\d{1,9})(?:[\t→](.*))?", re.DOTALL)
_FOUND = re.compile(r"(\d{1,9})[:-](.*)", re.DOTALL)
_MATCH_IN_FILE = re.compile(r"([^:]{1,1000}):(.*)", re.DOTALL)
_CONTEXT_IN_FILE = re.compile(r"(.{1,1000}?)-(\d{1,9}-.*)", re.DOTALL)
_CUT = re.compile(r"^(?:\[Omitted long |Binary file )|(?:\[truncated| omitted end of long line| more match(?:es)?)\]$")


class Excerpt(NamedTuple):
    """Neighbouring lines of one file. White space may be missing at the end."""

    name: str
    text: str
    line: int = 0
    """Where it starts, or 0 if that is unknown."""
    is_trimmed: bool = True
    """White space may be missing at the start too."""


class ShownLines(NamedTuple):
    """What some output showed of files."""

    excerpts: list[Excerpt]
    is_complete: bool = True
    """False if it showed something else too."""
    extent: Extent = "matches"


NOT_ATTRIBUTED = ShownLines([], is_complete=False)


def numbered_lines(name: str, text: str) -> ShownLines:
    """Reads the form that `cat -n` prints."""
    matches = [_NUMBERED.fullmatch(line) for line in text.split("\n")]
    return ShownLines(
        _join((name, int(match[1]), match[2] or "") for match in matches if match), all(matches), "window"
    )


def found_lines(text: str, roots: Sequence[str], cwd: str, *, has_numbers: bool, has_context: bool) -> ShownLines:
    """Reads what a search of the absolute paths `roots` printed: `name:12:match` and `name-13-context`.

    A search of one file prints no names. A root may be a file, a folder or a glob.
    """
    lines = [line for line in text.split("\n") if line.strip() and line != "--"]
    named = [_split_name(line, has_context) for line in lines]
    names = {name for name in {name for name, _ in named} if name and _lies_in(roots, posixpath.join(cwd, name))}
    if names:
        # Without numbers, nothing shows where the name ends in `name-context`.
        named = [(name, rest) for name, rest in named if name in names and (has_numbers or not has_context)]
    elif len(roots) == 1 and not re.search(r"[*?\[]", roots[0]) and not _may_be_folder(roots[0], cwd, text):
        named = [(roots[0], line) for line in lines]
    else:
        named = []
    if not has_numbers:
        excerpts = [Excerpt(name, rest) for name, rest in named if not _is_cut(rest)]
        return ShownLines(excerpts, len(excerpts) == len(lines))
    matches = ((name, _FOUND.fullmatch(rest)) for name, rest in named)
    numbered = [(name, int(match[1]), match[2]) for name, match in matches if match and not _is_cut(match[2])]
    return ShownLines(_join(numbered), len(numbered) == len(lines))


def _split_name(line: str, has_context: bool) -> tuple[str, str]:
    """A line's file and the rest of it, or no file if both forms fit, as in `a.py-4-at 10:30:00`."""
    match, context = _MATCH_IN_FILE.match(line), _CONTEXT_IN_FILE.match(line) if has_context else None
    if context and ":" not in context[1]:
        is_ambiguous = (match and _FOUND.match(match[2])) or _CONTEXT_IN_FILE.match(context[2].partition(" ")[0])
        return ("", line) if is_ambiguous or "." not in context[1] else (context[1], context[2])
    return (match[1], match[2]) if match else ("", line)


def _lies_in(roots: Sequence[str], path: str) -> bool:
    path = posixpath.normpath(path)
    return any(path == root or path.startswith(f"{root.rstrip('/')}/") or fnmatchcase(path, root) for root in roots)


def _may_be_folder(root: str, cwd: str, output: str) -> bool:
    return f"{cwd}/".startswith(f"{root.rstrip('/')}/") or bool(
        re.search(rf"^\S*{re.escape(posixpath.basename(root))}[/\\]", output, re.MULTILINE)
    )


def _is_cut(line: str) -> bool:
    return (line.endswith("]") or line.startswith(("[", "B"))) and _CUT.search(line) is not None


def _join(lines: Iterable[tuple[str, int, str]]) -> list[Excerpt]:
    """Joins lines whose numbers follow each other."""
    runs: list[tuple[str, int, list[str]]] = []
    expected = None
    for name, number, text in lines:
        if (name, number) != expected:
            runs.append((name, number, []))
        runs[-1][2].append(text)
        expected = name, number + 1
    return [Excerpt(name, "\n".join(texts), first, is_trimmed=False) for name, first, texts in runs]
