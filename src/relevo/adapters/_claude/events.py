"""What Claude Code's messages say of its model requests, and of how its run has ended.

Claude Code recovers from much by itself: it asks again after a broken stream, and goes on after the output limit. So
a reply that was stopped fails only its own call, and fails the attempt if no other request follows. The result's
subtype is no guide, as it is `success` after an API error, and after a hook has stopped the run.
"""

from typing import Any

from claude_agent_sdk import (
    AssistantMessage,
    Message,
    ResultMessage,
    StreamEvent,
    SystemMessage,
    TextBlock,
    ToolResultBlock,
    UserMessage,
)

from relevo import Context, ToolError
from relevo.adapters._claude.calls import RemoteCalls
from relevo.adapters._claude.tools import Tools
from relevo.adapters._shared.context_tools import as_text
from relevo.agents.calls import Invocation
from relevo.agents.errors import kind_of_status
from relevo.agents.runtime import set_answer
from relevo.agents.state import MODEL
from relevo.schemas.outcome import ErrorKind

_STOP_REASONS: dict[str | None, tuple[ErrorKind, str]] = {
    "max_tokens": ("incomplete", "the reply was cut off at the output limit"),
    "model_context_window_exceeded": ("overflow", "the reply was cut off, as the context window is full"),
    "refusal": ("denied", "the model refused to go on"),
}
_INTERRUPTIONS: dict[str | None, str] = {
    "tool_deferred": "a hook deferred a tool, for approval",
    "hook_stopped": "a hook stopped the run",
    "aborted_tools": "the run was interrupted at a tool",
}
_KINDS: dict[str | None, ErrorKind] = {
    "error_max_turns": "incomplete",
    "error_max_budget_usd": "incomplete",
    "max_output_tokens": "incomplete",
    "error_max_structured_output_retries": "malformed",
    "prompt_too_long": "overflow",
    "blocking_limit": "overflow",
    "authentication_failed": "denied",
    "billing_error": "denied",
    "rate_limit": "rate_limit",
}


class Listener:
    """Follows the messages of one attempt."""

    def __init__(self, ctx: Context, calls: RemoteCalls, tools: Tools) -> None:
        self._ctx = ctx
        self._calls = calls
        self._tools = tools
        self._has_asked = False
        self._usage: dict[str, Any] = {}
        self._api_error: str | None = None
        self._stop: ToolError | None = None
        """Why the last reply was stopped, if it was."""
        self._text = ""
        """What the model has said in its last reply."""
        self._earlier_text = ""
        """What it said in the replies that were cut off just before, and which the last one continues."""

    async def hear(self, message: Message) -> None:
        match message:
            case SystemMessage(subtype="status", data={"status": "requesting"}):
                await self._begin_request()
            case SystemMessage(subtype="task_notification", data={"tool_use_id": id}):
                self._tools.end_subagent(id, message.data)
            case AssistantMessage(parent_tool_use_id=None):
                await self._hear_reply(message)
            case StreamEvent(parent_tool_use_id=None, event={"type": "message_start", "message": {"usage": usage}}):
                self._usage = usage
            case StreamEvent(parent_tool_use_id=None, event={"type": "message_delta", "delta": delta}):
                await self._end_request(delta.get("stop_reason"), message.event.get("usage") or {})
            case UserMessage(content=list(blocks)):
                for block in blocks:
                    if isinstance(block, ToolResultBlock):
                        await self._end_unhooked(block)
            case ResultMessage():
                await self._end_run(message)

    async def _begin_request(self) -> None:
        await self._calls.end(MODEL)
        is_continued = self._stop is not None and self._stop.kind != "denied"
        self._earlier_text = self._earlier_text + self._text if is_continued else ""
        self._has_asked, self._usage, self._stop, self._text = True, {}, None, ""
        self._tools.turn.begin()
        await self._calls.begin(MODEL, Invocation(MODEL, is_metered=True))

    async def _hear_reply(self, reply: AssistantMessage) -> None:
        self._api_error = reply.error
        if reply.error:
            return  # Claude Code wrote it, and not the model.
        self._text += "".join(block.text for block in reply.content if isinstance(block, TextBlock))
        if reply.stop_reason:  # It was not streamed.
            await self._end_request(reply.stop_reason, reply.usage or {})

    async def _end_request(self, stop_reason: str | None, usage: dict[str, Any]) -> None:
        if stop_reason in _STOP_REASONS:
            self._stop = self._stop or ToolError(*_STOP_REASONS[stop_reason])
        usage = self._usage | {name: count for name, count in usage.items() if count}
        await self._calls.end(MODEL, {"usage": usage}, self._stop)

    async def _end_unhooked(self, block: ToolResultBlock) -> None:
        """A hook follows every tool that ran, so an error without one means that permission was refused."""
        if block.is_error:
            await self._tools.end_unrun(block.tool_use_id, as_text(block.content))
        else:
            await self._calls.end(block.tool_use_id, block.content)

    async def _end_run(self, result: ResultMessage) -> None:
        if result.deferred_tool_use:
            await self._tools.end_unrun(result.deferred_tool_use.id, _INTERRUPTIONS["tool_deferred"])
        failure = self._failure(result)
        await self._calls.end(MODEL, error=failure)
        if failure:
            if failure is self._stop or failure.kind == "malformed":
                set_answer(self._ctx, self._earlier_text + self._text or None)
            raise failure
        if result.structured_output is None:
            set_answer(self._ctx, self._earlier_text + (result.result or "") or None)
        else:
            set_answer(self._ctx, result.structured_output)

    def _failure(self, result: ResultMessage) -> ToolError | None:
        text = result.result or "; ".join(result.errors or ()) or result.subtype
        if result.terminal_reason in _INTERRUPTIONS:
            return ToolError("denied", _INTERRUPTIONS[result.terminal_reason])
        if self._stop:
            return self._stop
        if result.stop_reason in _STOP_REASONS:
            return ToolError(*_STOP_REASONS[result.stop_reason])
        if result.is_error:
            return ToolError(self._kind(result, text), text)
        if not self._has_asked:
            return ToolError("denied", text.partition("\n\nOriginal prompt:")[0])  # A hook has blocked the prompt.
        return None

    def _kind(self, result: ResultMessage, text: str) -> ErrorKind:
        kind = kind_of_status(result.api_error_status, text)
        if kind:
            return kind
        for label in (result.subtype, result.terminal_reason, self._api_error):
            if label in _KINDS:
                return _KINDS[label]
        return "malformed" if "StreamTruncated" in text else "crash"
