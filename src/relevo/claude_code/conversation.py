"""What one agent asked, saw, said and left open, gathered in one pass over its rows.

A tool call counts only once its result arrives. Each such pair goes to `Launches`, and if the call succeeded, to
`Todos` and `Observations` too. The model's text goes to `Messages`, and the user's to `Requests`.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from relevo.claude_code.requests import Requests, is_from_the_user
from relevo.claude_code.staleness.messages import Messages
from relevo.claude_code.staleness.observations import Observations
from relevo.claude_code.timeline import Timeline
from relevo.claude_code.transcript.reader import Transcript
from relevo.claude_code.transcript.rows import (
    Row,
    ToolResult,
    ToolUse,
    as_count,
    as_object,
    as_objects,
    as_path,
    as_text,
    texts_in,
)
from relevo.claude_code.transcript.subagents import SUBAGENT_TOOLS, Ending, Launch, Launches, SubagentFinder

_CREATED = re.compile(r"Task #(\w+) created")
_CLOSED = ("completed", "cancelled")


class Conversation:
    """The state of one agent after its last row."""

    def __init__(self, rows: Iterable[Row], *, keeps_narration: bool = False) -> None:
        """`keeps_narration` keeps what was said between tool calls, which is all that a dead subagent leaves."""
        self.messages = Messages()
        self.observations = Observations(self._on_seen, self._on_outdated)
        self.todos = Todos()
        self.launches = Launches()
        self.requests = Requests()
        self.timeline = Timeline()
        self.active_at: float | None = None
        self.context_tokens = 0
        """The size of the last request that a model answered."""
        self.compacted_to: int | None = None
        """The size that a compaction has left since."""
        self.api_error = ""
        """The error that the last request met, if it met one."""
        self._unanswered: dict[str, ToolUse] = {}
        self._running: dict[str, ToolUse] = {}
        """The unanswered calls since the user last spoke."""
        self._shell_cwd = ""
        self._prompted_at = 0
        self._keeps_narration = keeps_narration
        for row in rows:
            self._on_row(row)
        self.messages.end_turn()
        self.messages.keep_latest()

    @property
    def interrupted_call(self) -> ToolUse | None:
        """A call that was running when the session ended, other than a subagent's."""
        return next((use for use in self._running.values() if use.tool not in SUBAGENT_TOOLS), None)

    def _on_seen(self, path: str) -> None:
        self.messages.note_file(path)
        self.timeline.note_file(path)

    def _on_outdated(self, before: bytes, after: bytes) -> None:
        if before != after:
            self.messages.drop_outdated(before, after)
            self.timeline.note_revision()

    def _on_row(self, row: Row) -> None:
        self.timeline.on_row(row, is_waiting=bool(self._running))
        if (time := row.time) is not None:
            self.active_at = max(time, self.active_at or time)
        self.observations.on_row(row)
        if row.kind == "assistant":
            self._on_assistant(row)
        elif row.kind == "user":
            self._on_user(row)
        elif row.kind == "attachment":
            self._on_attachment(row)
        elif row.kind == "queue-operation":
            self.requests.on_queued(row.text("content"), self.timeline.position)
        elif row.text("subtype") == "compact_boundary":
            self.compacted_to = as_count(as_object(row.fields.get("compactMetadata")).get("postTokens"))
            self.api_error = ""

    def _on_assistant(self, row: Row) -> None:
        if not row.is_reply:
            if row.fields.get("isApiErrorMessage"):
                self.api_error = " ".join(row.texts)
            return
        self.context_tokens = row.input_tokens or self.context_tokens
        self.compacted_to, self.api_error = None, ""
        for text in row.texts:
            self.messages.add_text(text, self.timeline.position)
        for use in row.uses(self._cwd(row)):
            if self._keeps_narration:
                self.messages.keep_draft()
            else:
                self.messages.drop_draft()
            self._unanswered[use.id] = self._running[use.id] = use
            if use.tool in SUBAGENT_TOOLS:
                self.launches.start(use)
                self.timeline.on_launch(use)

    def _on_user(self, row: Row) -> None:
        for result in row.results():
            if use := self._unanswered.pop(result.id, None):
                self._running.pop(result.id, None)
                self.launches.on_result(use, result)
                self.requests.on_result(use, result, self.timeline.position)
                self.timeline.on_effect(use, failed=result.failed)
                if not result.failed:
                    self.todos.on_result(use, result)
                    self.observations.on_result(use, result)
                else:
                    self.observations.on_failure(use, result)
        if not row.fields.get("isCompactSummary"):
            for text in row.texts:
                self._on_message(text)
        if is_from_the_user(row.fields):
            self._on_prompt(row)

    def _on_attachment(self, row: Row) -> None:
        attachment = as_object(row.fields.get("attachment"))
        if attachment.get("type") == "file":
            self.observations.on_attachment(attachment, self._cwd(row))
        elif attachment.get("type") == "environment":
            self._shell_cwd = as_path(as_object(attachment.get("snapshot")).get("workingDirectory"))
        elif attachment.get("type") == "queued_command":
            for text in texts_in(attachment.get("prompt")):
                self._on_message(text)
            if is_from_the_user(attachment) and is_from_the_user(row.fields):
                self.requests.on_prompt(attachment.get("prompt"), self.timeline.position)

    def _cwd(self, row: Row) -> str:
        """A fork rewrites every row's cwd to its own, but keeps the notes of where the shell had gone."""
        return self._shell_cwd if self._shell_cwd.startswith(f"{row.cwd}/") else row.cwd

    def _on_message(self, text: str) -> None:
        self.launches.on_message(text)
        self.messages.keep_draft()

    def _on_prompt(self, row: Row) -> None:
        previous = self.messages.latest
        if previous and previous.position < self._prompted_at:
            previous = None
        if self.requests.on_prompt(row.message.get("content"), self.timeline.position, previous):
            self._prompted_at = self.timeline.position
            self.messages.end_turn()
            self._running.clear()


