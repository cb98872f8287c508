"""Making each run of a LangChain tool a call, known by the arguments that its function really gets."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException
from langchain_core.utils.pydantic import get_fields
from langgraph.types import Command
from pydantic_core import to_jsonable_python

from relevo.adapters._shared.context_tools import ContextTool, as_text
from relevo.adapters._shared.framework_run import FrameworkRun, Repeat
from relevo.adapters._shared.json_schema import mistakes_in
from relevo.agents.runtime import spec_of


def is_read_only(run: FrameworkRun, tool: object) -> bool:
    """One that returns directly is not: a refresh must not end the run."""
    if not isinstance(tool, BaseTool) or tool.return_direct:
        return False
    match tool.metadata:
        case {"mcp": {"tool": {"annotations": {"read_only_hint": hint}}}} | {"readOnlyHint": hint}:
            pass  # These are the forms of langchain.mcp and of langchain-mcp-adapters.
        case _:
            hint = False
    return run.specs.is_read_only([tool.name], function_of(tool), hint=hint)


def watched(run: FrameworkRun, tool: BaseTool, messages: Sequence[object]) -> BaseTool:
    """A copy of `tool` whose every run is a call, even under middleware further in that retries or rewrites it."""

    async def ainvoke(call: ToolCall, config: Any = None) -> Any:
        invoke = partial(tool.ainvoke, call, config)
        schema = tool.args_schema if isinstance(tool.args_schema, dict) and tool.name in run.specs else None
        if schema and (mistakes := mistakes_in(tool._filter_injected_args(call["args"]), schema)):
            return ToolMessage(f"Error: {mistakes}", name=tool.name, tool_call_id=call["id"], status="error")
        try:
            arguments = _validated(tool, call)
        except ValueError:
            return await invoke()  # It refuses them too, in the way that the user has set up. No call has begun.
        options = {"function": function_of(tool), "is_blocking": _is_blocking(tool)}
        if is_read_only(run, tool):
            options["repeatable"] = _as_asked(call["id"], messages)
        return await use(run, {**call, "name": tool.name, "args": arguments}, invoke, **options)

    return tool.model_copy(update={"ainvoke": ainvoke})


def _as_asked(id: str | None, messages: Sequence[object]) -> dict[str, Any] | None:
    """The arguments in the model's reply. A middleware may have rewritten those that run."""
    calls = (call for message in reversed(messages) if isinstance(message, AIMessage) for call in message.tool_calls)
    return next((call["args"] for call in calls if call["id"] == id), None)


async def use(run: FrameworkRun, call: ToolCall, invoke: Callable[[], Awaitable[Any]], **options: Any) -> Any:
    """Gives what `invoke` gives, or a message that says that the effect has run before."""
    name = call["name"]
    options["id"] = call["id"]
    options["from_value"] = lambda value: ToolMessage(as_text(value), name=name, tool_call_id=call["id"])
    result = await run.use([name], call["args"], invoke, shown=_shown, failure=_error, stored_as=_stored, **options)
    if not isinstance(result, Repeat):
        messages = messages_in(result)
        if messages and all(message.tool_call_id != call["id"] for message in messages):
            # A recorded result names the call that it answered then. With its old id, it would replace that answer.
            messages[-1].tool_call_id, messages[-1].id = str(call["id"]), None
        return result
    command = result.result
    if not isinstance(command, Command):
        return ToolMessage(str(result), name=name, tool_call_id=call["id"])
    update = dict(command.update or {})
    message = ToolMessage(str(Repeat(update["messages"])), name=name, tool_call_id=call["id"])
    return replace(command, update=update | {"messages": [message]}) if result.is_new_to_the_run else message


def _stored(result: object) -> object:
    """A retry starts with only the messages, so it needs the rest of a `Command` again."""
    text = as_text(_shown(result))
    if isinstance(result, Command) and isinstance(result.update, dict) and result.graph is None:
        return replace(result, update=result.update | {"messages": text})
    return text


def as_langchain_tool(run: FrameworkRun, tool: ContextTool) -> BaseTool:
    async def use_it(**arguments: Any) -> str:
        reply = await run.turn.run(tool, arguments)
        if reply.is_error:
            raise ToolException(reply.text)
        return reply.text

    return StructuredTool(
        name=tool.name, description=tool.description, args_schema=tool.schema, coroutine=use_it, handle_tool_error=True
    )


def function_of(tool: BaseTool) -> object:
    return getattr(tool, "coroutine", None) or getattr(tool, "func", None) or tool._arun


def messages_in(result: object) -> list[ToolMessage]:
    """A tool gives a message, a `Command` that holds one, or a list of those."""
    if isinstance(result, ToolMessage):
        return [result]
    if isinstance(result, list):
        return [message for part in result for message in messages_in(part)]
    if isinstance(result, Command) and isinstance(result.update, dict):
        return messages_in(result.update.get("messages"))[-1:]  # A handoff passes on the whole history before it.
    return []


def _shown(result: object) -> object:
    messages = messages_in(result)
    return messages[-1].content if messages else result


def _error(result: object) -> str | None:
    return next((str(message.text) for message in messages_in(result) if message.status == "error"), None)


def _is_blocking(tool: BaseTool) -> bool:
    if isinstance(tool, StructuredTool | Tool):
        return tool.coroutine is None
    return type(tool)._arun is BaseTool._arun


def _validated(tool: BaseTool, call: ToolCall) -> dict[str, Any]:
    """The model's arguments, with defaults, and without those that the framework injects."""
    # The public `tool_call_schema` lacks the validators of the user's own schema.
    parsed: Any = tool._parse_input(dict(call["args"]), call["id"])
    schema = tool.tool_call_schema
    if isinstance(schema, dict) or (isinstance(tool, Tool) and tool.args_schema is None):
        arguments = tool._filter_injected_args(parsed)
    elif tool.args_schema is None:
        arguments = dict(schema.model_validate(parsed))  # type: ignore[union-attr]
    else:
        arguments = {name: parsed[name] for name in get_fields(schema) if name in parsed}
    if spec_of(function_of(tool)):
        return arguments  # Its templates are written for the values that it gets.
    return {name: _as_data(value) for name, value in arguments.items()}


def _as_data(value: object) -> object:
    if isinstance(value, set | frozenset):
        return value  # As a list, it would have another order in another process.
    return to_jsonable_python(value, fallback=repr)
