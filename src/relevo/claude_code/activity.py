"""What one agent was asked, saw, said and left open, gathered in one pass over its rows.

A tool call counts only once its result arrives. A position counts the rows from 1.
"""

import re
from collections.abc import Iterable

from relevo.claude_code.remarks import Remarks
from relevo.claude_code.staleness.branch import GitBranch
from relevo.claude_code.staleness.seen_files import SeenFiles
from relevo.claude_code.transcript.rows import (
    ResultBlock,
    Row,
    ToolUse,
    as_count,
    as_object,
    as_objects,
    as_path,
    as_text,
    texts_in,
)
from relevo.claude_code.transcript.subagents import SUBAGENT_TOOLS, Launch, Launches
from relevo.claude_code.user_words import MID_TURN, REQUEST, UserWords, is_from_the_user

_CREATED = re.compile(r"Task #(\w+) created")
_CLOSED = ("completed", "cancelled", "deleted")


class Activity:
    """The state of one agent after its last row."""

    def __init__(self, rows: Iterable[Row], *, is_subagent: bool = False) -> None:
        self.remarks = Remarks(keeps_narration=is_subagent)
        self.user_words = UserWords()
        self.files = SeenFiles()
        self.branch = GitBranch()
        self.todos = Todos()
        self.launches = Launches()
        self.position = 0
        self.active_at: float | None = None
        self.context_tokens = 0
        """The size of the last request that a model answered."""
        self.compacted_at = 0
        self.compacted_to: int | None = None
        """The size that a compaction has left since that request."""
        self.api_error = ""
        """The error that the last request met, if it met one."""
        self.running: dict[str, ToolUse] = {}
        """The calls since the user last spoke that have no result."""
        self._unanswered: dict[str, ToolUse] = {}
        self._shell_cwd = ""
        for row in rows:
            self._on_row(row)
        self.remarks.end_draft(is_answer=True)
        self.remarks.keep_latest()

    def _on_row(self, row: Row) -> None:
        self.position += 1
        if (time := row.time) is not None:
            self.active_at = max(time, self.active_at or time)
        # A fork rewrites every row's cwd to its own, but keeps the notes of where the shell had gone.
        cwd = self._shell_cwd if self._shell_cwd.startswith(f"{row.cwd}/") else row.cwd
        self.files.on_row(row, cwd, self.position)
        self.branch.on_row(row)
        if row.is_reply:
            self._on_reply(row, cwd)
        elif row.kind == "assistant" and row.fields.get("isApiErrorMessage"):
            self.api_error = " ".join(row.texts)
            self.remarks.end_draft(is_answer=False)
        elif row.kind == "user":
            self._on_user(row)
        elif row.kind == "queue-operation":
            self._on_mid_turn(row.text("content"), is_users=True)
        elif row.attachment.get("type") == "queued_command":
            is_users = is_from_the_user(row.attachment) and is_from_the_user(row.fields)
            self._on_mid_turn(row.attachment.get("prompt"), is_users=is_users)
        elif row.attachment.get("type") == "environment":
            self._shell_cwd = as_path(as_object(row.attachment.get("snapshot")).get("workingDirectory"))
        elif row.is_compaction:
            self.compacted_to = as_count(as_object(row.fields.get("compactMetadata")).get("postTokens"))
            self.compacted_at, self.api_error = self.position, ""

    def _on_reply(self, row: Row, cwd: str) -> None:
        self.context_tokens = row.bill.size or self.context_tokens
        self.compacted_to, self.api_error = None, ""
        for text in row.texts:
            self.remarks.add_text(text, self.position)
        for use in row.uses(cwd):
            self.remarks.end_draft(is_answer=False)
            self._unanswered[use.id] = self.running[use.id] = use
            if use.tool in SUBAGENT_TOOLS:
                self.launches.by_call[use.id] = Launch(use, [self.position])

    def _on_user(self, row: Row) -> None:
        for result in row.results():
            if use := self._unanswered.pop(result.id, None):
                self.running.pop(result.id, None)
                self.launches.on_result(use, result, self.position)
                self.user_words.on_result(use, result, self.position)
                self.files.on_result(use, result, list(self.running))
                if not result.failed:
                    self.todos.on_result(use, result)
                if use.tool == "Bash":
                    self.branch.on_command(as_text(use.arguments.get("command")), result.text)
        for text in row.texts if not row.fields.get("isCompactSummary") else ():
            self.launches.on_message(text, self.position)
            self.remarks.end_draft(is_answer=not text.startswith("[Request interrupted"))
        said = self.remarks.latest
        previous = said if said and said.position > self.remarks.turn_start else None
        content = row.message.get("content")
        if is_from_the_user(row.fields) and self.user_words.on_message(content, self.position, REQUEST, previous):
            self.remarks.turn_start = self.position
            self.running.clear()

    def _on_mid_turn(self, content: object, *, is_users: bool) -> None:
        for text in texts_in(content):
            self.launches.on_message(text, self.position)
        if is_users:
            self.user_words.on_message(content, self.position, MID_TURN)


class Todos:
    """The agent's to-do list, in both of the forms that the CLI has had. An item is its text and its status."""

    def __init__(self) -> None:
        self._listed: list[tuple[str, str]] = []
        self._tasks: dict[str, tuple[str, str]] = {}

    def open(self) -> list[str]:
        """The text of each item that is pending or in progress."""
        return [text for text, status in [*self._listed, *self._tasks.values()] if text and status not in _CLOSED]

    def on_result(self, use: ToolUse, result: ResultBlock) -> None:
        subject = as_text(use.arguments.get("subject"))
        if use.tool == "TodoWrite":
            todos = as_objects(use.arguments.get("todos")) or as_objects(result.details.get("newTodos"))
            self._listed = [(as_text(todo.get("content")), as_text(todo.get("status"))) for todo in todos]
        elif use.tool == "TaskCreate":
            match = _CREATED.match(result.text)
            number = as_object(result.details.get("task")).get("id") or (match[1] if match else len(self._tasks) + 1)
            self._tasks[str(number)] = subject, "pending"
        elif use.tool == "TaskUpdate" and result.details.get("success") is not False:
            number = str(result.details.get("taskId", use.arguments.get("taskId")))
            if number in self._tasks:
                text, status = self._tasks[number]
                self._tasks[number] = subject or text, as_text(use.arguments.get("status")) or status
