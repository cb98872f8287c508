"""What the output of a Bash or a Grep call showed of files.

The CLI joins the output of all the commands in a call, errors included, and trims the white space around it. It is
shared out again in two ways. An `echo` of fixed text marks a boundary. Between two such marks, several reads can be
told apart only if each printed as many lines as it could. Anything else is not attributed.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator

from relevo.claude_code.staleness.excerpts import NOT_ATTRIBUTED, Excerpt, Shown, found_in_files, found_in_one_file
from relevo.claude_code.staleness.shell_reads import reading_of
from relevo.claude_code.staleness.shell_syntax import Pipeline, Script
from relevo.claude_code.transcript.rows import ToolResult, ToolUse, as_path

_CUT_OUTPUT = re.compile(r"^\.\.\. \[\d+ (?:lines|characters) truncated\] \.\.\.$", re.MULTILINE)
_NOTES = ("\nShell cwd was reset to ", "\n<system-reminder>", "\n\n[Showing results with pagination")
_NO_OUTPUT = ("(Bash completed with no output)", "No matches found")
_ERROR = re.compile(
    r"^(?:cat|nl|head|tail|sed|awk|[eufg]?grep|rg|rm|mv|cp|mkdir|touch|chmod|(?:/\S*/)?(?:ba|z)?sh|\(eval\)):(?:\d+:| )"
    r"|: (?:No such file or directory|Is a directory|Permission denied)(?: \(os error \d+\))?$",
    re.MULTILINE,
)
_CONTEXT = ("-A", "-B", "-C", "context")
_SILENT = ("cd", "rm", "mv", "cp", "unlink", "mkdir", "touch", "sleep", "true", "export", "chmod")
_IN_PLACE = re.compile(r"-[Enprsz]*i.*|--in-place.*")


def shown_by_shell(script: Script, result: ToolResult) -> dict[int, Shown]:
    """What each pipeline that prints anything showed, by its place in the script."""
    pipelines = script.pipelines
    printing = [place for place, pipeline in enumerate(pipelines) if not is_silent(pipeline)]
    shown = dict.fromkeys(printing, NOT_ATTRIBUTED)
    if not script.is_straight or not any(reading_of(pipelines[place]) for place in printing):
        return shown
    output = _whole_output(result, "stdout")
    if result.failed:
        found_nothing = len(pipelines) == 1 and result.text.strip().removeprefix("Error: ") == "Exit code 1"
        return {0: Shown([], search=_search_name(pipelines[0]))} if found_nothing else shown
    if output is None:
        return shown
    for place, pipeline in enumerate(pipelines):
        if pipeline.after == "||" and pipeline.stages != [["true"]]:
            fallback = _echoed(pipeline)
            if not fallback or fallback in output:
                return shown
            printing.remove(place)  # It never ran.
            del shown[place]
    if plain := _plain_cat(script, output):
        return {0: Shown([plain])}
    if reports_error(output):
        return shown
    # Without the CLI's own notes, an unknown program's errors may stand at the end of the output.
    if "stdout" not in result.details and not all(map(is_understood, pipelines)):
        return shown
    marks = {place: mark for place in printing if (mark := _echoed(pipelines[place]))}
    for places, lines in _sections(printing, marks, output.split("\n")):
        shown.update(_share_out({place: pipelines[place] for place in places}, lines))
    shown.update({place: Shown([]) for place in printing if _echoed(pipelines[place]) is not None})
    return shown


def shown_by_grep(use: ToolUse, result: ToolResult) -> Shown:
    """The names that it prints are absolute, or relative to the call's folder. It prints none for a single file."""
    arguments, output = use.arguments, _whole_output(result, "content")
    is_on = {name for name, value in arguments.items() if value not in (None, False, "false", "0")}
    if arguments.get("output_mode") != "content" or "-o" in is_on or output is None:
        return NOT_ATTRIBUTED
    shown = _found_by_grep(use, output, is_on) if output else NOT_ATTRIBUTED
    is_limited = result.details.get("appliedLimit") or "[Showing results with pagination" in result.text
    if is_limited or not is_on.isdisjoint((*_CONTEXT, "head_limit", "offset")) or (output and not shown.is_complete):
        return shown
    return shown._replace(search=repr((use.cwd, sorted(arguments.items()))))


def reports_error(output: str) -> bool:
    return ":" in output and _ERROR.search(output) is not None


def writes_given_text(pipeline: Pipeline) -> bool:
    """Whether it is a `cat`, an `echo` or a `printf` into a file."""
    if not pipeline.target or pipeline.target.startswith("/dev/") or len(pipeline.stages) > 1:
        return False
    return pipeline.stages[0][0] in ("cat", "echo", "printf")


def _search_name(pipeline: Pipeline) -> str:
    reading = reading_of(pipeline)
    if not reading or not reading.is_every_match or not pipeline.cwd:
        return ""
    return repr((pipeline.cwd, pipeline.stages, pipeline.source))


