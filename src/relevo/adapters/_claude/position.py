"""Where a conversation is, among the transcripts that Claude Code keeps.

The history has no messages. It has each attempt's transcript, and the last message before each model request. A rewind
cuts the history, and so leaves the message to go on from as the last one there. An opening is noted with the first
reply to it, so a rewind keeps both or neither.
"""

from typing import Any

from claude_agent_sdk import AssistantMessage, Message, ResultMessage, SystemMessage, UserMessage

from relevo import Context
from relevo.adapters._shared.history import MessageLog, remembered
from relevo.agents.runtime import remembered_since_rewind


class Position:
    """Follows one run. It must hear of a request before that is a call."""

    def __init__(self, ctx: Context, key: str) -> None:
        self.told = MessageLog(ctx, f"{key}/openings")
        """The openings that the transcript still has. A new or compacted one has none."""
        self.opening: str | None = None
        """This run's, until it has had a reply."""
        self._ctx = ctx
        self._key = key
        self._transcript = ""
        self._message: str | None = None

    def options_to_resume(self) -> dict[str, Any] | None:
        """None if there is nothing to go on from."""
        ctx, since = self._ctx, remembered_since_rewind(self._ctx)
        transcripts, messages = remembered(ctx, self._key), remembered(ctx, f"{self._key}/message")
        if not transcripts:
            return None
        if since is not None and transcripts[-1] not in since:
            if not messages:
                return None
            return {"resume": messages[-1]["id"], "resume_session_at": messages[-1]["uuid"], "fork_session": True}
        # A fork has its parent's id in its history, and must not write to that transcript.
        is_own = transcripts[-1]["session"] == ctx.session and ctx.action == "resume"
        return {"resume": transcripts[-1]["id"], "fork_session": not is_own}

    def hear(self, message: Message) -> None:
        match message:
            case SystemMessage(subtype="init"):
                self._transcript = message.data["session_id"]
                self._ctx.remember({"adapter": self._key, "session": self._ctx.session, "id": self._transcript})
            case SystemMessage(subtype="compact_boundary"):
                self.told.update([])
                self.opening = None
            case AssistantMessage(parent_tool_use_id=None, error=None) | UserMessage(parent_tool_use_id=None):
                self._message = message.uuid
            case SystemMessage(subtype="status", data={"status": "requesting"}) | ResultMessage() if self._message:
                if self.opening:
                    self.told.append(self.opening)
                self._ctx.remember({"adapter": f"{self._key}/message", "id": self._transcript, "uuid": self._message})
                self._message = self.opening = None
