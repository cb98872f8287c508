"""What the output of a Bash or a Grep call showed of files.

The CLI joins the output of all the commands in a call, errors included, and trims the white space around it. So the
output is tied to a file only if one pipeline printed all of it.
"""

import posixpath
import re

from relevo.claude_code.staleness.excerpts import NOT_ATTRIBUTED, ShownLines, found_lines
from relevo.claude_code.staleness.shell_reads import selection_of
from relevo.claude_code.staleness.shell_syntax import ShellPipeline, ShellScript
from relevo.claude_code.transcript.rows import ResultBlock, ToolUse, as_path

_CUT_OUTPUT = re.compile(r"^\.\.\. \[\d+ (?:lines|characters) truncated\] \.\.\.$", re.MULTILINE)
_NOTES = ("\nShell cwd was reset to ", "\n<system-reminder>", "\n\n[Showing results with pagination")
_NO_OUTPUT = ("(Bash completed with no output)", "No matches found")
_COMPLAINT = re.compile(
    r"^(?:cat|nl|head|tail|sed|awk|[eufg]?grep|rg|rm|mv|cp|mkdir|touch|chmod|fatal|(?:/\S*/)?(?:ba|z)?sh|\(eval\))"
    r":(?:\d+:| )|: (?:No such file or directory|Is a directory|Permission denied)(?: \(os error \d+\))?$",
    re.MULTILINE,
)
_CONTEXT = ("-A", "-B", "-C", "context")
_SILENT = ("cd", "rm", "mv", "cp", "unlink", "mkdir", "touch", "sleep", "true", "export", "chmod")
_IN_PLACE = re.compile(r"-[Enprsz]*i.*|--in-place.*")


def shown_by_shell(script: ShellScript, result: ResultBlock) -> dict[ShellPipeline, ShownLines]:
    """What each pipeline that prints anything showed."""
    printing = [pipeline for pipeline in script.pipelines if not _is_silent(pipeline)]
    selection = selection_of(printing[0]) if len(printing) == 1 and script.is_straight else None
    output = _whole_output(result, "stdout") if selection and not result.failed else None
    if selection and output is not None:
        # One command that succeeded has printed its file, even if that is empty or looks like an error.
        is_alone = len(script.pipelines) == len(printing[0].stages) == 1
        if is_alone or (output and not has_complaint(output) and printing[0].after != "||"):
            return {printing[0]: selection.attribute(output.strip("\n"), printing[0])}
    return dict.fromkeys(printing, NOT_ATTRIBUTED)


def shown_by_grep(use: ToolUse, result: ResultBlock) -> ShownLines:
    arguments, output = use.arguments, _whole_output(result, "content")
    is_on = {name for name, value in arguments.items() if value not in (None, False, "false", "0")}
    if arguments.get("output_mode") != "content" or "-o" in is_on or output is None:
        return NOT_ATTRIBUTED
    root = posixpath.normpath(posixpath.join(use.cwd, as_path(arguments.get("path"))))
    # Whether lines are numbered by default depends on the CLI's version.
    has_numbers = "-n" in is_on if "-n" in arguments else bool(re.match(r"(?:.*?[:-])?\d+[:-]", output))
    return found_lines(output, [root], use.cwd, has_numbers=has_numbers, has_context=not is_on.isdisjoint(_CONTEXT))


def has_complaint(output: str) -> bool:
    """Whether a common program has printed an error, such as `cat: a.py: No such file or directory`."""
    return ":" in output and _COMPLAINT.search(output) is not None


def writes_given_text(pipeline: ShellPipeline) -> bool:
    """Whether it is a `cat`, an `echo` or a `printf` into a file."""
    if not pipeline.target or pipeline.target.startswith("/dev/") or len(pipeline.stages) > 1:
        return False
    return pipeline.stages[0][0] in ("cat", "echo", "printf")


def _is_silent(pipeline: ShellPipeline) -> bool:
    program, *arguments = pipeline.stages[0]
    if program in ("sed", "perl") and len(pipeline.stages) == 1:
        return any(map(_IN_PLACE.fullmatch, arguments)) and not re.search("/dev/std|STD", " ".join(arguments))
    if writes_given_text(pipeline):
        return True
    if len(pipeline.stages) > 1 or any(re.fullmatch(r"-[a-zA-Z]*[vi].*|--verbose", word) for word in arguments):
        return False
    return program in _SILENT or [program, *arguments[:1]] == ["git", "mv"]


def _whole_output(result: ResultBlock, field: str) -> str | None:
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
