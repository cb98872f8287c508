"""When each thing happened in a conversation, and where it could be cut. A position counts rows from 1."""

from collections import deque
from typing import NamedTuple

from relevo.claude_code.requests import describe
from relevo.claude_code.transcript.rows import Row, ToolUse, as_text

MAX_REWIND_BYTES = 32 * 2**20
"""How much of a transcript a rewind may keep, since all of that is read again to check it."""
_MAX_CUTS = 20_000
_MAX_EFFECTS = 20_000


class Cut(NamedTuple):
    """A row at which the history can end: the model has the results of all its calls so far."""

    position: int
    uuid: str
    tokens: int
    """The size of the next request, which is at least that of all that is kept."""


class Timeline:
    """Follows a conversation's rows, and the files that each one shows."""

    def __init__(self) -> None:
        self.position = 0
        self.cuts: list[Cut] = []
        """Only those since the last compaction, as the CLI loads nothing from before it."""
        self.first_seen: dict[str, int] = {}
        self.last_seen: dict[str, int] = {}
        self.revised_at: dict[str, int] = {}
        """When the agent last replaced some text of each file, or saw it replaced."""
        self.launched_at: dict[str, int] = {}
        self.effects: deque[tuple[int, str]] = deque(maxlen=_MAX_EFFECTS)
        """The shell commands and MCP calls, which may have changed more than the files that are compared."""
        self._path = ""
        self._last_message = ""
        self._candidates: list[tuple[int, str]] = []
        self._end: tuple[int, str] | None = None

    def on_row(self, row: Row, *, is_waiting: bool) -> None:
        """`is_waiting` is True if a call before this row has no result yet."""
        self.position += 1
        if row.text("subtype") == "compact_boundary":
            self.cuts, self._candidates, self._end = [], [], None
        if len(self.cuts) >= _MAX_CUTS or row.offset > MAX_REWIND_BYTES or row.kind not in ("user", "assistant"):
            return
        message = as_text(row.message.get("id"))
        is_new_message = row.kind == "assistant" and (not message or message != self._last_message)
        if self._end and not is_waiting and (is_new_message or (row.kind == "user" and not row.blocks("tool_result"))):
            self._candidates.append(self._end)
        if row.is_reply:
            self.cuts += [Cut(position, uuid, row.input_tokens) for position, uuid in self._candidates]
            self._candidates.clear()
            self._last_message = message
        is_message = not row.fields.get("isMeta") and (row.kind == "user" or row.is_reply)
        self._end = (self.position, row.text("uuid")) if is_message else None

    def on_launch(self, use: ToolUse) -> None:
        self.launched_at[use.id] = self.position

    def on_effect(self, use: ToolUse, *, failed: bool) -> None:
        if use.tool == "Bash" or use.tool.startswith("mcp__"):
            self.effects.append((self.position, describe(use) + (" (failed)" if failed else "")))

    def note_file(self, path: str) -> None:
        self._path = path
        self.first_seen.setdefault(path, self.position)
        self.last_seen[path] = self.position

    def note_revision(self) -> None:
        """Of the file that was noted last."""
        self.revised_at[self._path] = self.position
