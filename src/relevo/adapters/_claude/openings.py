"""The openings that a Claude Code conversation still has.

Its messages are in a transcript that only Claude Code reads, so the session's history keeps a copy of each opening. The
copy is made where `Position` notes the first reply to it, so a rewind keeps both or neither. A new or compacted
transcript has none of the earlier ones.
"""

from claude_agent_sdk import AssistantMessage, Message, ResultMessage, SystemMessage

from relevo import Context
from relevo.adapters._shared.history import MessageLog
from relevo.adapters._shared.prompt import opening


class Openings:
    """Follows one attempt, whose opening is `text`. It must hear of a request before that is a call."""

    def __init__(self, ctx: Context, prompt: str, *, is_resumed: bool) -> None:
        self._told = MessageLog(ctx, "claude/openings")
        if not is_resumed:
            self._told.update([])
        self.text = opening(ctx, prompt, self._told.messages)
        self._is_waiting = True
        self._has_reply = False

    def hear(self, message: Message) -> None:
        match message:
            case SystemMessage(subtype="compact_boundary"):
                self._told.update([])
                self._is_waiting = False
            case AssistantMessage(parent_tool_use_id=None, error=None):
                self._has_reply = True
            case SystemMessage(subtype="status", data={"status": "requesting"}) | ResultMessage():
                if self._is_waiting and self._has_reply:
                    self._told.append(self.text)
                    self._is_waiting = False
