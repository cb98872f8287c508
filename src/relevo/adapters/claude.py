"""An agent of the Claude Agent SDK as the body of a task.

- Decisions become the options `resume`, `fork_session` and `resume_session_at`. If the transcript has been deleted, the
  attempt starts from the summary.
- Name an MCP tool with or without its `mcp__server__` prefix. A `relevo.tool` that it runs is a call inside its call.
- A tool's error goes to the model, which carries on. Arguments that an MCP server rejects, and an edit that fails with
  its file untouched, leave no effect unknown.
- A hook that defers a tool, blocks the prompt or stops the run makes the attempt `denied`. So does a fault that cannot
  be injected. A request that a fault strikes is still sent.
- A call has the arguments that your `hooks` or `can_use_tool` gave it. A hook in a settings file is seen only after the
  tool has run, so rewriting an effect there stops the task. `disableAllHooks` leaves Relevo's hooks on.
- The adapter sets `verbatim_prompts`, so an `@path` or a `/command` in a prompt or a claim stays text.
"""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import anyio

from relevo import Context, InputError, ToolError
from relevo.adapters._claude.calls import RemoteCalls
from relevo.adapters._shared.context_tools import ContextFunction, ContextTool, ToolReply
from relevo.adapters._shared.framework_run import CLEAN_UP_S, FrameworkRun
from relevo.adapters._shared.replies import MAX_PAUSES
from relevo.adapters._shared.setup import AdapterSetup, missing_extra
from relevo.adapters._shared.tool_specs import Effects, Sources
from relevo.agents.recording import GO_ON
from relevo.agents.runtime import warn, with_prompt

try:
    import claude_agent_sdk as sdk

    from relevo.adapters._claude.events import Listener
    from relevo.adapters._claude.hooks import Hooks, refuse_bare_mode
    from relevo.adapters._claude.position import Position
    from relevo.adapters._claude.tools import Tools
except ImportError as error:
    raise missing_extra("claude", error) from None

__all__ = ["adapt"]

_SERVER = "relevo"
_GONE = ("No conversation found", "No message found")
_SESSION_OPTIONS = ("resume", "continue_conversation", "session_id", "fork_session", "resume_session_at")


def adapt(
    agent: sdk.ClaudeAgentOptions,
    prompt: str,
    *,
    sources: Sources | None = None,
    effects: Effects = (),
    read_only: Iterable[str] = (),
    context_tools: Iterable[ContextFunction] = (),
    relevo_tools: bool = True,
) -> Callable[[Context], Awaitable[sdk.ResultMessage]]:
    """A task's body that runs Claude Code on `prompt`, with the options in `agent`, and returns its result.

    `sources` maps a tool to what it reads, as in `{"fetch": "url:{url}"}`; the built-in file tools need no entry.
    `effects` names the tools that must not run twice. `read_only` has no effect here, as Claude Code takes no turn that
    its model did not write. `context_tools` are more tools, which take the `Context` first. `relevo_tools=False` leaves
    out the `relevo_*` tools.
    """
    _check(agent)
    setup = AdapterSetup(agent, prompt, sources, effects, read_only, context_tools, relevo_tools)

    async def body(ctx: Context) -> sdk.ResultMessage:
        run, result = FrameworkRun(ctx, setup, "claude"), None
        run.may_mask_results = "PostToolUse" in (agent.hooks or {})
        if read_only:
            warn(ctx, "cannot refresh what read_only names; call a relevo.tool(read_only=True) in the tool's handler")
        with anyio.CancelScope() as scope:
            calls = RemoteCalls(ctx, scope)
            result = await calls.guard(_ClaudeProcess(run, calls, agent).hold)
            scope.cancel()
        if result is None or calls.fatal:
            raise calls.fatal or ToolError("crash", "Claude Code ended without a result")
        run.end()
        return result

    return with_prompt(body, prompt)


