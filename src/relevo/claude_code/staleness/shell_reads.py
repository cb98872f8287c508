"""Which lines of which files one pipeline prints.

The first command opens the files, and each later one may only select or number lines. A `Reading` follows what is
left: which lines, and what stands before each. An unknown program or option gives no reading at all.
"""

import getopt
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import pairwise
from typing import Literal

from relevo.claude_code.staleness.excerpts import (
    NOT_ATTRIBUTED,
    Excerpt,
    Shown,
    found_in_files,
    found_in_one_file,
    numbered_lines,
)
from relevo.claude_code.staleness.shell_syntax import Pipeline, Word

_END = 10**12
"""The number of a file's last line."""
_SED_RANGE = re.compile(r"(\d{1,9})(?:,(\+?\d{1,9}|\$))? *p")
_SED_ADDRESS = r"(?:\d+|\$|/(?:[^/\\]|\\.)*+/)"
_SED_PRINT = re.compile(rf"{_SED_ADDRESS}(?:,(?:{_SED_ADDRESS}|\+\d+))? *p")
_AWK_RANGE = re.compile(r"NR>=(\d{1,9})&&NR<=(\d{1,9})|NR==(\d{1,9})(?:,NR==(\d{1,9}))?")
_HEADER = re.compile(r"^==> (.+) <==$", re.MULTILINE)
_SEARCH_OPTIONS = {"grep": "nHhrRiEFGPwxsvIaA:B:C:m:e:", "rg": "nNHIiFPwxsSvauUA:B:C:m:e:g:t:T:"}
_LONG_SEARCH_OPTIONS = [
    *("line-number", "with-filename", "recursive", "ignore-case", "smart-case", "fixed-strings", "extended-regexp"),
    *("word-regexp", "invert-match", "no-heading", "no-messages", "hidden", "no-ignore", "color=", "regexp="),
    *("include=", "exclude=", "exclude-dir=", "glob=", "type=", "max-count="),
    *("context=", "after-context=", "before-context="),
]
_CONTEXT_OPTIONS = ("-A", "-B", "-C", "--context", "--after-context", "--before-context")


class _UnknownError(Exception):
    """The command may print something other than lines of a file."""


@dataclass
class Reading:
    """The lines of some files, on their way through a pipeline."""

    files: list[str]
    ranges: list[tuple[int, int]] | None
    """The first and last number of each run of lines. None if they were picked by what they hold."""
    is_many: bool = False
    """There may be several files: more than one name, a glob or a folder."""
    from_end: int = 0
    """If not 0, there is one run of at most so many lines. It ends where `ranges` does."""
    prefix: Literal["", "cat", "nl", "grep"] = ""
    """The program that numbered the lines."""
    names: Literal["", "headers", "each line", "unless one file"] = ""
    has_context: bool = False
    is_every_match: bool = False
    """It is one search, with no context and no limit."""
    cut: Literal["", "head", "tail"] = ""
    """The program that counted bytes, and so may have cut a line."""

    @property
    def max_lines(self) -> int | None:
        if self.ranges is None or self.names or self.cut:
            return None
        total = self.from_end or sum(last - first + 1 for first, last in self.ranges)
        return total if total < _END // 2 else None

    def attribute(self, text: str) -> Shown:
        """Splits the pipeline's output, which may have lost its outer white space."""
        if self.names == "headers":
            return self._by_header(text)
        if self.names:
            has_numbers = self.prefix == "grep"
            shown = found_in_files(text, self._was_searched, has_numbers=has_numbers, has_context=self.has_context)
            if len(self.files) == 1 and self.is_many and not has_numbers and not shown.is_complete:
                return NOT_ATTRIBUTED  # The glob may have stood for one file, and then grep prints no name.
            is_folder = self.files[0] in (".", "..") or self.files[0].endswith("/") or f"{self.files[0]}/" in text
            if shown.excerpts or self.names == "each line" or (is_folder and not has_numbers):
                return shown
        return self._of_one_file(self.files[0], text)

    def _was_searched(self, name: str) -> bool:
        name = posixpath.normpath(name)
        for file in map(posixpath.normpath, self.files):
            if file == "." or name.startswith(f"{file}/") or fnmatchcase(name, f"{file}/*"):
                return True
            if self.names == "each line" and (name == file or fnmatchcase(name, file)):
                return True
        return False

    def _by_header(self, text: str) -> Shown:
        before, *parts = _HEADER.split(text)
        names, bodies = parts[::2], parts[1::2]
        is_named = all(any(name == file or fnmatchcase(name, file) for file in self.files) for name in names)
        if before.strip() or not is_named or len(set(names)) < len(names):
            return NOT_ATTRIBUTED
        files = [self._of_one_file(name, body.strip("\n")) for name, body in zip(names, bodies, strict=True)]
        return Shown([each for file in files for each in file.excerpts], all(file.is_complete for file in files))

    def _of_one_file(self, name: str, text: str) -> Shown:
        shown = self._excerpts(name, text)
        if len(shown.excerpts) != 1 or not self.ranges or len(self.ranges) != 1 or self.cut:
            return shown
        (first, last), excerpt = self.ranges[0], shown.excerpts[0]
        asked = self.from_end if self.from_end and last < _END else last - first + 1
        return shown._replace(excerpts=[excerpt._replace(spare=max(0, asked - excerpt.text.count("\n") - 1))])

    def _excerpts(self, name: str, text: str) -> Shown:
        if self.cut:
            text = text.rpartition("\n")[0] if self.cut == "head" else text.partition("\n")[2]
        if not text.strip():
            return Shown([], is_complete=not self.cut)
        if self.prefix == "grep" or (self.ranges is None and not self.prefix):
            return found_in_one_file(name, text, has_numbers=self.prefix == "grep")
        is_whole = self.ranges == [(1, _END)] and not self.from_end and not self.cut
        if self.prefix == "nl":
            # It does not count empty lines, so its numbers are not the file's.
            text = "\n".join(line.partition("\t")[2] for line in text.split("\n"))
        elif self.prefix == "cat":
            shown = numbered_lines(name, text)
            if is_whole and shown.is_complete and len(shown.excerpts) == 1:
                return Shown([shown.excerpts[0]._replace(is_whole=True)])
            return shown
        if is_whole:
            return Shown([Excerpt(name, text, 1, is_whole=True)])
        return self._by_range(name, text.split("\n"))

    def _by_range(self, name: str, lines: list[str]) -> Shown:
        ranges = self.ranges or []
        if len(lines) > (self.max_lines or _END):
            return NOT_ATTRIBUTED
        if len(ranges) == 1:
            first, last = ranges[0]
            if self.from_end:
                first = -len(lines) if last == _END else max(first, last - len(lines) + 1)
            return Shown([Excerpt(name, "\n".join(lines), 0 if self.cut == "tail" else first)])
        if len(lines) != self.max_lines:
            # Empty lines were trimmed, or the file was short, so nothing shows where a run ends.
            return Shown([Excerpt(name, line) for line in lines])
        excerpts = []
        for first, last in ranges:
            excerpts.append(Excerpt(name, "\n".join(lines[: last - first + 1]), first))
            lines = lines[last - first + 1 :]
        return Shown(excerpts)

    def select(self, ranges: list[tuple[int, int]] | None) -> None:
        """Keeps the lines at these places in what is left."""
        if ranges is None or self.ranges is None or len(self.ranges) != 1:
            self.ranges, self.from_end = None, 0
        elif self.from_end:
            self.ranges, self.from_end = ([(0, _END - 1)] if len(ranges) == 1 else None), 0
        else:
            start, end = self.ranges[0]
            self.ranges = [(start + first - 1, min(end, start + last - 1)) for first, last in ranges]


