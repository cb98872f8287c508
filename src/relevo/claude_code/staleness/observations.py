"""Builds a `FileView` of each file from the tool calls that succeeded.

Reading or writing a whole file replaces its view. A partial read, a search or an edit adds to it. Any other result
cannot be compared with the disk, and is only counted.
"""

import base64
import posixpath
import re
from collections import Counter
from collections.abc import Callable
from itertools import groupby
from operator import attrgetter

from relevo.claude_code.staleness.branch import Branch
from relevo.claude_code.staleness.excerpts import Excerpt, Shown, numbered_lines
from relevo.claude_code.staleness.file_view import FileView, cell_sources, normalize
from relevo.claude_code.staleness.removals import Removals
from relevo.claude_code.staleness.shell_syntax import Pipeline, Script, parse_script
from relevo.claude_code.staleness.slices import Edit, Slice
from relevo.claude_code.staleness.tool_output import is_understood, shown_by_grep, shown_by_shell
from relevo.claude_code.transcript.rows import (
    Json,
    Row,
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
_RAN = ("Exit code ", "Error: Exit code ", "Command timed out")
_NUMBERED_LINE = re.compile(r" *(\d{1,9})(?:[\t→](.*))?", re.DOTALL)
# The kernel's files, and the CLI's own scratch output, come and go by themselves.
_TRANSIENT = re.compile(r"^/(?:dev|proc|sys)/|/tasks/\w+\.output$|/[0-9a-f-]{36}/tool-results/")


class Observations:
    """What one agent has seen of each file, by path."""

    def __init__(self, on_seen: Callable[[str], None], on_outdated: Callable[[bytes, bytes], None]) -> None:
        """`on_seen` gets each path as it is observed, and `on_outdated` the text before and after each revision."""
        self.files: dict[str, FileView] = {}
        self.unverifiable: Counter[str] = Counter()
        """How many results of each tool cannot be compared with anything."""
        self.branch = Branch()
        self._removals = Removals(self.files)
        self._logs: set[str | None] = set()
        """Where the agent sent a program's output. Each run replaces that, so parts of it are not compared."""
        self._offset = 0
        self._changed_folder_at = 0
        """The offset of the last result of a `cd`. A call that was made along with it still records the old folder."""
        self._on_seen = on_seen
        self._on_outdated = on_outdated

    def on_row(self, row: Row) -> None:
        """Follows the branch, and the CLI's notes to the model that someone else has changed a file."""
        self.branch.on_row(row)
        if row.offset < self._changed_folder_at:
            self._changed_folder_at = 0  # These are the rows of another transcript.
        self._offset = row.offset
        if row.kind == "attachment":
            attachment = as_object(row.fields.get("attachment"))
            if attachment.get("type") == "edited_text_file":
                self._glimpse(_resolve(attachment.get("filename"), row.cwd), as_text(attachment.get("snippet")))

    def on_failure(self, use: ToolUse, result: ToolResult) -> None:
        """A shell command that ran and failed may still have done a part of its work."""
        if use.tool == "Bash" and result.text.startswith(_RAN):
            self._shell(use, result)

    def on_result(self, use: ToolUse, result: ToolResult) -> None:
        path = _resolve(use.arguments.get("file_path") or use.arguments.get("notebook_path"), use.cwd)
        if path and use.tool == "Read":
            self._read(path, result.details or _details_from_text(use, result.text))
        elif path and use.tool == "Write":
            content = result.details.get("content", use.arguments.get("content"))
            self._replace(path, FileView(normalize(as_text(content)), is_written=True))
        elif path and use.tool in ("Edit", "MultiEdit"):
            self._edit(path, use.arguments, result.details)
            self._glimpse(path, result.text)  # Older versions show the lines around an edit.
        elif path and use.tool == "NotebookEdit":
            notebook = parse_object(normalize(as_text(result.details.get("updated_file"))))
            if notebook:
                self._replace(path, FileView(cell_sources(notebook.get("cells")), "cells", is_written=True))
            else:
                self._replace(path, FileView())
        elif use.tool == "Bash":
            if not self._shell(use, result):
                self.unverifiable[use.tool] += 1
        elif use.tool == "Grep":
            if not self._show(shown_by_grep(use, result), Pipeline(cwd=self._folder_of(use))):
                self.unverifiable[use.tool] += 1
        else:
            self._removals.doubt()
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
                view.read(Slice(_slice(content, file), as_count(file.get("startLine"))))

    def _shell(self, use: ToolUse, result: ToolResult) -> bool:
        """Follows a command, and says whether all that it printed can be compared."""
        script = parse_script(as_text(use.arguments.get("command")), self._folder_of(use))
        if script.cwd != use.cwd:
            self._changed_folder_at = self._offset
        self.branch.on_script(script, result.text, use.cwd, has_failed=result.failed)
        shown = {} if result.failed else shown_by_shell(script, result)
        is_compared = bool(script.pipelines) and script.is_straight
        for place, pipeline in enumerate(script.pipelines):
            if place in shown:
                is_compared &= self._show(shown[place], pipeline)
            if pipeline.target and pipeline.stages[0][0] not in ("cat", "echo", "printf"):
                self._logs.add(pipeline.path(pipeline.target))
            if pipeline.stages[-1][:1] == ["tee"]:
                self._logs.update(map(pipeline.path, pipeline.stages[-1][1:]))
            has_failed = result.failed and pipeline is script.pipelines[-1]
            is_certain = _has_run(script, place, result)
            is_removal = self._removals.follow(pipeline, result.text, is_certain=is_certain, has_failed=has_failed)
            if not is_removal and not is_understood(pipeline):
                self._removals.doubt()
        if not script.is_straight:
            self._removals.doubt()
        return is_compared

    def _folder_of(self, use: ToolUse) -> str | None:
        return None if use.offset < self._changed_folder_at else use.cwd

    def _show(self, shown: Shown, pipeline: Pipeline) -> bool:
        """Takes in lines that a command printed, and says whether all of them can be compared."""
        is_compared = shown.is_complete
        for name, group in groupby(shown.excerpts, attrgetter("name")):
            path, excerpts = _resolve(pipeline.path(name), ""), list(group)
            if path and excerpts[0].is_whole:
                self._replace(path, FileView(normalize(excerpts[0].text), "trimmed"))
            elif not path or not self._takes_lines(path):
                is_compared = False
            elif pieces := [_as_slice(each) for each in excerpts if each.text.strip()]:
                view = self._view(path)
                for piece in pieces:
                    view.read(piece)
        return is_compared

    def _takes_lines(self, path: str) -> bool:
        if path in self.files:
            return self.files[path].form in ("text", "trimmed")
        return path not in self._logs

    def _glimpse(self, path: str | None, snippet: str) -> None:
        if path in self.files and self._takes_lines(path):
            for excerpt in numbered_lines(path, snippet).excerpts:
                self.files[path].read(_as_slice(excerpt)._replace(is_exact=False))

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
        self._removals.settle(path)
        if path not in self.files:
            self.files[path] = FileView()
        return self.files[path]

    def _replace(self, path: str, view: FileView) -> None:
        self._on_seen(path)
        self._removals.settle(path)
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


def _has_run(script: Script, place: int, result: ToolResult) -> bool:
    """Whether a pipeline has certainly run. In a call that succeeded, so has every part of the last `&&` chain."""
    if not script.is_straight or any(map(result.details.get, ("interrupted", "backgroundTaskId"))):
        return False
    operators = [pipeline.after for pipeline in script.pipelines[place:]]
    if operators[0] in (";", "\n"):
        return not result.failed or place == 0
    return not result.failed and set(operators) == {"&&"}


def _as_slice(excerpt: Excerpt) -> Slice:
    start = b"" if excerpt.is_trimmed else b"\n"
    return Slice(start + normalize(excerpt.text.rstrip()), excerpt.line, is_trimmed=True)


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
