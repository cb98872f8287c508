"""Turns what a search or a pager printed back into lines of files.

A line that cannot be tied to one file with certainty is left out, and the output then counts as not verified.
"""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

_NUMBERED = re.compile(r" *(\d{1,9})(?:[\t→](.*))?", re.DOTALL)
_FOUND = re.compile(r"(\d{1,9})[:-](.*)", re.DOTALL)
_NAME_AND_NUMBER = re.compile(r"([^:]{1,1000}):\d{1,9}:")
_NAME = re.compile(r"([^:]{1,1000}):")
_CONTEXT_MARK = re.compile(r"-(?=\d{1,9}-)")
_CUT_STARTS = ("[Omitted long ", "Binary file ")
_CUT_ENDS = ("[truncated]", " omitted end of long line]", " more matches]", " more match]")


class Excerpt(NamedTuple):
    """Neighbouring lines of one file. White space may be missing at the end."""

    name: str
    text: str
    line: int = 0
    """Where it starts. It is 0 if that is unknown, and negative if it counts from the end."""
    is_trimmed: bool = True
    """White space may be missing at the start too."""
    is_whole: bool = False
    spare: int = 0
    """How many more lines were asked for."""


class Shown(NamedTuple):
    """What some output showed of files."""

    excerpts: list[Excerpt]
    is_complete: bool = True
    """False if it showed something else too."""
    search: str = ""
    """Names the search, if these are all of its matches and nothing else."""


NOT_ATTRIBUTED = Shown([], is_complete=False)


def numbered_lines(name: str, text: str) -> Shown:
    """Reads the form that `cat -n` prints."""
    matches = [_NUMBERED.fullmatch(line) for line in text.split("\n")]
    return Shown(_join((name, int(match[1]), match[2] or "") for match in matches if match), all(matches))


def found_in_one_file(name: str, text: str, *, has_numbers: bool) -> Shown:
    """Reads what grep prints when it leaves out the file's name."""
    return _found([(name, line) for line in _lines(text)], has_numbers)


def found_in_files(text: str, was_searched: Callable[[str], bool], *, has_numbers: bool, has_context: bool) -> Shown:
    """Reads grep's `name:12:match` and `name-13-context`."""
    lines = _lines(text)
    if has_context and not has_numbers:
        return NOT_ATTRIBUTED  # Nothing shows where the name ends in `name-context`.
    pattern = _NAME_AND_NUMBER if has_numbers else _NAME
    heads = [match[1] if match else "" for match in map(pattern.match, lines)]
    names = {name for name in set(heads) if name and was_searched(name)}
    if has_context:
        # `a.py-4-at 10:30:00` also reads as a match in `a.py-4-at 10`. Such a name needs context lines of its own.
        with_context = {name for line in lines for name in _context_names(line)}
        names = {name for name in names if not _CONTEXT_MARK.search(name) or name in with_context}
        names = {name for name in names if names.isdisjoint(_context_names(name))}
    named = []
    for line, head in zip(lines, heads, strict=True):
        if head in names:
            named.append((head, line[len(head) + 1 :]))
        elif has_context:
            named += [(name, line[len(name) + 1 :]) for name in _context_names(line) if name in names]
    shown = _found(named, has_numbers)
    return Shown(shown.excerpts, shown.is_complete and len(named) == len(lines))


def _lines(text: str) -> list[str]:
    return [line for line in text.split("\n") if line.strip() and line != "--"]


def _context_names(line: str) -> list[str]:
    return [line[: mark.start()] for mark in _CONTEXT_MARK.finditer(line, 0, 1000)]


def _found(lines: list[tuple[str, str]], has_numbers: bool) -> Shown:
    if not has_numbers:
        excerpts = [Excerpt(name, line) for name, line in lines if not _is_cut(line)]
        return Shown(excerpts, len(excerpts) == len(lines))
    numbered = []
    for name, line in lines:
        match = _FOUND.fullmatch(line)
        if match and not ("[" in line and _is_cut(match[2])):
            numbered.append((name, int(match[1]), match[2]))
    return Shown(_join(numbered), len(numbered) == len(lines))


def _is_cut(line: str) -> bool:
    return line.startswith(_CUT_STARTS) or line.endswith(_CUT_ENDS)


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
