"""What only the agent given to `adapt` has: the context tools, the session's history, and the attempt's ending."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic_ai import AgentRunResult, DeferredToolRequests, RunContext, ToolDefinition, exceptions
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter, ModelResponse, repair_messages
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import PydanticSerializationError, SchemaValidator, core_schema
from pydantic_graph import End

from relevo import ToolError
from relevo.adapters._pydantic_ai.inner_agent import InnerAgentHooks
from relevo.adapters._shared.context_tools import ContextTool, TurnClaims
from relevo.adapters._shared.framework_run import FrameworkRun
from relevo.adapters._shared.history import MessageLog

_ANY_OBJECT = SchemaValidator(core_schema.dict_schema(core_schema.str_schema()))


class MainAgentHooks(InnerAgentHooks):
    """Serves one attempt. `inner_tools` names the tools of the agents that a function runs."""

    def __init__(
        self,
        calls: FrameworkRun,
        output_type: object,
        tools: dict[str, ContextTool],
        inner_tools: Callable[[Iterable[Callable[..., Any]]], set[str]],
    ) -> None:
        super().__init__(calls, output_type)
        self.has_begun = False
        self._tools = tools
        self._inner_tools = inner_tools
        self._transcript = MessageLog(calls.ctx, "pydantic-ai")
        self._messages: Sequence[ModelMessage] = ()
        self._checked_names: list[str] | None = None
        self._has_reached_end = False

    def history(self) -> list[ModelMessage]:
        return repair_messages(ModelMessagesTypeAdapter.validate_python(self._transcript.messages))

    def save_all(self) -> None:
        if self._messages:
            self._transcript.update(_as_json(list(self._messages)))

    def check_ending(self, result: AgentRunResult[Any]) -> None:
        """Raises unless it was the model that finished the work."""
        if isinstance(result.output, DeferredToolRequests):
            raise ToolError("denied", "the agent stopped for a tool call that someone else must approve or run")
        if self.replies.error:
            raise self.replies.error
        # A reply from a cache names its model. One that a hook has made up does not.
        if not self._has_reached_end or not (self.replies.last or result.response.model_name):
            raise ToolError("incomplete", "a capability or hook ended the run before the model had finished")
        if result.response.state == "suspended":
            raise ToolError("incomplete", "the run ended while the model's reply was still pending")

    def get_toolset(self) -> AbstractToolset[Any]:
        return _ContextToolset(self._tools, self.calls.turn)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        self.has_begun = True

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        self._has_reached_end = isinstance(result, End)
        return result

    async def wrap_model_request(self, ctx: RunContext[Any], *, request_context: Any, handler: Any) -> ModelResponse:
        self._messages = ctx.messages
        self._transcript.follow(self._messages, _as_json)
        return await super().wrap_model_request(ctx, request_context=request_context, handler=handler)

    def note_tools(self, names: Iterable[str]) -> None:
        names = list(names)
        if names != self._checked_names:
            self._checked_names = names
            functions = [origin.tool.function for origin in self.origins.values() if origin.tool]
            self.calls.specs.note_tools(self._inner_tools([*functions, *self._output_functions.values()]))
            self.calls.specs.check_spelling(names)

    async def use_tool(
        self, name: str, args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any], run: Callable[[], Any]
    ) -> Any:
        self._transcript.follow(self._messages, _as_json)
        if name in self._tools:
            return await run()
        return await super().use_tool(name, args, ctx, tool, run)


class _ContextToolset(AbstractToolset[Any]):
    """The context tools. A `FunctionToolset` would prepare each of them again at every step."""

    def __init__(self, tools: dict[str, ContextTool], turn: TurnClaims) -> None:
        self._tools = tools
        self._turn = turn

    @property
    def id(self) -> None:
        return None

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {name: self._offer(tool, ctx.max_retries) for name, tool in self._tools.items()}

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: object) -> str:
        reply = await self._turn.run(self._tools[name], tool_args)
        if reply.is_error:
            raise exceptions.ToolFailed(reply.text)
        return reply.text

    def _offer(self, tool: ContextTool, max_retries: int) -> ToolsetTool[Any]:
        definition = ToolDefinition(name=tool.name, description=tool.description, parameters_json_schema=tool.schema)
        return ToolsetTool(toolset=self, tool_def=definition, max_retries=max_retries, args_validator=_ANY_OBJECT)


def _as_json(messages: list[ModelMessage]) -> list[Any]:
    """Metadata is never sent to a model, so it may be anything. What cannot be written down is left out."""
    dump: Callable[..., list[Any]] = partial(ModelMessagesTypeAdapter.dump_python, mode="json", fallback=repr)
    try:
        return dump(messages, warnings="error")
    except (ValueError, PydanticSerializationError):
        return dump([_without_metadata(message) for message in messages])


def _without_metadata(message: Any) -> Any:
    parts = [copy(part) for part in message.parts]
    for part in parts:
        if hasattr(part, "metadata"):
            part.metadata = None
    return replace(message, parts=parts, metadata=None)