@lru_cache(maxsize=32)  # It is asked several times of each pipeline.
def reading_of(pipeline: Pipeline) -> Reading | None:
    if pipeline.target or not all(stage and stage[0] in _PROGRAMS for stage in pipeline.stages):
        return None
    if not all(word.is_known for stage in pipeline.stages for word in stage):
        return None
    reading = Reading([], [(1, _END)])
    try:
        if pipeline.source:
            _open(reading, [pipeline.source])
        for program, *arguments in pipeline.stages:
            if reading.cut or reading.names == "headers":
                return None
            reading.is_every_match = False
            _PROGRAMS[program](reading, program, arguments)
    except (_UnknownError, getopt.GetoptError):
        return None
    return reading if reading.names or not reading.is_many else None


def opened_by(pipeline: Pipeline) -> list[Word]:
    """The names that its first command reads, whatever becomes of their lines. A search may name a folder."""
    program, *arguments = pipeline.stages[0]
    if pipeline.target or program not in _PROGRAMS:
        return []
    reading = Reading([], [(1, _END)])
    with suppress(_UnknownError, getopt.GetoptError):
        if pipeline.source:
            _open(reading, [pipeline.source])
        _PROGRAMS[program](reading, program, arguments)
    return [file for file in reading.files if isinstance(file, Word) and not file.is_glob]


def _options(arguments: list[Word], short: str, long: list[str]) -> tuple[list[tuple[str, str]], list[str]]:
    return getopt.gnu_getopt(list(arguments), short, long)


def _open(reading: Reading, files: list[str] | list[Word]) -> None:
    """The first command must name files, and no later one may."""
    words = [file for file in files if isinstance(file, Word) and file.is_known and file != "-"]
    if bool(files) == bool(reading.files) or len(words) < len(files):
        raise _UnknownError
    if words:
        reading.files = list(words)
        reading.is_many = len(words) > 1 or words[0].is_glob


def _number(reading: Reading, prefix: Literal["cat", "nl", "grep"]) -> None:
    if reading.prefix or reading.names or reading.from_end or not reading.ranges:
        raise _UnknownError
    if len(reading.ranges) > 1 or (reading.ranges[0][0] != 1 and prefix == "grep"):
        raise _UnknownError
    reading.prefix = prefix if reading.ranges[0][0] == 1 else "nl"


