"""What Claude Code's hooks and messages mean for the ledger."""

import os
import re
from collections.abc import Container
from typing import Any

from claude_agent_sdk import (
    AssistantMessage,
    Message,
    ResultMessage,
    StreamEvent,
    SystemMessage,
    ToolResultBlock,
    UserMessage,
)

from relevo import Context, ToolError
from relevo.adapters._claude_calls import RemoteCalls
from relevo.adapters._shared.context_tools import Turn, as_text
from relevo.adapters._shared.errors import Kind, kind_of_status
from relevo.adapters._shared.history import grow_context
from relevo.adapters._shared.roles import Roles
from relevo.agents.state import MODEL

_EDITORS = {"Edit": "file_path", "MultiEdit": "file_path", "Write": "file_path", "NotebookEdit": "notebook_path"}
_FILE_TOOLS = {"Read": "file_path", **_EDITORS}
_SUBAGENT_TOOLS = ("Agent", "Task")
_USAGE = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
_KINDS: dict[str | None, Kind] = {
    "error_max_turns": "incomplete",
    "error_max_budget_usd": "incomplete",
    "error_max_structured_output_retries": "malformed",
    "prompt_too_long": "overflow",
    "authentication_failed": "denied",
    "billing_error": "denied",
    "rate_limit": "rate_limit",
}


class Listener:
    """Begins and ends calls as Claude Code reports them, and works out how its run ended."""

    def __init__(self, ctx: Context, calls: RemoteCalls, roles: Roles, own_tools: Container[str]) -> None:
        self.unfinished_subagents: dict[str, ToolError] = {}
        """By description, so that one which is run again and finishes is struck off."""
        self.turn = Turn(ctx)
        self._ctx = ctx
        self._calls = calls
        self._roles = roles
        self._own_tools = own_tools
        self._subagents: dict[str, str] = {}
        self._usage: dict[str, Any] = {}
        self._api_error: str | None = None

    async def before_tool(self, event: dict[str, Any]) -> str | None:
        """Why the tool must not run, if it must not."""
        tool, arguments, id = event["tool_name"], event["tool_input"], event["tool_use_id"]
        if tool in self._own_tools:
            return None
        name = tool if tool in self._roles else _short(tool)
        source, effect = self._roles.source(name, arguments), self._roles.effect(name, arguments)
        if tool in _FILE_TOOLS:
            source = source or "file:" + os.path.join(event["cwd"], arguments[_FILE_TOOLS[tool]])
        if tool in _EDITORS:
            # As an effect it leaves its own task's claims standing. Its key is unique, as an edit may rightly recur.
            effect = effect or f"{self._ctx.task}:{tool}:{id}"
        if tool in _SUBAGENT_TOOLS:
            self._subagents[id] = arguments.get("description", id)
        refusal = await self._calls.begin(id, _short(tool), [tool, arguments], source=source, effect=effect)
        if source and not effect:
            await self.turn.note_read()
        return refusal

    async def after_tool(self, event: dict[str, Any]) -> None:
        id, response = event["tool_use_id"], event.get("tool_response")
        result: str | ToolError = as_text(response)
        if id in self._subagents:
            if "error" in event:
                result = self._lose_subagent(id, event["error"])
            elif isinstance(response, dict) and response.get("turnLimit"):
                result = self._lose_subagent(id, "it reached its turn limit")
        elif "error" in event:
            result = ToolError("crash", event["error"])
        await self._calls.end(id, result)

    async def hear(self, message: Message) -> None:
        match message:
            case SystemMessage(subtype="init"):
                tools = message.data.get("tools", [])
                self._roles.check_spelling({*tools, *(_short(tool) for tool in tools if tool not in self._roles)})
            case SystemMessage(subtype="status", data={"status": "requesting"}):
                await self._calls.end(MODEL)
                self.turn.begin()
                await self._calls.begin(MODEL, MODEL)
            case SystemMessage(subtype="task_notification", data={"tool_use_id": id}) if id in self._subagents:
                self._end_subagent(id, message.data)
            case AssistantMessage(parent_tool_use_id=None):
                self._api_error, self._usage = message.error, message.usage or {}
                if message.stop_reason and not message.error:  # It was not streamed.
                    await self._end_request({})
            case StreamEvent(parent_tool_use_id=None, event={"type": "message_delta"}):
                await self._end_request(message.event.get("usage") or {})
            case UserMessage(content=list(blocks)):
                for block in blocks:
                    if isinstance(block, ToolResultBlock):
                        await self._end_unhooked(block)
            case ResultMessage():
                failure = self._failure(message)
                await self._calls.end(MODEL, failure or "")
                if failure:
                    raise failure

    async def _end_request(self, usage: dict[str, Any]) -> None:
        await self._calls.end(MODEL)
        grow_context(self._ctx, sum(usage.get(name) or self._usage.get(name) or 0 for name in _USAGE))

    async def _end_unhooked(self, block: ToolResultBlock) -> None:
        """A hook follows every tool that ran, so an error without one means that permission was refused."""
        text = as_text(block.content)
        await self._calls.end(block.tool_use_id, ToolError("denied", text) if block.is_error else text)

    def _failure(self, result: ResultMessage) -> ToolError | None:
        """An API error comes with the subtype `success`."""
        if result.is_error:
            text = result.result or "; ".join(result.errors or ()) or result.subtype
            labels = (result.subtype, result.terminal_reason, self._api_error)
            kind = next((_KINDS[label] for label in labels if label in _KINDS), None)
            return ToolError(kind or kind_of_status(result.api_error_status, text) or "crash", text)
        return ToolError("denied", "the model refused to go on") if result.stop_reason == "refusal" else None

    def _end_subagent(self, id: str, notice: dict[str, Any]) -> None:
        """All that is heard of one in the background. It counts as `completed` even at its turn limit."""
        if notice.get("status") == "completed" and not notice.get("turn_limit"):
            self.unfinished_subagents.pop(self._subagents[id], None)
        elif self._subagents[id] not in self.unfinished_subagents:
            self._lose_subagent(id, notice.get("summary", ""))

    def _lose_subagent(self, id: str, why: str) -> ToolError:
        status = re.search(r"HTTP (\d+)", why)
        kind = (kind_of_status(int(status[1]), why) or "crash") if status else "incomplete"
        name = self._subagents[id]
        error = self.unfinished_subagents[name] = ToolError(kind, f"the subagent {name!r} did not finish: {why}")
        return error


def _short(tool: str) -> str:
    """A tool's name without its MCP server's."""
    return tool.split("__", 2)[-1] if tool.startswith("mcp__") else tool
