"""Builds a `FileView` of each file from an agent's tool calls.

Reading or writing a whole file replaces its view. A partial read, a search or an edit adds to it. Any other result
cannot be compared with the disk, and is only counted, though a file that it may have come from is noted.
"""

import base64
import posixpath
import re
from collections import Counter
from itertools import groupby
from operator import attrgetter

from relevo.claude_code.staleness.excerpts import Excerpt, ShownLines, numbered_lines
from relevo.claude_code.staleness.file_view import FileView, cell_sources, normalize
from relevo.claude_code.staleness.removals import taken_away
from relevo.claude_code.staleness.shell_output import (
    has_complaint,
    shown_by_grep,
    shown_by_shell,
    writes_given_text,
)
from relevo.claude_code.staleness.shell_reads import READERS
from relevo.claude_code.staleness.shell_syntax import ShellPipeline, parse_script
from relevo.claude_code.staleness.slices import Replacement, Slice
from relevo.claude_code.transcript.rows import (
    Json,
    ResultBlock,
    Row,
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
_NOT_HELD = "the transcript does not hold its contents"
_UNCLEAR = "what a shell command showed or wrote of it is unclear"
# The kernel's files, and the CLI's own scratch output, come and go by themselves.
_TRANSIENT = re.compile(r"^/(?:dev|proc|sys)/|/tasks/\w+\.output$|/[0-9a-f-]{36}/tool-results/")


class SeenFiles:
    """What one agent has seen of each file, by path."""

    def __init__(self) -> None:
        self.views: dict[str, FileView] = {}
        self.unverifiable: Counter[str] = Counter()
        """How many results of each tool cannot be compared with anything."""
        self._logs: set[str | None] = set()
        """Where the agent sent a program's output. Each run replaces that, so parts of it are not compared."""
        self._position = 0
        self._made_with_a_cd: set[str] = set()
        """The calls that were waiting when a `cd` ran. They still record the old folder."""

    def on_row(self, row: Row, cwd: str, position: int) -> None:
        """Follows a file that the user named with @, and the CLI's notes that someone else has changed a file."""
        self._position = position
        if path := _resolve(row.attachment.get("filename"), cwd):
            if row.attachment.get("type") == "file":
                self._read(path, as_object(row.attachment.get("content")))
            elif row.attachment.get("type") == "edited_text_file":
                self._glimpse(path, as_text(row.attachment.get("snippet")))

    def on_result(self, use: ToolUse, result: ResultBlock, waiting: list[str]) -> None:
        """`waiting` are the ids of the calls that have no result yet."""
        path = _resolve(use.file, use.cwd)
        if result.failed:
            if use.tool == "Bash" and result.text.startswith(_RAN):
                self._shell(use, result, waiting)  # It may still have done a part of its work.
        elif path and use.tool == "Read":
            self._read(path, result.details or _details_from_text(use, result.text))
        elif path and use.tool == "Write":
            content = as_text(result.details.get("content", use.arguments.get("content")))
            self._view(path).replace(normalize(content), "text", self._position, is_write=True)
        elif path and use.tool in ("Edit", "MultiEdit"):
            self._edit(self._view(path), use.arguments, result.details)
            self._glimpse(path, result.text)  # Older versions show the lines around an edit.
        elif path and use.tool == "NotebookEdit":
            notebook, view = parse_object(normalize(as_text(result.details.get("updated_file")))), self._view(path)
            cells = cell_sources(notebook.get("cells")) if notebook else None
            view.replace(cells, "cells", self._position, is_write=True)
            view.doubt = _NOT_HELD
        elif use.tool == "Bash":
            self.unverifiable[use.tool] += not self._shell(use, result, waiting)
        elif use.tool == "Grep" and use.id not in self._made_with_a_cd:
            self.unverifiable[use.tool] += not self._show(shown_by_grep(use, result), use.cwd)
        else:
            self.unverifiable[use.tool] += 1

    def _view(self, path: str, *, is_read: bool = False) -> FileView:
        """The view of a file that the agent has just found at this path."""
        view = self.views.get(path) or self.views.setdefault(path, FileView(self._position))
        view.presence, view.last_seen = "there", self._position
        if is_read:
            view.read_at.append(self._position)
        return view

    def _read(self, path: str, details: Json) -> None:
        view, file = self._view(path, is_read=True), as_object(details.get("file"))
        content, first = file.get("content"), as_count(file.get("startLine"))
        lines_left = as_count(file.get("totalLines")) - as_count(file.get("numLines")) - max(0, first - 1)
        is_cut = file.get("truncatedByTokenCap")
        if details.get("type") == "notebook":
            view.replace(cell_sources(file.get("cells")), "cells", self._position)
        elif image := _original_image(file):
            view.replace(image, "bytes", self._position)
        elif not isinstance(content, str):
            view.doubt = view.doubt if view.slices else _NOT_HELD  # A PDF, or "unchanged since your last read".
        elif first <= 1 and lines_left <= 0 and not is_cut:
            view.replace(normalize(content), "trimmed" if file.get("trimmed") else "text", self._position)
        elif content:
            # The CLI counts an empty line after a file's last newline, which is no line that an append would change.
            end = "" if is_cut or (lines_left <= 0 and content.endswith("\n")) else "\n"
            view.read(Slice(b"\n" + normalize(content + end), self._position, first, is_window=True))

    def _edit(self, view: FileView, arguments: Json, details: Json) -> None:
        edits = [_as_edit(each) for each in as_objects(details.get("edits")) or as_objects(arguments.get("edits"))]
        is_restyled = False
        if not edits:
            # The result has the strings as they were applied: the user may have amended them.
            edits, old, new = [_as_edit(arguments)], details.get("oldString"), details.get("newString")
            if isinstance(old, str) and isinstance(new, str):
                is_restyled = normalize(old) != edits[0].old and not old.isascii()
                edits = [Replacement(normalize(old), normalize(new), edits[0].everywhere)]
        # Some versions write "" for a file too large to note. No edit can have found its string in that.
        original = as_text(details.get("originalFile", details.get("originalFileContents")))
        view.edit(edits, normalize(original) or None, self._position)
        if is_restyled:
            view.lose_track("the CLI restyled the quotes in an edit, and did not record how")

    def _glimpse(self, path: str, snippet: str) -> None:
        if path in self.views and self._takes_lines(path):
            shown = numbered_lines(path, snippet)
            for excerpt in shown.excerpts:
                self.views[path].read(self._slice(excerpt, shown)._replace(is_exact=False))

    def _shell(self, use: ToolUse, result: ResultBlock, waiting: list[str]) -> bool:
        """Follows a command, and says whether all that it printed can be compared."""
        command = as_text(use.arguments.get("command"))
        script = parse_script(command, None if use.id in self._made_with_a_cd else use.cwd)
        if script.cwd != use.cwd:
            self._made_with_a_cd.update(waiting)
        shown = shown_by_shell(script, result)
        is_compared = bool(script.pipelines) and script.is_straight
        has_ended = not any(map(result.details.get, ("interrupted", "backgroundTaskId")))
        has_worked = has_ended and not result.failed and not has_complaint(result.text)
        for place, pipeline in enumerate(script.pipelines):
            program, *words = pipeline.stages[0]
            has_run = has_worked and script.has_run(place)
            if pipeline in shown and not self._show(shown[pipeline], pipeline.cwd):
                is_compared = False
                for word in words if program in READERS and not pipeline.target else ():
                    # Had the file been missing, `cat` would have said so.
                    is_there = has_run and program == "cat" and not word.is_glob and not word.startswith("-")
                    self._note_unclear(pipeline.path(word), is_there=is_there and "2>" not in command)
            if writes_given_text(pipeline):
                self._write(pipeline, is_certain=has_run)
            elif pipeline.target:
                self._logs.add(pipeline.path(pipeline.target))
            if pipeline.stages[-1][:1] == ["tee"]:
                self._logs.update(map(pipeline.path, pipeline.stages[-1][1:]))
            for path, is_certain in taken_away(pipeline, self.views).items():
                self.views[path].presence = "removed" if is_certain and has_run else "maybe removed"
                self.views[path].revised_at = self._position
        return is_compared

    def _write(self, pipeline: ShellPipeline, *, is_certain: bool) -> None:
        path = _resolve(pipeline.path(pipeline.target or ""), "")
        is_copy = pipeline.stages == [["cat", "$INPUT"]] and not pipeline.appends
        if path and is_certain and is_copy and pipeline.document is not None:
            self._view(path).replace(normalize(pipeline.document), "text", self._position, is_write=True)
        else:
            self._note_unclear(path)

    def _note_unclear(self, name: str | None, *, is_there: bool = False) -> None:
        """`name` may be a file that a command showed or wrote. It may also be a pattern or an option."""
        if (path := _resolve(name, "")) and self._takes_lines(path):
            view = FileView(self._position, presence="there" if is_there else "optional")
            self.views.setdefault(path, view).doubt = _UNCLEAR

    def _show(self, shown: ShownLines, cwd: str | None) -> bool:
        """Takes in lines that a command printed, and says whether all of them can be compared."""
        is_compared = shown.is_complete
        for name, group in groupby(shown.excerpts, attrgetter("name")):
            path = _resolve(name, cwd or "")
            excerpts = [each for each in group if each.text.strip() or shown.extent == "whole"]
            if path and shown.extent == "whole":
                self._view(path, is_read=True).replace(normalize(excerpts[0].text), "trimmed", self._position)
            elif not path or not self._takes_lines(path):
                is_compared = False
            elif excerpts:
                view = self._view(path, is_read=True)
                slices = [self._slice(excerpt, shown) for excerpt in excerpts]
                copies = Counter(piece.text for piece in slices)
                for piece in slices:
                    view.read(piece._replace(copies=copies[piece.text]) if copies[piece.text] > 1 else piece)
        return is_compared

    def _slice(self, excerpt: Excerpt, shown: ShownLines) -> Slice:
        text = (b"" if excerpt.is_trimmed else b"\n") + normalize(excerpt.text.rstrip())
        return Slice(text, self._position, excerpt.line, shown.extent == "window", is_trimmed=True)

    def _takes_lines(self, path: str) -> bool:
        return self.views[path].form in ("text", "trimmed") if path in self.views else path not in self._logs


def _resolve(name: object, cwd: str) -> str | None:
    path = as_path(name)
    if not path:
        return None
    if not path.startswith("~/"):
        path = posixpath.normpath(posixpath.join(cwd, path))
    return None if _TRANSIENT.search(path) else path


def _as_edit(fields: Json) -> Replacement:
    old, new = as_text(fields.get("old_string")), as_text(fields.get("new_string"))
    return Replacement(normalize(old), normalize(new), fields.get("replace_all") in (True, "true"))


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
    excerpts = numbered_lines("", text).excerpts
    if not excerpts or not text.lstrip().startswith(str(excerpts[0].line)):
        return {}
    content, start = excerpts[0].text, excerpts[0].line
    lines, limit = content.count("\n") + 1, as_count(use.arguments.get("limit"))
    reaches_end = lines < limit if limit else lines != _DEFAULT_READ_LINES
    total = start + lines - reaches_end
    return {"file": {"content": content, "startLine": start, "numLines": lines, "totalLines": total, "trimmed": True}}
