"""Builds a `FileView` of each file from the tool calls that succeeded.

Reading or writing a whole file replaces its view. A partial read or an edit adds to it. Any other result cannot be
compared with the disk, and is only counted.
"""

import base64
import posixpath
import re
import shlex
from collections import Counter
from collections.abc import Callable

from relevo.claude_code.staleness.file_view import FileView, cell_sources, normalize
from relevo.claude_code.staleness.slices import Edit
from relevo.claude_code.transcript.rows import (
    Json,
    ToolResult,
    ToolUse,
    as_count,
    as_object,
    as_objects,
    as_path,
    as_text,
    parse_object,
)

_DEFAULT_READ_LINES = 2000
_NUMBERED_LINE = re.compile(r" *(\d{1,9})(?:[\t→](.*))?", re.DOTALL)
_QUOTED = re.compile(r"""'[^']*'|"[^"$`\\]*"|\\.""")
_SHELL_SYNTAX = re.compile(r"""[|&;<>()$`*?\[{~#\n"']""")
_CUT_OUTPUT = re.compile(r"^<persisted-output>|^\.\.\. \[\d+ (?:lines|characters) truncated\] \.\.\.$", re.MULTILINE)
# The kernel's files, and the CLI's own scratch output, come and go by themselves.
_TRANSIENT = re.compile(r"^/(?:dev|proc|sys)/|/tasks/\w+\.output$|/[0-9a-f-]{36}/tool-results/")


class Observations:
    """What one agent has seen of each file, by path."""

    def __init__(self, on_seen: Callable[[str], None], on_outdated: Callable[[bytes, bytes], None]) -> None:
        """`on_seen` gets each path as it is observed, and `on_outdated` the text before and after each revision."""
        self.files: dict[str, FileView] = {}
        self.unverifiable: Counter[str] = Counter()
        """How many results of each tool cannot be compared with anything."""
        self._on_seen = on_seen
        self._on_outdated = on_outdated

    def on_result(self, use: ToolUse, result: ToolResult) -> None:
        name = _printed_file(use) or use.arguments.get("file_path") or use.arguments.get("notebook_path")
        path = _resolve(name, use.cwd)
        if path and use.tool == "Read":
            self._read(path, result.details or _details_from_text(use, result.text))
        elif path and use.tool == "Write":
            content = result.details.get("content", use.arguments.get("content"))
            self._replace(path, FileView(normalize(as_text(content)), is_written=True))
        elif path and use.tool in ("Edit", "MultiEdit"):
            self._edit(path, use.arguments, result.details)
        elif path and use.tool == "NotebookEdit":
            notebook = parse_object(normalize(as_text(result.details.get("updated_file"))))
            if notebook:
                self._replace(path, FileView(cell_sources(notebook.get("cells")), "cells", is_written=True))
            else:
                self._replace(path, FileView())
        elif path and use.tool == "Bash" and (output := _whole_output(result)) is not None:
            self._replace(path, FileView(normalize(output), "trimmed"))
        else:
            self.unverifiable[use.tool] += 1

    def on_attachment(self, attachment: Json, cwd: str) -> None:
        """Follows a file that the user named with @, or that the CLI read again after a compaction."""
        if path := _resolve(attachment.get("filename"), cwd):
            self._read(path, as_object(attachment.get("content")))

    def _read(self, path: str, details: Json) -> None:
        file = as_object(details.get("file"))
        content = file.get("content")
        if details.get("type") == "notebook":
            self._replace(path, FileView(cell_sources(file.get("cells")), "cells"))
        elif image := _original_image(file):
            self._replace(path, FileView(image, "bytes"))
        elif not isinstance(content, str):
            self._view(path)
        elif _is_whole(file):
            self._replace(path, FileView(normalize(content), "trimmed" if file.get("trimmed") else "text"))
        else:
            view = self._view(path)
            if content:
                view.steps.append(_slice(content, file))

    def _edit(self, path: str, arguments: Json, details: Json) -> None:
        view, asked = self._view(path), as_objects(arguments.get("edits"))
        if asked:
            edits = [_as_edit(each) for each in as_objects(details.get("edits")) or asked]
        else:
            # The result has the strings as they were applied: the user may have amended them.
            edit = _as_edit(arguments)
            old, new = details.get("oldString"), details.get("newString")
            if isinstance(old, str) and isinstance(new, str):
                view.ignores_quote_style |= normalize(old) != edit.old and not old.isascii()
                edit = Edit(normalize(old), normalize(new), edit.everywhere)
            edits = [edit]
        original = details.get("originalFile", details.get("originalFileContents"))
        # Some versions write "" for a file too large to note. No edit can have found its string in that.
        view.edit(edits, normalize(original) if isinstance(original, str) and original else None)
        for edit in edits:
            self._on_outdated(edit.old, edit.new)

    def _view(self, path: str) -> FileView:
        self._on_seen(path)
        return self.files.setdefault(path, FileView())

    def _replace(self, path: str, view: FileView) -> None:
        self._on_seen(path)
        if old := self.files.pop(path, None):
            view.is_written |= old.is_written
            self._on_outdated(old.known, view.known)
        self.files[path] = view