def _cat(reading: Reading, program: str, arguments: list[Word]) -> None:
    options, files = _options(arguments, "nb" if program == "cat" else "b:", ["number"])
    _open(reading, files)
    if options in ([("-n", "")], [("--number", "")], [("-b", "a")]):
        _number(reading, "cat")
    elif options in ([("-b", "")], [("-b", "t")]) or (program == "nl" and not options):
        _number(reading, "nl")
    elif options:
        raise _UnknownError


def _head_or_tail(reading: Reading, program: str, arguments: list[Word]) -> None:
    if arguments and re.fullmatch(r"-\d+" if program == "head" else r"[-+]\d+", arguments[0]):
        arguments = [Word("-n"), Word(arguments[0].removeprefix("-")), *arguments[1:]]
    options, files = _options(arguments, "n:c:", ["lines=", "bytes="])
    _open(reading, files)
    if files and reading.is_many:
        reading.names = "headers"
    option, value = options[-1] if options else ("-n", "10")
    if not re.fullmatch(r"[-+]?\d{1,9}", value):
        raise _UnknownError
    number = abs(int(value))
    if option in ("-c", "--bytes"):
        if reading.names not in ("", "headers"):
            raise _UnknownError
        reading.cut = "head" if program == "head" else "tail"
    elif program == "head":
        reading.select([(1, _END - 1 - number if value.startswith("-") else number)])
    elif value.startswith("+"):
        reading.select([(max(1, number), _END)])
    elif reading.ranges and len(reading.ranges) == 1 and number:
        reading.from_end = min(number, reading.from_end or number)
    else:
        reading.select(None)


def _sed(reading: Reading, program: str, arguments: list[Word]) -> None:
    options, files = _options(arguments, "nEre:", ["quiet", "silent", "expression="])
    scripts = [value for option, value in options if option in ("-e", "--expression")]
    if not scripts:
        scripts, files = files[:1], files[1:]
    _open(reading, files)
    commands = [part.strip() for part in re.split("[;\n]", ";".join(scripts)) if part.strip()]
    stop = _END
    if commands and re.fullmatch(r"\d{1,9}q", commands[-1]):
        stop = int(commands.pop()[:-1])
    if not any(option in ("-n", "--quiet", "--silent") for option, _ in options):
        if commands:
            raise _UnknownError
        reading.select([(1, stop)])
        return
    if not commands or not all(map(_SED_PRINT.fullmatch, commands)):
        raise _UnknownError
    ranges = sorted(_sed_range(match) for match in map(_SED_RANGE.fullmatch, commands) if match)
    overlaps = any(later[0] <= earlier[1] for earlier, later in pairwise(ranges))
    is_numeric = len(ranges) == len(commands) and not overlaps and ranges[-1][1] <= stop
    reading.select(ranges if is_numeric else None)


def _sed_range(match: re.Match[str]) -> tuple[int, int]:
    first, last = int(match[1]), match[2] or match[1]
    if last == "$":
        return first, _END
    return first, first + int(last) if last.startswith("+") else max(first, int(last))


def _awk(reading: Reading, program: str, arguments: list[Word]) -> None:
    script = "".join(arguments[0].split()) if arguments else ""
    match = _AWK_RANGE.fullmatch(script.removesuffix("{print}").removesuffix("{print$0}"))
    if not match or any("=" in word or word.startswith("-") for word in arguments[1:]):
        raise _UnknownError
    _open(reading, arguments[1:])
    numbers = [int(number) for number in match.groups() if number]
    reading.select([(numbers[0], max(numbers))])


def _search(reading: Reading, program: str, arguments: list[Word]) -> None:
    is_rg, is_first = program == "rg", not reading.files
    options, files = _options(arguments, _SEARCH_OPTIONS["rg" if is_rg else "grep"], _LONG_SEARCH_OPTIONS)
    flags = dict(options)
    if flags.keys().isdisjoint(("-e", "--regexp")):
        files = files[1:]
    is_recursive = is_rg or not flags.keys().isdisjoint(("-r", "-R", "--recursive"))
    shows_names = "-H" in flags or "--with-filename" in flags
    if flags.get("--color", "never") not in ("never", "auto") or (not is_first and shows_names):
        raise _UnknownError
    if is_recursive and not files and (is_first or not is_rg):
        files = [Word(".")]
    _open(reading, files)
    if ("-n" in flags or "--line-number" in flags) and "-N" not in flags:
        _number(reading, "grep")
    reading.select(None)
    if not is_first:
        return
    reading.has_context = not flags.keys().isdisjoint(_CONTEXT_OPTIONS)
    reading.is_every_match = not reading.has_context and flags.keys().isdisjoint(("-m", "--max-count"))
    if ("-I" if is_rg else "-h") in flags:
        reading.is_many |= is_recursive
    elif reading.is_many or shows_names:
        reading.names = "each line"
    elif is_recursive:
        reading.names = "unless one file"


_PROGRAMS = {
    **dict.fromkeys(("cat", "nl"), _cat),
    **dict.fromkeys(("head", "tail"), _head_or_tail),
    **dict.fromkeys(("grep", "egrep", "fgrep", "rg"), _search),
    "sed": _sed,
    "awk": _awk,
}
