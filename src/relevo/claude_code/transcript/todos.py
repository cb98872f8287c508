"""The agent's to-do list, in both of the forms that the CLI has had."""

import re

from relevo.claude_code.transcript.rows import ToolResult, ToolUse, as_object, as_objects, as_text

_CREATED = re.compile(r"Task #(\w+) created")
_CLOSED = ("completed", "cancelled")


class Todos:
    def __init__(self) -> None:
        self._listed: list[tuple[str, str]] = []
        self._tasks: dict[str, tuple[str, str]] = {}

    def open(self) -> list[str]:
        """The text of each item that is pending or in progress."""
        return [text for text, status in [*self._listed, *self._tasks.values()] if text and status not in _CLOSED]

    def follow(self, use: ToolUse, result: ToolResult) -> None:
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
