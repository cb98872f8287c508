"""The capability that makes calls of a run's requests and tools.

A tool's call is made by a wrapper around the agent's toolsets. That is inside every tool hook, so the call has the
arguments that really run, and fails even if a hook then turns the error into a result.
"""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic_ai import AgentRunResult, ModelRequestNode, RunContext, ToolDefinition, exceptions
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturn
from pydantic_ai.models import Model
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from relevo.adapters._pydantic_ai import arguments
from relevo.adapters._pydantic_ai.origins import ToolOrigin, origin_of, output_functions
from relevo.adapters._pydantic_ai.replies import ModelRequests, WatchedModel
from relevo.adapters._shared.framework_run import FrameworkRun, Repeat

_NOT_RUN = (exceptions.ApprovalRequired, exceptions.CallDeferred, exceptions.SkipToolExecution)


class InnerAgentHooks(AbstractCapability[Any]):
    """Serves one run of one agent."""

    def __init__(self, calls: FrameworkRun, output_type: object) -> None:
        self.calls = calls
        self.replies = ModelRequests(calls)
        self.origins: dict[str, ToolOrigin] = {}
        """Of the tools on offer, by the name that the model sees."""
        self._output_functions = {function.__name__: function for function in output_functions(output_type)}
        self._tool_calls: dict[str | None, ToolCallPart] = {}
        calls.specs.note_tools(self._output_functions)

    def get_ordering(self) -> CapabilityOrdering:
        """Inside any capability that retries, so that each try is a call."""
        return CapabilityOrdering(position="innermost")

    def get_wrapper_model(self, model: Model) -> Model | None:
        return None if isinstance(model, WatchedModel) else WatchedModel(model, self.replies)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        return None if isinstance(toolset, _WatchedToolset) else _WatchedToolset(toolset, self)

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, ModelRequestNode):
            self.replies.forget()
            self._tool_calls.clear()
        return node

    async def wrap_model_request(self, ctx: RunContext[Any], *, request_context: Any, handler: Any) -> ModelResponse:
        parameters = request_context.model_request_parameters
        names = [tool.name for tool in (*parameters.function_tools, *parameters.output_tools)]
        self.note_tools([*names, *(name for origin in self.origins.values() for name in origin.names)])
        if request_context.streaming:  # Only here is a whole stream one awaitable.
            send = partial(handler, request_context)
            return await self.replies.request(send, request_context.messages, is_streamed=True)
        response: ModelResponse = await handler(request_context)
        return response

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        self.replies.refuse_if_cut_off(call.tool_call_id)
        self._tool_calls[call.tool_call_id] = call
        if tool_def.name in self.origins or tool_def.name not in self.calls.specs:
            return await handler(args)
        # Another capability serves this tool from a wrapper of its own, further out.
        return _for_the_model(await self._use([tool_def.name], tool_def, args, partial(handler, args), call))

    async def wrap_output_process(self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: Any) -> Any:
        function = self._output_functions.get(output_context.function_name)
        definition = output_context.tool_def
        names = [name for name in (definition and definition.name, output_context.function_name) if name]
        if ctx.partial_output or not output_context.has_function:
            return await handler(output)
        if self.replies.error:
            raise self.replies.error
        if not any(name in self.calls.specs for name in names):
            return await handler(output)
        given = arguments.of_output_function(function, output) if function else {"output": output}
        definition = definition or ToolDefinition(name=names[0])
        run = partial(handler, output)
        result = await self._use(names, definition, given, run, None, function=function, stored_as=lambda value: value)
        return result.result if isinstance(result, Repeat) else result

    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        if self.replies.error:
            raise self.replies.error
        return result

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> AgentRunResult[Any]:
        if self.replies.error and isinstance(error, exceptions.UnexpectedModelBehavior):
            raise self.replies.error from error
        raise error

    def note_tools(self, names: Iterable[str]) -> None:
        self.calls.specs.note_tools(names)

    async def use_tool(
        self, name: str, args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any], run: Callable[[], Any]
    ) -> Any:
        origin = self.origins.get(name) or ToolOrigin([name], tool.toolset, None)
        has_role = any(each in self.calls.specs for each in origin.names)
        if has_role and arguments.is_mcp(origin.toolset):
            args = arguments.validate_for_mcp(args, tool.tool_def)
        terms: dict[str, Any] = {}
        if origin.tool:
            args = arguments.with_floats(args, tool.tool_def)
            terms = {"function": origin.tool.function, "is_blocking": not origin.tool.function_schema.is_async}
        call = self._tool_calls.get(ctx.tool_call_id)
        return _for_the_model(await self._use(origin.names, tool.tool_def, args, run, call, **terms))

    async def _use(
        self,
        names: list[str],
        definition: ToolDefinition,
        args: dict[str, Any],
        run: Callable[[], Awaitable[Any]],
        call: ToolCallPart | None,
        **terms: Any,
    ) -> Any:
        if any(name in self.calls.specs for name in names):
            sent = arguments.as_sent(call, definition)
            properties = definition.parameters_json_schema.get("properties", {})
            terms["json_arguments"] = sent | arguments.as_json(args, properties)
        return await self.calls.use(names[0], args, run, shown=_shown, not_run=_NOT_RUN, aliases=names[1:], **terms)


@dataclass
class _WatchedToolset(WrapperToolset[Any]):
    """Hands each use of a tool to the watcher."""

    watcher: InnerAgentHooks

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await self.wrapped.get_tools(ctx)
        self.watcher.origins = {name: origin_of(name, tool, self.wrapped) for name, tool in tools.items()}
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        run = partial(self.wrapped.call_tool, name, tool_args, ctx, tool)
        return await self.watcher.use_tool(name, tool_args, ctx, tool, run)


def _shown(result: object) -> object:
    return result.return_value if isinstance(result, ToolReturn) else result


def _for_the_model(result: object) -> object:
    return str(result) if isinstance(result, Repeat) else result
