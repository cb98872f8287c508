"""Which lines of which files one pipeline prints.

The first command opens the files, and each later one may only select or number lines. Only the common forms are
known. Any other program or option gives no `Selection`, and its output is listed as not verified.
"""

import getopt
import re
from dataclasses import dataclass

from relevo.claude_code.staleness.excerpts import (
    NOT_ATTRIBUTED,
    Excerpt,
    Extent,
    ShownLines,
    found_lines,
    numbered_lines,
)
from relevo.claude_code.staleness.shell_syntax import ShellPipeline, Word

_CONTEXT = ("-A", "-B", "-C")
_LONG_SEARCH_OPTIONS = [
    *("line-number", "recursive", "ignore-case", "smart-case", "fixed-strings", "extended-regexp", "no-heading"),
    *("hidden", "no-ignore", "include=", "exclude=", "exclude-dir=", "glob=", "type="),
]
_OPTIONS = {
    "cat": ("n", []),
    "nl": ("b:", []),
    **dict.fromkeys(("head", "tail"), ("n:", ["lines="])),
    "sed": ("nEre:", []),
    **dict.fromkeys(("grep", "egrep", "fgrep"), ("nHrRiEFGPwxsvIaA:B:C:m:e:", _LONG_SEARCH_OPTIONS)),
    "rg": ("nHiFPwxsSvauA:B:C:m:e:g:t:T:", _LONG_SEARCH_OPTIONS),
}
READERS = (*_OPTIONS, "awk", "cut", "sort", "tac", "jq", "diff")
"""The programs that may print some of the files that they are given."""
_SED_RANGE = re.compile(r" *(\d{1,9})(?:,(?:\+?\d+|\$))? *p[ ;]*")


@dataclass
class Selection:
    """The lines of some files, on their way through a pipeline."""

    files: list[Word]
    extent: Extent = "whole"
    first_line: int = 1
    """The number of a window's first line, or 0 if that is unknown."""
    numbered_by: str = ""
    is_search: bool = False
    """The first command is a search, which may put a file's name before each line."""
    has_context: bool = False

    def attribute(self, text: str, pipeline: ShellPipeline) -> ShownLines:
        """Splits the pipeline's output, which may have lost its outer white space."""
        paths = [path for path in map(pipeline.path, self.files) if path]
        if len(paths) < len(self.files):
            return NOT_ATTRIBUTED
        if not text.strip() and self.extent != "whole":
            return ShownLines([])
        if self.numbered_by == "cat":
            shown = numbered_lines(paths[0], text)
            is_whole = self.extent == "whole" and shown.is_complete and len(shown.excerpts) == 1
            return shown._replace(extent="whole") if is_whole else shown
        if self.extent != "matches":
            return ShownLines([Excerpt(paths[0], text, self.first_line)], extent=self.extent)
        if self.is_search or self.numbered_by:
            has_numbers = bool(self.numbered_by)
            return found_lines(text, paths, pipeline.cwd or "", has_numbers=has_numbers, has_context=self.has_context)
        lines = dict.fromkeys(line for line in text.split("\n") if line != "--")
        return ShownLines([Excerpt(paths[0], line) for line in lines])

    def narrow(self, start: int) -> None:
        """Keeps one run of lines, from this place in what is left. A place of 0 is unknown."""
        self.first_line = start and self.first_line and self.first_line + start - 1
        if self.extent == "whole":
            self.extent = "window"


def selection_of(pipeline: ShellPipeline) -> Selection | None:
    if pipeline.target or not all(word.is_known for stage in pipeline.stages for word in stage):
        return None
    selection = Selection([])
    for stage in pipeline.stages:
        if not stage or stage[0] not in _OPTIONS or not _follow(selection, stage[0], stage[1:]):
            return None
    is_one_file = len(selection.files) == 1 and not selection.files[0].is_glob
    return selection if is_one_file or selection.is_search else None


def _follow(selection: Selection, program: str, arguments: list[Word]) -> bool:
    """Passes a selection through one command. False if the command may print something other than its lines."""
    if program in ("head", "tail") and arguments and re.fullmatch(r"[-+]\d+", arguments[0]):
        arguments = [Word("-n"), Word(arguments[0].removeprefix("-")), *arguments[1:]]
    try:
        pairs, operands = getopt.gnu_getopt(list(arguments), *_OPTIONS[program])
    except getopt.GetoptError:
        return False
    options, is_first = dict(pairs), not selection.files
    if program in ("cat", "nl"):
        is_plain = program == "cat" and not options
        is_known = is_plain or (pairs in ([("-n", "")], [("-b", "a")]) and _number(selection, "cat"))
    elif program in ("head", "tail"):
        count = options.get("-n", options.get("--lines", ""))
        selection.narrow(1 if program == "head" else int(count) if re.fullmatch(r"\+\d{1,9}", count) else 0)
        is_known = True
    else:
        scripts = [value for option, value in pairs if option == "-e"] or [operands.pop(0) if operands else ""]
        if program == "sed":
            lines = _SED_RANGE.fullmatch(";".join(scripts))
            selection.narrow(int(lines[1]) if lines else 0)
            is_known = "-n" in options and lines is not None
        else:
            is_known = _follow_search(selection, options, is_first)
            is_recursive = program == "rg" or not options.keys().isdisjoint(("-r", "-R", "--recursive"))
            operands = operands or [Word(".")] * (is_first and is_recursive)
    selection.files += [word for word in operands if isinstance(word, Word)]
    # Only the first command may open files, and a file that is named twice would show each line twice.
    return is_known and bool(operands) == is_first and len(set(operands) - {"-"}) == len(operands)


def _number(selection: Selection, program: str) -> bool:
    """The numbers are the file's own only if no line has been left out yet."""
    is_known = selection.extent == "whole" and not selection.numbered_by
    selection.numbered_by = program
    return is_known


def _follow_search(selection: Selection, options: dict[str, str], is_first: bool) -> bool:
    is_known = options.keys().isdisjoint(("-n", "--line-number")) or _number(selection, "grep")
    selection.extent = "matches"
    if is_first:
        selection.is_search, selection.has_context = True, not options.keys().isdisjoint(_CONTEXT)
    return is_known and (is_first or options.keys().isdisjoint(("-H", "-r", "-R", "--recursive")))