def _found_by_grep(use: ToolUse, output: str, is_on: set[str]) -> Shown:
    arguments = use.arguments
    root = posixpath.normpath(posixpath.join(use.cwd, as_path(arguments.get("path"))))
    has_context = not is_on.isdisjoint(_CONTEXT)

    def was_searched(name: str) -> bool:
        return f"{posixpath.normpath(posixpath.join(use.cwd, name))}/".startswith(f"{root.rstrip('/')}/")

    # Whether lines are numbered by default depends on the CLI's version.
    choices = ["-n" in is_on] if "-n" in arguments else [True, False]
    for has_numbers in choices:
        shown = found_in_files(output, was_searched, has_numbers=has_numbers, has_context=has_context)
        if shown.excerpts and (shown.is_complete or has_context or has_numbers == choices[-1] or "Omitted" in output):
            return shown
    may_be_folder = f"{use.cwd}/".startswith(f"{root.rstrip('/')}/") or f"{posixpath.basename(root)}/" in output
    has_numbers = choices[0] and all(re.match(r"\d+[:-]|--$", line) for line in output.split("\n"))
    if not has_numbers and (may_be_folder or "-n" in is_on):
        return NOT_ATTRIBUTED
    return found_in_one_file(root, output, has_numbers=has_numbers)


def is_silent(pipeline: Pipeline) -> bool:
    program, *arguments = pipeline.stages[0]
    if program in ("sed", "perl") and len(pipeline.stages) == 1:
        return any(map(_IN_PLACE.fullmatch, arguments)) and not re.search("/dev/std|STD", " ".join(arguments))
    if writes_given_text(pipeline):
        return True
    if len(pipeline.stages) > 1 or any(re.fullmatch(r"-[a-zA-Z]*[vi].*|--verbose", word) for word in arguments):
        return False
    return program in _SILENT or [program, *arguments[:1]] == ["git", "mv"]


def is_understood(pipeline: Pipeline) -> bool:
    """Whether it only prints, or changes folder."""
    return pipeline.stages[0][0] == "cd" or _echoed(pipeline) is not None or reading_of(pipeline) is not None


def _whole_output(result: ToolResult, field: str) -> str | None:
    if any(map(result.details.get, ("persistedOutputPath", "interrupted", "isImage", "backgroundTaskId"))):
        return None
    output = result.details.get(field)
    if output is None:
        output = result.text
        for note in _NOTES:
            output = output.partition(note)[0]
    if not isinstance(output, str) or _is_cut(output) or _is_cut(result.text):
        return None
    return "" if output in _NO_OUTPUT else output.rstrip("\n")


def _is_cut(text: str) -> bool:
    return text.startswith("<persisted-output>") or (" truncated] ..." in text and bool(_CUT_OUTPUT.search(text)))


def _plain_cat(script: Script, output: str) -> Excerpt | None:
    """A lone `cat FILE` that succeeded printed the file, even if that is empty or looks like an error."""
    pipeline = script.pipelines[0]
    reading = reading_of(pipeline)
    if not reading or len(script.pipelines) > 1 or len(pipeline.stages) > 1 or reading.prefix:
        return None
    return Excerpt(reading.files[0], output, 1, is_whole=True) if pipeline.stages[0][0] == "cat" else None


def _echoed(pipeline: Pipeline) -> str | None:
    """The one line that an `echo` or a `printf` prints, without the white space around it."""
    program, *words = pipeline.stages[0]
    if program not in ("echo", "printf") or len(pipeline.stages) > 1 or pipeline.target:
        return None
    if any(word.is_glob or not word.is_known for word in words):
        return None
    text = " ".join(words)
    if program == "printf" and (len(words) != 1 or "%" in text or not text.endswith("\\n")):
        return None
    if program == "printf" or words[:1] == ["-e"]:
        text = text.removeprefix("-e ").replace("\\n", "\n")
    text = text.strip()
    return None if "\\" in text or "\n" in text or re.match(r"-[neE]+\b", text) else text


def _sections(printing: list[int], marks: dict[int, str], lines: list[str]) -> Iterator[tuple[list[int], list[str]]]:
    """The pipelines between each two marks, with their lines. Nothing, if a mark is missing or a file holds one too."""
    expected = Counter(marks.values())
    found = [number for number, line in enumerate(lines) if line.strip() in expected]
    if [lines[number].strip() for number in found] != list(marks.values()):
        return
    first_place = first_line = 0
    for last_place, last_line in zip([*marks, printing[-1] + 1], [*found, len(lines)], strict=True):
        yield [place for place in printing if first_place <= place < last_place], lines[first_line:last_line]
        first_place, first_line = last_place + 1, last_line + 1


def _share_out(pipelines: dict[int, Pipeline], lines: list[str]) -> dict[int, Shown]:
    readings = {place: reading_of(pipeline) for place, pipeline in pipelines.items() if _echoed(pipeline) is None}
    if len(readings) == 1:
        text = "\n".join(lines).strip("\n")
        [(place, reading)] = readings.items()
        found = reading.attribute(text) if reading else NOT_ATTRIBUTED
        return {place: found._replace(search=_search_name(pipelines[place])) if found.is_complete else found}
    shown = {}
    start = 0
    for place in pipelines:
        reading = readings.get(place)
        if place not in readings:
            start += 1  # An empty `echo`.
        elif reading and reading.max_lines:
            shown[place] = reading.attribute("\n".join(lines[start : start + reading.max_lines]))
            start += reading.max_lines
        else:
            return {}
    # A mark may bring empty lines of its own, which would make up for lines that a short file lacks.
    return shown if start == len(lines) and lines and lines[0].strip() and lines[-1].strip() else {}