def _resolve(name: object, cwd: str) -> str | None:
    path = as_path(name)
    if not path:
        return None
    if not path.startswith("~/"):
        path = posixpath.normpath(posixpath.join(cwd, path))
    return None if _TRANSIENT.search(path) else path


def _as_edit(fields: Json) -> Edit:
    old, new = as_text(fields.get("old_string")), as_text(fields.get("new_string"))
    return Edit(normalize(old), normalize(new), fields.get("replace_all") in (True, "true"))


def _is_whole(file: Json) -> bool:
    has_every_line = as_count(file.get("numLines")) >= as_count(file.get("totalLines"))
    return as_count(file.get("startLine")) <= 1 and has_every_line and not file.get("truncatedByTokenCap")


def _slice(content: str, file: Json) -> bytes:
    reaches_end = as_count(file.get("startLine")) + as_count(file.get("numLines")) > as_count(file.get("totalLines"))
    if file.get("truncatedByTokenCap"):
        return b"\n" + normalize(content)  # It may stop in mid-line.
    # The CLI counts an empty line after a file's last newline, which is no line that an append would change.
    return b"\n" + normalize(content if reaches_end and content.endswith("\n") else content + "\n")


def _original_image(file: Json) -> bytes | None:
    """An image's bytes, unless the CLI scaled it."""
    try:
        data = base64.b64decode(as_text(file.get("base64")))
    except ValueError:
        return None
    return data if len(data) == file.get("originalSize") else None


def _details_from_text(use: ToolUse, text: str) -> Json:
    """What a Read's details would have been, from the numbered lines that the model was shown."""
    if text.startswith("<system-reminder>") and "contents are empty" in text:
        return {"file": {"content": ""}}
    start, lines = 0, list[str]()
    for line in text.split("\n"):
        match = _NUMBERED_LINE.fullmatch(line)
        if not match:
            break
        start = start or int(match[1])
        lines.append(match[2] or "")
    if not lines:
        return {}
    limit = as_count(use.arguments.get("limit"))
    reaches_end = len(lines) < limit if limit else len(lines) != _DEFAULT_READ_LINES
    total = start + len(lines) - reaches_end
    file = {"content": "\n".join(lines), "startLine": start, "numLines": len(lines), "totalLines": total}
    return {"file": file | {"trimmed": True}}


def _printed_file(use: ToolUse) -> str | None:
    """The file of a plain `cat FILE`."""
    command = as_text(use.arguments.get("command")).strip() if use.tool == "Bash" else ""
    if not command.startswith("cat") or _SHELL_SYNTAX.search(_QUOTED.sub("", command)):
        return None
    try:
        words = shlex.split(command)
    except ValueError:
        return None
    is_plain = words[:-1] == ["cat", "--"] or (words[:-1] == ["cat"] and not words[-1].startswith("-"))
    return words[-1] if is_plain else None


def _whole_output(result: ToolResult) -> str | None:
    output = result.details.get("stdout", result.text)
    if any(map(result.details.get, ("persistedOutputPath", "interrupted", "isImage", "backgroundTaskId"))):
        return None
    if not isinstance(output, str) or _CUT_OUTPUT.search(output) or _CUT_OUTPUT.search(result.text):
        return None
    return "" if output == "(Bash completed with no output)" else output