def _check(agent: object) -> None:
    if not isinstance(agent, sdk.ClaudeAgentOptions):
        raise InputError(f"expected ClaudeAgentOptions, but found a {type(agent).__name__}; pass the options first")
    if taken := next((name for name in _SESSION_OPTIONS if getattr(agent, name)), None):
        raise InputError(f"the option {taken} is the lifecycle engine's to set; leave it out")
    if not isinstance(agent.mcp_servers, dict) or _SERVER in agent.mcp_servers:
        raise InputError(f"mcp_servers has no room for Relevo's tools; give a dict, with no server named {_SERVER!r}")
    refuse_bare_mode(agent)


class _ClaudeProcess:
    """One run's Claude Code process."""

    def __init__(self, run: FrameworkRun, calls: RemoteCalls, agent: sdk.ClaudeAgentOptions) -> None:
        self._run = run
        self._calls = calls
        self._agent = agent
        self._own_tools = {f"mcp__{_SERVER}__{name}": tool for name, tool in run.setup.tools.items()}
        self._tools = Tools(run, calls, self._own_tools)
        self._hooks = Hooks(calls, self._tools)
        self._position = Position(run.ctx, run.conversation.name)
        self._listener = Listener(run, calls, self._tools)

    async def hold(self) -> sdk.ResultMessage | None:
        client = await self._connect()
        try:
            self._position.opening = text = self._run.opening(self._position.told.messages)
            for _ in range(MAX_PAUSES):
                result = await self._listen(client, text)
                if not (result and result.stop_reason == "pause_turn"):  # Claude Code takes a pause for the end.
                    break
                text = GO_ON
        finally:
            with anyio.move_on_after(CLEAN_UP_S, shield=True), suppress(Exception):
                await client.interrupt()  # Or it would work on for seconds after a cancellation, unwatched.
            with anyio.CancelScope(shield=True):
                await client.disconnect()
        if result and self._agent.output_format and result.structured_output is None:
            raise ToolError("malformed", "the model ended without output that fits the schema")
        return result

    async def _connect(self) -> sdk.ClaudeSDKClient:
        options, earlier = self._options(), self._position.options_to_resume()
        if earlier:
            client = sdk.ClaudeSDKClient(replace(options, **earlier))
            try:
                await client.connect()
                return client
            except sdk.ResultError as error:
                if not any(words in str(error) for words in _GONE):  # If it is gone, the summary stands in.
                    raise
        self._position.told.update([])
        client = sdk.ClaudeSDKClient(options)
        await client.connect()
        return client

    async def _listen(self, client: sdk.ClaudeSDKClient, text: str) -> sdk.ResultMessage | None:
        result = None
        await client.query(text)
        async for message in client.receive_response():
            if isinstance(message, sdk.SystemMessage) and message.subtype == "init":
                self._hooks.check_they_run()
                self._tools.check_names(message.data.get("tools", []))
            elif isinstance(message, sdk.ResultMessage):
                result = message
            self._position.hear(message)
            await self._listener.hear(message)
        return result

    def _options(self) -> sdk.ClaudeAgentOptions:
        agent = self._agent
        assert isinstance(agent.mcp_servers, dict)
        server = sdk.create_sdk_mcp_server(_SERVER, tools=[self._as_tool(tool) for tool in self._own_tools.values()])
        servers = {name: self._tools.servers.watched(name, config) for name, config in agent.mcp_servers.items()}
        return replace(
            self._hooks.added_to(agent),
            mcp_servers=servers | ({_SERVER: server} if self._own_tools else {}),
            allowed_tools=[*agent.allowed_tools, *self._own_tools],
            include_partial_messages=True,  # They mark where each model request begins and ends.
            verbatim_prompts=True,  # Or an @path in a claim's text would have that file read.
            wait_for_background_agents=True,
        )

    def _as_tool(self, tool: ContextTool) -> sdk.SdkMcpTool[Any]:
        async def run(arguments: dict[str, Any]) -> dict[str, Any]:
            reply = await self._calls.guard(partial(self._run.turn.run, tool, arguments))
            reply = reply or ToolReply("It failed.", True)
            return {"content": [{"type": "text", "text": reply.text}], "is_error": reply.is_error}

        return sdk.SdkMcpTool(tool.name, tool.description, tool.schema, run)
