"""Tool uses as calls.

By default the SDK turns a tool's exception into text for the model. That still happens, but the call is recorded as
failed, so an effect does not count as done. A tool's own `ToolError` is not turned into text, and ends the attempt,
unless the user has given a `failure_error_function`. An injected fault strikes outside the tool, so nothing handles it.
"""

import asyncio
import copy
import inspect
import json
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import agents.tool as sdk
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.exceptions import AgentsException, ModelBehaviorError
from agents.tool import FunctionTool, default_tool_error_function
from agents.tool_context import ToolContext

from relevo import ToolError
from relevo.adapters._openai_agents.views import Base
from relevo.adapters._shared.context_tools import ContextTool, as_text
from relevo.adapters._shared.framework_run import FrameworkRun, Repeat
from relevo.adapters._shared.json_schema import defaults_of, mistakes_in
from relevo.agents.runtime import came_from_a_model
from relevo.agents.session import message_of
from relevo.agents.user_code import origin

_BAD_ARGUMENTS = "Invalid JSON input for tool"
_WITHHELD = "(not kept, as the tool has output guardrails)"

_mcp_errors: ContextVar[list[bool]] = ContextVar("relevo_mcp_errors")


class Escape(AgentsException):
    """Carries an error out of a run. The SDK would replace any other class with a `UserError`."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(str(error))
        self.error = error


class _InnerAgentWaitsError(Exception):
    """An agent that is a tool has stopped for approval. The SDK will use the tool again."""

    def __init__(self, output: object) -> None:
        super().__init__("its agent waits for approval")
        self.output = output


@dataclass
class _ToolResult:
    """What the model is told of a tool use, and the error behind that, which the SDK may keep from it."""

    output: Any
    error: str | None = None


class ReportingServer(Base):  # type: ignore[misc]
    """A mixin for an `MCPServer`. The SDK passes a result on without saying that the server marked it as an error."""

    async def call_tool(self, *args: Any, **kwargs: Any) -> Any:
        result = await super().call_tool(*args, **kwargs)
        _mcp_errors.get([]).append(bool(result.model_dump(by_alias=True).get("isError")))
        return result


class OwnInvoker(sdk._FailureHandlingFunctionToolInvoker):
    """Runs one of this adapter's tools. The SDK checks arguments for approval only through an invoker of this class."""

    def __agents_bind_function_tool__(self, function_tool: FunctionTool) -> "OwnInvoker":
        return self


def as_function_tool(tool: ContextTool, run: FrameworkRun) -> FunctionTool:
    async def use(context: ToolContext[Any], text: str) -> str:
        try:
            given = _parse(tool.name, text)
        except ModelBehaviorError as error:
            return str(error)
        try:
            return (await run.turn.run(tool, given)).text
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            raise Escape(error) from error  # A stray one, which the SDK would replace with one of its own.
        except Exception as error:
            raise Escape(error) from error

    made = FunctionTool(tool.name, tool.description, tool.schema, use, strict_json_schema=False)
    made.on_invoke_tool = OwnInvoker(use, lambda *_: None, function_tool=made)
    return sdk.set_function_tool_failure_error_function(made, None)


def as_call(tool: FunctionTool) -> FunctionTool:
    """A copy of `tool` whose every use is a call. Its guardrails, approval and timeout stay around the call."""
    if isinstance(tool.on_invoke_tool, OwnInvoker):
        return tool
    calling = copy.copy(tool)
    calling.on_invoke_tool = _CallingInvoker(tool)
    return calling


