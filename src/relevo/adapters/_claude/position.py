"""Where a session's conversation is, among the transcripts that Claude Code keeps.

The history has no messages. It has each attempt's transcript, and the last message before each model request. A rewind
cuts the history, and so leaves the message to go on from as the last one there.
"""

from typing import Any

from claude_agent_sdk import AssistantMessage, Message, ResultMessage, SystemMessage, UserMessage

from relevo import Context
from relevo.adapters._shared.history import remembered
from relevo.agents.runtime import remembered_since_rewind

_TRANSCRIPT = "claude"
_MESSAGE = "claude/message"


class Position:
    """Follows one attempt. It must hear of a request before that is a call."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._transcript = ""
        self._message: str | None = None

    def options_to_resume(self) -> dict[str, Any] | None:
        """None if there is nothing to go on from."""
        ctx = self._ctx
        since = remembered_since_rewind(ctx)
        if since is not None and not any(
            isinstance(item, dict) and item.get("adapter") == _TRANSCRIPT for item in since
        ):
            messages = remembered(ctx, _MESSAGE)
            if not messages:
                return None
            return {"resume": messages[-1]["id"], "resume_session_at": messages[-1]["uuid"], "fork_session": True}
        transcripts = remembered(ctx, _TRANSCRIPT)
        if not transcripts:
            return None
        # A fork has its parent's id in its history, and must not write to that transcript.
        is_own = transcripts[-1]["session"] == ctx.session and ctx.action == "resume"
        return {"resume": transcripts[-1]["id"], "fork_session": not is_own}

    def hear(self, message: Message) -> None:
        match message:
            case SystemMessage(subtype="init"):
                self._transcript = message.data["session_id"]
                self._ctx.remember({"adapter": _TRANSCRIPT, "session": self._ctx.session, "id": self._transcript})
            case AssistantMessage(parent_tool_use_id=None, error=None) | UserMessage(parent_tool_use_id=None):
                self._message = message.uuid
            case SystemMessage(subtype="status", data={"status": "requesting"}) | ResultMessage() if self._message:
                self._ctx.remember({"adapter": _MESSAGE, "id": self._transcript, "uuid": self._message})
                self._message = None
