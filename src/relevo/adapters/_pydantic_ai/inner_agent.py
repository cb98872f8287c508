"""The capability that makes calls of a run's requests and tools.

A tool's call is made by a wrapper around the agent's toolsets. That is inside every tool hook, so the call has the
arguments that really run, and fails even if a hook then turns the error into a result.
"""

import sys
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic_ai import AgentRunResult, ModelRequestNode, RunContext, ToolDefinition, exceptions
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import ModelResponse, ToolReturn
from pydantic_ai.models import Model
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from relevo.adapters._pydantic_ai import arguments
from relevo.adapters._pydantic_ai.origins import ToolOrigin, origin_of, output_functions
from relevo.adapters._pydantic_ai.replies import ModelRequests, WatchedModel
from relevo.adapters._shared.framework_run import FrameworkRun, Repeat

_NOT_RUN = (exceptions.ApprovalRequired, exceptions.CallDeferred, exceptions.SkipToolExecution)
_BUNDLED = ("ToolSearch", "PendingMessageDrainCapability")
_RESULT_HOOKS = (
    *("get_wrapper_toolset", "wrap_tool_execute", "after_tool_execute", "after_node_run"),
    *("process_history", "before_model_request", "prepare_model_request", "wrap_model_request"),
)


class InnerAgentHooks(AbstractCapability[Any]):
    """Serves one run of one agent."""

    def __init__(self, run: FrameworkRun, agent: AbstractAgent[Any, Any] | None, output_type: object = None) -> None:
        output_type = output_type or (agent and agent.output_type)
        self.run = run
        self.requests = ModelRequests(run, agent.name if agent else None)
        self.origins: dict[str, ToolOrigin] = {}
        """Of the tools on offer, by the name that the model sees."""
        self._may_mask_results = False
        self._output_functions = {function.__name__: function for function in output_functions(output_type)}
        run.specs.note_tools(self._output_functions)

    def get_ordering(self) -> CapabilityOrdering:
        """Inside any capability that retries, so that each try is a call."""
        return CapabilityOrdering(position="innermost")

    def get_wrapper_model(self, model: Model) -> Model | None:
        return None if isinstance(model, WatchedModel) else WatchedModel(model, self.requests)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        inner: object = toolset
        while inner and not isinstance(inner, _WatchedToolset):  # The capability may have been given twice.
            inner = getattr(inner, "wrapped", None)
        return None if inner else _WatchedToolset(toolset, self)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        self._may_mask_results = any(map(_sees_results, ctx.capabilities.values()))

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, ModelRequestNode):
            self.requests.forget()
        return node

    async def wrap_model_request(self, ctx: RunContext[Any], *, request_context: Any, handler: Any) -> ModelResponse:
        self.requests.prompt = ctx.prompt
        parameters = request_context.model_request_parameters
        names = [tool.name for tool in (*parameters.function_tools, *parameters.output_tools)]
        self.note_tools([*names, *(name for origin in self.origins.values() for name in origin.names)])
        if request_context.streaming:  # Only here is a whole stream one awaitable.
            send = partial(handler, request_context)
            return await self.requests.request(send, request_context.messages)
        response: ModelResponse = await handler(request_context)
        return response

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        if tool_def.name in self.origins or tool_def.name not in self.run.specs:
            return await handler(args)
        # Another capability serves this tool from a wrapper of its own, further out.
        return _for_the_model(
            await self._use([tool_def.name], tool_def.parameters_json_schema, args, partial(handler, args))
        )

    async def wrap_output_process(self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: Any) -> Any:
        function = self._output_functions.get(output_context.function_name)
        definition = output_context.tool_def
        names = [name for name in (definition and definition.name, output_context.function_name) if name]
        if ctx.partial_output or not output_context.has_function:
            return await handler(output)
        if self.requests.error:
            raise self.requests.error
        if not any(name in self.run.specs for name in names):
            return await handler(output)
        given = arguments.of_output_function(function, output) if function else {"output": output}
        schema, run = definition.parameters_json_schema if definition else {}, partial(handler, output)
        result = await self._use(names, schema, given, run, function=function, stored_as=lambda value: value)
        return result.result if isinstance(result, Repeat) else result

    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        if self.requests.error:
            raise self.requests.error
        return result

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> AgentRunResult[Any]:
        if self.requests.error and isinstance(error, exceptions.UnexpectedModelBehavior):
            raise self.requests.error from error
        raise error

    def note_tools(self, names: Iterable[str]) -> None:
        self.run.specs.note_tools(names)

    def is_read_only(self, tool: ToolDefinition) -> bool:
        """One that needs approval is not: a refresh must not stop the run."""
        origin = self.origins.get(tool.name)
        if origin is None or tool.kind != "function":
            return False
        hint = tool.annotations and tool.annotations.read_only
        return self.run.specs.is_read_only(origin.names, origin.tool and origin.tool.function, hint=hint)

    async def use_tool(
        self, name: str, args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any], run: Callable[[], Any]
    ) -> Any:
        origin = self.origins.get(name) or ToolOrigin([name], tool.toolset, None)
        schema, mcp = tool.tool_def.parameters_json_schema, sys.modules.get("pydantic_ai.mcp")
        if mcp and isinstance(origin.toolset, mcp.MCPToolset) and self.run.specs.find(origin.names):
            args = arguments.validate_for_mcp(args, schema)
        options: dict[str, Any] = {"id": ctx.tool_call_id, "may_be_masked": self._may_mask_results}
        if origin.tool:
            args = arguments.with_floats(args, schema)
            options |= {"function": origin.tool.function, "is_blocking": not origin.tool.function_schema.is_async}
        if self.is_read_only(tool.tool_def):
            options["repeatable"] = _as_asked(ctx)
        return _for_the_model(await self._use(origin.names, schema, args, run, **options))

    async def _use(
        self, names: list[str], schema: Any, args: dict[str, Any], run: Callable[[], Awaitable[Any]], **options: Any
    ) -> Any:
        fields = partial(arguments.as_fields, args, schema)
        return await self.run.use(names, args, run, shown=_shown, not_run=_NOT_RUN, fields=fields, **options)


@dataclass
class _WatchedToolset(WrapperToolset[Any]):
    """Hands each use of a tool to the hooks."""

    hooks: InnerAgentHooks

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await self.wrapped.get_tools(ctx)
        self.hooks.origins = {name: origin_of(name, tool, self.wrapped) for name, tool in tools.items()}
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        run = partial(self.wrapped.call_tool, name, tool_args, ctx, tool)
        return await self.hooks.use_tool(name, tool_args, ctx, tool, run)


def _sees_results(capability: AbstractCapability[Any]) -> bool:
    """Whether it stands between a tool and the model. Every agent has the bundled ones, which change no result."""
    if isinstance(capability, InnerAgentHooks) or type(capability).__name__ in _BUNDLED:
        return False
    return any(getattr(type(capability), hook) is not getattr(AbstractCapability, hook) for hook in _RESULT_HOOKS)


def _as_asked(ctx: RunContext[Any]) -> dict[str, Any] | None:
    reply = next((message for message in reversed(ctx.messages) if isinstance(message, ModelResponse)), None)
    call = next((each for each in reply.tool_calls if each.tool_call_id == ctx.tool_call_id), None) if reply else None
    return call.args_as_dict() if call else None


def _shown(result: object) -> object:
    return result.return_value if isinstance(result, ToolReturn) else result


def _for_the_model(result: object) -> object:
    return str(result) if isinstance(result, Repeat) else result
