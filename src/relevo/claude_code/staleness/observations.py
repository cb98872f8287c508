"""Builds a `FileView` of each file from the tool calls that succeeded.

Reading or writing a whole file replaces its view. A partial read, a search or an edit adds to it. Any other result
cannot be compared with the disk, and is only counted, though a file that it came from is noted. A search that is run
again replaces its own earlier matches.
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
from relevo.claude_code.staleness.shell_reads import opened_by
from relevo.claude_code.staleness.shell_syntax import Pipeline, Script, parse_script
from relevo.claude_code.staleness.slices import Edit, Slice
from relevo.claude_code.staleness.tool_output import (
    is_understood,
    reports_error,
    shown_by_grep,
    shown_by_shell,
    writes_given_text,
)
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
_NEED_A_FILE = ("cat", "nl", "head", "tail", "sed")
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
        self.superseded: set[str] = set()
        """The files in which a whole read or a repeated search found other text than the agent had seen."""
        self.branch = Branch()
        self._searches: dict[str, list[str]] = {}
        """The files in which each search last found something."""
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
                view.read(Slice(_slice(content, file), as_count(file.get("startLine")), spare=int(_reaches_end(file))))

    def _shell(self, use: ToolUse, result: ToolResult) -> bool:
        """Follows a command, and says whether all that it printed can be compared."""
        script = parse_script(as_text(use.arguments.get("command")), self._folder_of(use))
        if script.cwd != use.cwd:
            self._changed_folder_at = self._offset
        self.branch.on_script(script, result.text, use.cwd, has_failed=result.failed)
        shown = shown_by_shell(script, result)
        is_compared = bool(script.pipelines) and script.is_straight
        for place, pipeline in enumerate(script.pipelines):
            is_certain = _has_run(script, place, result)
            if place in shown and not self._show(shown[place], pipeline):
                is_compared = False
                is_there = _has_found_its_files(script, place, result)
                for name in opened_by(pipeline):
                    self._note_unknown_lines(_resolve(pipeline.path(name), ""), is_there=is_there)
            if writes_given_text(pipeline):
                self._write(pipeline, is_certain=is_certain and not reports_error(result.text))
            if pipeline.target and pipeline.stages[0][0] not in ("cat", "echo", "printf"):
                self._logs.add(pipeline.path(pipeline.target))
            if pipeline.stages[-1][:1] == ["tee"]:
                self._logs.update(map(pipeline.path, pipeline.stages[-1][1:]))
            has_failed = result.failed and pipeline is script.pipelines[-1]
            is_removal = self._removals.follow(pipeline, result.text, is_certain=is_certain, has_failed=has_failed)
            if not is_removal and not is_understood(pipeline):
                self._removals.doubt()
        if not script.is_straight:
            self._removals.doubt()
        return is_compared

    def _write(self, pipeline: Pipeline, *, is_certain: bool) -> None:
        path = _resolve(pipeline.path(pipeline.target or ""), "")
        is_copy = pipeline.stages == [["cat", "$INPUT"]] and not pipeline.appends
        if path and is_certain and is_copy and pipeline.document is not None:
            self._replace(path, FileView(normalize(pipeline.document), is_written=True))
        else:
            self._note_unknown_lines(path, is_there=False)

    def _note_unknown_lines(self, path: str | None, *, is_there: bool) -> None:
        if not path or not self._takes_lines(path):
            return
        if is_there:
            view = self._view(path)
        else:
            self._on_seen(path)
            view = self.files.setdefault(path, FileView(presence="either"))
        view.has_unknown_lines = True

    def _folder_of(self, use: ToolUse) -> str | None:
        return None if use.offset < self._changed_folder_at else use.cwd

    def _show(self, shown: Shown, pipeline: Pipeline) -> bool:
        """Takes in lines that a command printed, and says whether all of them can be compared."""
        is_compared = shown.is_complete
        found: dict[str, list[Slice]] = {}
        for name, group in groupby(shown.excerpts, attrgetter("name")):
            path, excerpts = _resolve(pipeline.path(name), ""), list(group)
            if path and excerpts[0].is_whole:
                self._replace(path, FileView(normalize(excerpts[0].text), "trimmed"))
            elif not path or not self._takes_lines(path):
                is_compared = False
            elif pieces := _as_slices(excerpts, shown.search):
                found.setdefault(path, []).extend(pieces)
                view = self._view(path)
                for piece in pieces:
                    view.read(piece)
        if shown.search:
            for path in self._searches.get(shown.search, ()):
                self._drop_matches(path, shown.search, found.get(path, []))
            self._searches[shown.search] = list(found)
        return is_compared

    def _drop_matches(self, path: str, search: str, found: list[Slice]) -> None:
        view = self.files.get(path)
        # A file that the agent moved or removed has no matches, whatever it holds.
        if not view or view.presence != "there" or view.whole is not None:
            return
        if dropped := view.drop_matches(search, found):
            self._on_seen(path)
            self.superseded.add(path)
            self._on_outdated(b"\n".join(dropped), b"\n".join(piece.text for piece in found))
            if not view.steps and not view.has_unknown_lines:
                del self.files[path]

    def _takes_lines(self, path: str) -> bool:
        if path in self.files:
            return self.files[path].form in ("text", "trimmed")
        return path not in self._logs

    def _glimpse(self, path: str | None, snippet: str) -> None:
        if path in self.files and self._takes_lines(path):
            for excerpt in numbered_lines(path, snippet).excerpts:
                self.files[path].read(_as_slice(excerpt._replace(spare=1))._replace(is_exact=False))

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
            if not view.is_written and path not in self.superseded and old.is_superseded_by(view):
                self.superseded.add(path)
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


def _has_found_its_files(script: Script, place: int, result: ToolResult) -> bool:
    """Whether the call would have failed, had a file that this pipeline names been missing."""
    stages = script.pipelines[place].stages
    if result.failed or reports_error(result.text) or len(stages) > 1 or stages[0][0] not in _NEED_A_FILE:
        return False
    return _has_run(script, place, result) and all(later.after == "&&" for later in script.pipelines[place + 1 :])


def _as_slice(excerpt: Excerpt, search: str = "") -> Slice:
    start = b"" if excerpt.is_trimmed else b"\n"
    text = excerpt.text.rstrip()
    spare = excerpt.spare + excerpt.text.count("\n", len(text))
    return Slice(start + normalize(text), excerpt.line, is_trimmed=True, spare=spare, search=search)


def _as_slices(excerpts: list[Excerpt], search: str) -> list[Slice]:
    """One slice for each distinct text."""
    copies: dict[bytes, list[Slice]] = {}
    for excerpt in excerpts:
        if excerpt.text.strip():
            piece = _as_slice(excerpt, search)
            copies.setdefault(piece.text, []).append(piece)
    slices = []
    for first, *others in copies.values():
        # A search that is given a file twice prints its lines twice.
        twins = tuple(other.line for other in others if not other.line or other.line != first.line)
        slices.append(first._replace(twins=twins) if twins else first)
    return slices


def _as_edit(fields: Json) -> Edit:
    old, new = as_text(fields.get("old_string")), as_text(fields.get("new_string"))
    return Edit(normalize(old), normalize(new), fields.get("replace_all") in (True, "true"))


def _is_whole(file: Json) -> bool:
    has_every_line = as_count(file.get("numLines")) >= as_count(file.get("totalLines"))
    return as_count(file.get("startLine")) <= 1 and has_every_line and not file.get("truncatedByTokenCap")


def _reaches_end(file: Json) -> bool:
    return as_count(file.get("startLine")) + as_count(file.get("numLines")) > as_count(file.get("totalLines"))


def _slice(content: str, file: Json) -> bytes:
    if file.get("truncatedByTokenCap"):
        return b"\n" + normalize(content)  # It may stop in mid-line.
    # The CLI counts an empty line after a file's last newline, which is no line that an append would change.
    return b"\n" + normalize(content if _reaches_end(file) and content.endswith("\n") else content + "\n")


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