class Subagent(NamedTuple):
    """One subagent of a session, from start to end."""

    launch: Launch
    ending: Ending
    conversation: Conversation | None
    """None if its transcript is gone."""


def subagents(transcript: Transcript, launches: Launches) -> Iterator[Subagent]:
    launches.on_queued(transcript.notifications)
    finder = SubagentFinder(transcript, launches)
    for launch in launches.all():
        conversation = None
        with suppress(OSError):
            rows = finder.take_rows(launch)
            if rows is not None:
                conversation = Conversation(rows, keeps_narration=True)
        yield Subagent(launch, launches.ending(launch), conversation)


class Todos:
    """The agent's to-do list, in both of the forms that the CLI has had. An item is its text and its status."""

    def __init__(self) -> None:
        self._listed: list[tuple[str, str]] = []
        self._tasks: dict[str, tuple[str, str]] = {}

    def open(self) -> list[str]:
        """The text of each item that is pending or in progress."""
        return [text for text, status in [*self._listed, *self._tasks.values()] if text and status not in _CLOSED]

    def on_result(self, use: ToolUse, result: ToolResult) -> None:
        if use.tool == "TodoWrite":
            todos = as_objects(use.arguments.get("todos")) or as_objects(result.details.get("newTodos"))
            self._listed = [(as_text(todo.get("content")), as_text(todo.get("status"))) for todo in todos]
        elif use.tool == "TaskCreate":
            match = _CREATED.match(result.text)
            number = as_object(result.details.get("task")).get("id") or (match[1] if match else len(self._tasks) + 1)
            self._tasks[str(number)] = as_text(use.arguments.get("subject")), "pending"
        elif use.tool == "TaskUpdate" and result.details.get("success") is not False:
            self._update(str(result.details.get("taskId", use.arguments.get("taskId"))), use)

    def _update(self, number: str, use: ToolUse) -> None:
        if number not in self._tasks:
            return
        text, status = self._tasks[number]
        status = as_text(use.arguments.get("status")) or status
        self._tasks[number] = as_text(use.arguments.get("subject")) or text, status
        if status == "deleted":
            del self._tasks[number]
