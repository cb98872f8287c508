"""What Claude Code's messages say of its model requests, and of how its run has ended.

Claude Code recovers from much by itself: it asks again after a broken stream, and goes on after the output limit. So
an unfinished reply fails only its own call, and fails the attempt if no other request follows. The result's subtype is
no guide, as it is `success` after an API error, and after a hook has stopped the run.
"""

from typing import Any

import anyio
import claude_agent_sdk as sdk
from claude_agent_sdk import AssistantMessage, ResultMessage, StreamEvent, SystemMessage

from relevo import ToolError
from relevo.adapters._claude.calls import RemoteCalls
from relevo.adapters._claude.tools import PendingReply, Tools, readable
from relevo.adapters._shared.context_tools import as_text
from relevo.adapters._shared.framework_run import FrameworkRun
from relevo.adapters._shared.replies import abridged, is_paused, reply_without_http
from relevo.agents.calls import PendingCall, error_in
from relevo.agents.errors import HOPELESS_STATUSES, kind_of_status
from relevo.agents.runtime import note_client_retries, set_answer
from relevo.agents.state import MODEL
from relevo.agents.wire import Reply
from relevo.schemas.outcome import ErrorKind

_INTERRUPTIONS: dict[str | None, str] = {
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
    """Follows the messages of one run."""

    def __init__(self, run: FrameworkRun, calls: RemoteCalls, tools: Tools) -> None:
        self._ctx, self._turn, self._results = run.ctx, run.turn, run.results
        self._calls = calls
        self._tools = tools
        self._pending: PendingReply | None = None
        self._reply: Reply | None = None
        self._unfinished: ToolError | None = None
        self._usage: dict[str, Any] = {}
        self._api_error: str | None = None
        self._retry_after: float | None = None
        self._text = ""
        """What the model has said in its last reply."""
        self._earlier_text = ""
        """What it said in the unfinished replies just before, which the last one continues."""

    async def hear(self, message: sdk.Message) -> None:
        match message:
            case SystemMessage(subtype="status", data={"status": "requesting"}):
                await self._begin_request()
            case SystemMessage(subtype="api_retry"):
                self._hear_retry(message.data)
            case SystemMessage(subtype="task_notification", data={"tool_use_id": id}):
                await self._tools.end_subagent(id, message.data)
            case AssistantMessage(parent_tool_use_id=None):
                await self._hear_reply(message)
            case StreamEvent(parent_tool_use_id=None):
                await self._hear_event(message.event)
            case sdk.UserMessage(content=list(blocks)):
                for block in blocks:
                    if isinstance(block, sdk.ToolResultBlock):
                        await self._hear_result(block)
            case ResultMessage():
                await self._end_run(message)

    async def _hear_result(self, block: sdk.ToolResultBlock) -> None:
        if block.is_error:  # A hook follows every tool that ran, so an error without one is a refusal.
            await self._tools.end_unrun(block.tool_use_id, as_text(block.content))
        elif block.tool_use_id in self._tools.uses:
            await self._calls.end(block.tool_use_id, block.content)
        self._results.give([(block.tool_use_id, readable(block.content))])

    async def _hear_event(self, event: dict[str, Any]) -> None:
        match event:
            case {"type": "message_start", "message": {"usage": usage}}:
                self._settle(is_finished=False)  # Claude Code may have asked again, and not said so.
                self._usage, self._pending = usage, PendingReply()
            case {"type": "content_block_start", "content_block": {"type": "tool_use", "id": id}} if self._pending:
                self._tools.asked_in[id] = self._pending
            case {"type": "message_delta", "delta": delta}:
                await self._end_request(delta.get("stop_reason"), event.get("usage") or {})

    async def _begin_request(self) -> None:
        await self._calls.end(MODEL)
        error = error_in(self._reply)
        self._earlier_text = self._earlier_text + self._text if error and error.kind != "denied" else ""
        self._settle(is_finished=False)
        self._pending, self._usage, self._reply, self._text, self._retry_after = PendingReply(), {}, None, "", None
        self._unfinished = None
        self._turn.begin()
        await self._calls.begin(MODEL, PendingCall(MODEL, read_reply=lambda reply: reply))

    def _hear_retry(self, retry: dict[str, Any]) -> None:
        """Claude Code shows a Retry-After only as its own wait. If that outlasts the attempt, Relevo waits instead."""
        note_client_retries(self._ctx, retry["attempt"] + 1)
        if kind_of_status(retry.get("error_status"), "") == "rate_limit":
            self._retry_after = wait = retry["retry_delay_ms"] / 1000
            if anyio.current_time() + wait > anyio.current_effective_deadline():
                raise ToolError("rate_limit", "the model's provider asks for a longer wait than the task has", wait)

    async def _hear_reply(self, reply: AssistantMessage) -> None:
        self._api_error = reply.error
        if reply.error:
            self._settle(is_finished=False)
            return  # Claude Code wrote it, and not the model.
        self._text += "".join(block.text for block in reply.content if isinstance(block, sdk.TextBlock))
        if reply.stop_reason:  # It was not streamed.
            await self._end_request(reply.stop_reason, reply.usage or {})

    async def _end_request(self, stop_reason: str | None, usage: dict[str, Any]) -> None:
        counts = {name: count for each in (self._usage, usage) for name, count in each.items() if count}
        self._reply = reply = reply_without_http(self._text, stop_reason, {"usage": counts})._replace(
            provider="anthropic"
        )
        note_client_retries(self._ctx, 0)
        self._unfinished = None if is_paused(reply) else error_in(reply)
        await self._calls.end(MODEL, reply, self._unfinished)
        self._settle(is_finished=reply.finished)

    def _settle(self, *, is_finished: bool) -> None:
        if self._pending and not self._pending.ended.is_set():
            self._pending.is_finished = is_finished
            self._pending.ended.set()

    async def _end_run(self, result: ResultMessage) -> None:
        if deferred := result.deferred_tool_use:
            problem = f"a hook deferred {deferred.name} {abridged(deferred.input)}, for approval"
            await self._tools.end_unrun(deferred.id, problem)
            raise ToolError("denied", problem)
        failure = self._failure(result)
        await self._calls.end(MODEL, error=failure)
        if failure:
            if error_in(self._reply) or failure.kind == "malformed":
                set_answer(self._ctx, self._earlier_text + self._text or None)
            raise failure
        text = self._earlier_text + (result.result or "") or None
        set_answer(self._ctx, text if result.structured_output is None else result.structured_output)

    def _failure(self, result: ResultMessage) -> ToolError | None:
        text = result.result or "; ".join(result.errors or ()) or result.subtype
        if result.terminal_reason in _INTERRUPTIONS:
            return ToolError("denied", _INTERRUPTIONS[result.terminal_reason])
        if self._unfinished:
            return self._unfinished
        if result.is_error:
            error = ToolError(self._kind(result, text), text, self._retry_after)
            error._is_hopeless = error.kind == "crash" and result.api_error_status in HOPELESS_STATUSES
            return error
        if self._pending is None:
            return ToolError("denied", text.partition("\n\nOriginal prompt:")[0])  # A hook has blocked the prompt.
        return None

    def _kind(self, result: ResultMessage, text: str) -> ErrorKind:
        labels = (result.subtype, result.terminal_reason, self._api_error)
        kind = kind_of_status(result.api_error_status, text) or next(filter(None, map(_KINDS.get, labels)), None)
        return kind or ("malformed" if "StreamTruncated" in text else "crash")
