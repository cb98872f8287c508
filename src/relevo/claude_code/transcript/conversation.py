"""One agent's context, replayed row by row into all that matters of it afterwards."""

import re
from collections.abc import Iterable

from relevo.claude_code.staleness.messages import Prose
from relevo.claude_code.staleness.observations import Observations
from relevo.claude_code.transcript.launches import SUBAGENT_TOOLS, Launches
from relevo.claude_code.transcript.rows import Row, ToolUse, as_count, as_object, as_path, texts_in
from relevo.claude_code.transcript.todos import Todos

_NOT_THE_USER = re.compile(
    r"<(?:local-command|command-name|bash-|task-notification|system-reminder|ide_|user-prompt-submit-hook)"
    r"|\[Request interrupted|Caveat: The messages below|This session is being continued from"
)
_SLASH_COMMAND = re.compile(r"<command-(?:name|args)>([^<]*)")


class Conversation:
    def __init__(self, rows: Iterable[Row], *, keeps_asides: bool = False) -> None:
        """`keeps_asides` keeps what was said between tool calls, which is all that a dead subagent leaves."""
        self.prose = Prose()
        self.observations = Observations(self.prose.note_file, self.prose.outdate)
        self.todos = Todos()
        self.launches = Launches()
        self.first_request = ""
        self.last_request = ""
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
        self._keeps_asides = keeps_asides
        for row in rows:
            self._follow(row)
        self.prose.end_turn()

    @property
    def cut_off(self) -> ToolUse | None:
        """A call that was running when the session ended, other than a subagent's."""
        return next((use for use in self._running.values() if use.tool not in SUBAGENT_TOOLS), None)

    def _follow(self, row: Row) -> None:
        if (time := row.time) is not None:
            self.active_at = max(time, self.active_at or time)
        if row.kind == "assistant":
            self._on_assistant(row)
        elif row.kind == "user":
            self._on_user(row)
        elif row.kind == "attachment":
            self._on_attachment(row)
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
            self.prose.hear(text)
        for use in row.uses(self._cwd(row)):
            (self.prose.keep_draft if self._keeps_asides else self.prose.drop_draft)()
            self._unanswered[use.id] = self._running[use.id] = use
            if use.tool in SUBAGENT_TOOLS:
                self.launches.start(use)

    def _on_user(self, row: Row) -> None:
        for result in row.results():
            if use := self._unanswered.pop(result.id, None):
                self._running.pop(result.id, None)
                self.launches.follow(use, result)
                if not result.failed:
                    self.todos.follow(use, result)
                    self.observations.follow(use, result)
        is_summary = bool(row.fields.get("isCompactSummary"))
        for text in [] if is_summary else row.texts:
            self._hear(text, is_meta=bool(row.fields.get("isMeta")))

    def _on_attachment(self, row: Row) -> None:
        attachment = as_object(row.fields.get("attachment"))
        if attachment.get("type") == "file":
            self.observations.attach(attachment, self._cwd(row))
        elif attachment.get("type") == "environment":
            self._shell_cwd = as_path(as_object(attachment.get("snapshot")).get("workingDirectory"))
        elif attachment.get("type") == "queued_command":
            for text in texts_in(attachment.get("prompt")):
                self._hear(text, is_meta=True)

    def _cwd(self, row: Row) -> str:
        """A fork rewrites every row's cwd to its own, but keeps the notes of where the shell had gone."""
        return self._shell_cwd if self._shell_cwd.startswith(f"{row.cwd}/") else row.cwd

    def _hear(self, text: str, *, is_meta: bool) -> None:
        self.launches.hear(text)
        self.prose.keep_draft()
        text = text.strip()
        if text.startswith("<command-message>"):
            text = " ".join(_SLASH_COMMAND.findall(text)).strip()
        if text and not is_meta and not _NOT_THE_USER.match(text):
            self.prose.end_turn()
            self.first_request, self.last_request = self.first_request or text, text
            self._running.clear()