class _CallingInvoker(OwnInvoker):
    """Validates a tool's arguments, and then runs it as a call."""

    def __init__(self, tool: FunctionTool) -> None:
        super().__init__(getattr(tool.on_invoke_tool, "_invoke_tool_impl", tool.on_invoke_tool), lambda *_: None)
        self._tool = tool
        self._raising = sdk.set_function_tool_failure_error_function(copy.copy(tool), None)
        self._function = getattr(tool, "__wrapped__", None)
        self._validate: Any = getattr(self.prepare_arguments("{}", tool.name), "owner", None)
        self._signature = inspect.signature(self._function) if self._function else inspect.Signature()
        parameters = list(self._signature.parameters.values())
        if len(parameters) > len(tool.params_json_schema.get("properties", ())):  # The first is the SDK's context.
            self._signature = self._signature.replace(parameters=parameters[1:])
        self.names = [tool.name, tool.qualified_name]
        if tool._mcp_tool_binding:
            self.names.append(tool._mcp_tool_binding[1])  # Its name without the server's prefix.

    async def __call__(self, context: ToolContext[Any], text: str) -> Any:
        run, tool = FrameworkRun.current(), self._tool
        if run is None:
            return await tool.on_invoke_tool(context, text)
        try:
            arguments = self._arguments(run, context, text)
            asked = _parse(tool.name, text)
        except Exception as error:
            return await self._as_text(context, error)
        try:
            result = await run.use(
                self.names,
                arguments,
                partial(self._run, run, context, text),
                id=context.tool_call_id,
                may_be_masked=bool(tool.tool_output_guardrails),
                shown=lambda result: unwrapped(result.output),
                failure=lambda result: result.error,
                stored_as=(lambda _: _WITHHELD) if tool.tool_output_guardrails else None,
                from_value=_ToolResult,
                not_run=(_InnerAgentWaitsError,),
                function=self._function,
                repeatable=asked if self.is_read_only(run) else None,
                is_blocking=getattr(tool.on_invoke_tool, sdk._SYNC_FUNCTION_TOOL_MARKER, False),
            )
        except _InnerAgentWaitsError as waiting:
            return waiting.output
        except Exception as error:
            raise Escape(error) from error
        return str(result) if isinstance(result, Repeat) else result.output

    def is_read_only(self, run: FrameworkRun) -> bool:
        """One that needs approval is not: a refresh must not stop the run."""
        tool = self._tool
        if tool.needs_approval or tool.qualified_name != tool.name:
            return False
        hint = tool._mcp_annotations and tool._mcp_annotations.model_dump(by_alias=True).get("readOnlyHint")
        return run.specs.is_read_only(self.names, self._function, hint=hint)

    def _arguments(self, run: FrameworkRun, context: ToolContext[Any], text: str) -> dict[str, Any]:
        name, schema = self._tool.name, self._tool.params_json_schema
        if self._validate:
            # The SDK takes them from the context, so validators run once, and the tool gets what the call records.
            prepared = context._function_tool_arguments or self._validate(text, name)
            context._function_tool_arguments = prepared
            return self._signature.bind_partial(*prepared.args).arguments | prepared.kwargs
        given = _parse(name, text)
        if run.specs.find(self.names) and (mistakes := mistakes_in(given, schema)):
            raise ModelBehaviorError(f"{_BAD_ARGUMENTS} {name}: {mistakes}")
        return defaults_of(schema) | given

    async def _run(self, run: FrameworkRun, context: ToolContext[Any], text: str) -> _ToolResult:
        mcp_errors: list[bool] = []
        _mcp_errors.set(mcp_errors)
        try:
            output = await self._raising.on_invoke_tool(context, text)
        except Exception as raised:
            error = raised.error if isinstance(raised, Escape) else raised
            if not isinstance(error, Exception) or self._ends_the_attempt(run, context, error):
                raise error from error.__cause__
            return _ToolResult(await self._as_text(context, error), message_of(error, origin(error)))
        if self._tool._is_agent_tool and context.tool_call:
            inner = peek_agent_tool_run_result(context.tool_call, scope_id=get_agent_tool_state_scope(context))
            if getattr(inner, "interruptions", None):
                raise _InnerAgentWaitsError(output)
        is_error = self._tool._mcp_tool_binding is not None and any(mcp_errors)
        return _ToolResult(output, as_text(unwrapped(output)) if is_error else None)

    def _ends_the_attempt(self, run: FrameworkRun, context: ToolContext[Any], error: Exception) -> bool:
        if not self._validate and not self._tool._is_agent_tool and not self._tool._mcp_tool_binding:
            return True  # A `FunctionTool` that was built by hand has no handler.
        handler = sdk.resolve_function_tool_failure_error_function(self._tool, context)
        if handler is not default_tool_error_function:
            return handler is None
        is_from_a_subagent = self._tool._is_agent_tool or came_from_a_model(run.ctx, error)
        return isinstance(error, ToolError) and not is_from_a_subagent

    async def _as_text(self, context: ToolContext[Any], error: Exception) -> str:
        handle = sdk.maybe_invoke_function_tool_failure_error_function
        text = await handle(function_tool=self._tool, context=context, error=error)
        if text is None:
            raise error
        return text


def is_read_only(run: FrameworkRun, tool: Any) -> bool:
    invoker = getattr(tool, "on_invoke_tool", None)
    return isinstance(invoker, _CallingInvoker) and invoker.is_read_only(run)


def names_of(tool: Any) -> list[str]:
    invoker = getattr(tool, "on_invoke_tool", None)
    return invoker.names if isinstance(invoker, _CallingInvoker) else [tool.name]


def _parse(tool: str, text: str) -> dict[str, Any]:
    try:
        given = json.loads(text or "{}")
    except ValueError as error:
        raise ModelBehaviorError(f"{_BAD_ARGUMENTS} {tool}: {error}") from None
    if not isinstance(given, dict):
        raise ModelBehaviorError(f"{_BAD_ARGUMENTS} {tool}: expected a JSON object")
    return given


def unwrapped(output: Any) -> Any:
    """An MCP tool's text comes wrapped, and so is any text of it in a request."""
    match output:
        case {"type": "text" | "input_text", "text": text} | [{"type": "text" | "input_text", "text": text}]:
            return text
    return output
