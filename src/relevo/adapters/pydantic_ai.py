"""A pydantic-ai agent as the body of a task."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from relevo import Context, InputError, ToolError
from relevo.adapters._shared.calls import Calls, Repeat
from relevo.adapters._shared.context_tools import ContextFunction, ContextTool, offered
from relevo.adapters._shared.extras import missing_extra
from relevo.adapters._shared.history import Transcript
from relevo.adapters._shared.prompt import check_prompt, opening
from relevo.adapters._shared.roles import Effects, Roles, Sources, check_options

try:
    from pydantic_ai import AgentRunResult, DeferredToolRequests, FunctionToolset, RunContext, Tool, exceptions
    from pydantic_ai.agent import AbstractAgent
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter, ModelResponse, ToolReturn, repair_messages
except ImportError as error:
    raise missing_extra("pydantic-ai", error) from None

__all__ = ["adapt"]

T = TypeVar("T")

_NOT_RUN = (exceptions.ApprovalRequired, exceptions.SkipToolExecution)


def adapt(
    agent: AbstractAgent[Any, T],
    prompt: str,
    *,
    sources: Sources | None = None,
    effects: Effects = (),
    context_tools: Iterable[ContextFunction] = (),
    **options: Any,
) -> Callable[[Context], Awaitable[AgentRunResult[T]]]:
    """A task's body that runs `agent` on `prompt`, and returns the run's result.

    `sources` maps a tool to what it reads, as in `{"read_file": "file:{path}"}`. `effects` names the tools that must
    not run twice. `context_tools` are further tools, which take the `Context` first. `options` go to `agent.run`.
    """
    if not isinstance(agent, AbstractAgent):
        raise InputError(f"expected a pydantic_ai.Agent, but found a {type(agent).__name__}; pass the agent first")
    if taken := options.keys() & {"message_history", "conversation"}:
        raise InputError(f"{min(taken)} is the session's to supply; leave it out")
    check_prompt(prompt)
    check_options(options, agent.run, AbstractAgent.run)
    roles, tools = Roles(sources, effects), offered(context_tools)
    capabilities = options.pop("capabilities", None) or ()

    async def body(ctx: Context) -> AgentRunResult[T]:
        calls, transcript = Calls(ctx, roles), Transcript(ctx, "pydantic-ai")
        recorder = _Recorder(calls, transcript, tools)
        history = repair_messages(ModelMessagesTypeAdapter.validate_python(transcript.messages))
        run = partial(agent.run, message_history=history, capabilities=[*capabilities, recorder], **options)
        try:
            result: AgentRunResult[T] = await calls.run(partial(run, opening(ctx, prompt)))
        finally:
            recorder.save()  # By now the framework has added the results of a turn that was cut short.
        if isinstance(result.output, DeferredToolRequests):
            raise ToolError("denied", "the agent stopped for a tool call that someone else must approve or run")
        return result

    return body


class _Recorder(AbstractCapability[Any]):
    """Makes calls of one attempt's requests and tools, and keeps its messages."""

    def __init__(self, calls: Calls, transcript: Transcript, tools: dict[str, ContextTool]) -> None:
        self._calls = calls
        self._transcript = transcript
        self._tools = tools
        self._messages: Sequence[ModelMessage] = ()

    def get_ordering(self) -> CapabilityOrdering:
        """Inside any capability that retries a tool, so that each try is a call."""
        return CapabilityOrdering(position="innermost")

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset([self._as_tool(tool) for tool in self._tools.values()])

    async def wrap_model_request(self, ctx: RunContext[Any], *, request_context: Any, handler: Any) -> ModelResponse:
        offered_now = request_context.model_request_parameters.function_tools
        self._calls.roles.check_spelling([tool.name for tool in offered_now])
        self._messages = ctx.messages
        self.save()
        response: ModelResponse = await self._calls.request(partial(handler, request_context))
        return response

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        self.save()
        if tool_def.name in self._tools:
            return await handler(args)
        properties = tool_def.parameters_json_schema.get("properties", {})
        defaults = {name: p["default"] for name, p in properties.items() if isinstance(p, dict) and "default" in p}
        arguments = defaults | call.args_as_dict()
        result = await self._calls.use(tool_def.name, arguments, partial(handler, args), shown=_shown, not_run=_NOT_RUN)
        return str(result) if isinstance(result, Repeat) else result

    def save(self) -> None:
        if self._messages:
            self._transcript.update(ModelMessagesTypeAdapter.dump_python(list(self._messages), mode="json"))

    def _as_tool(self, tool: ContextTool) -> Tool[Any]:
        async def run(**arguments: Any) -> str:
            reply = await self._calls.turn.run(tool, arguments)
            if reply.is_error:
                raise exceptions.ToolFailed(reply.text)
            return reply.text

        return Tool.from_schema(run, tool.name, tool.description, tool.schema)


def _shown(result: object) -> object:
    return result.return_value if isinstance(result, ToolReturn) else result
