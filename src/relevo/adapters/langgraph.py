"""A LangGraph agent, as `langchain.agents.create_agent` builds it, as the body of a task."""

import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from relevo import Context, InputError, ToolError
from relevo.adapters._shared.calls import Calls, Repeat
from relevo.adapters._shared.context_tools import ContextFunction, ContextTool, offered
from relevo.adapters._shared.extras import missing_extra
from relevo.adapters._shared.history import Transcript
from relevo.adapters._shared.prompt import check_prompt, opening
from relevo.adapters._shared.roles import Effects, Roles, Sources, check_options

try:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
    from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
    from langchain_core.messages import messages_from_dict as load_messages
    from langchain_core.messages import messages_to_dict as dump_messages
    from langchain_core.tools import BaseTool, StructuredTool, ToolException
    from langgraph.pregel import Pregel
except ImportError as error:
    raise missing_extra("langgraph", error) from None

__all__ = ["RelevoMiddleware", "adapt"]

_UNANSWERED = "This call was interrupted, and has no result."

_recorder: ContextVar["_Recorder | None"] = ContextVar("relevo_recorder", default=None)


def adapt(
    agent: Pregel[Any, Any, Any, Any],
    prompt: str,
    *,
    sources: Sources | None = None,
    effects: Effects = (),
    context_tools: Iterable[ContextFunction] = (),
    **options: Any,
) -> Callable[[Context], Awaitable[dict[str, Any]]]:
    """A task's body that runs `agent`, which has a `RelevoMiddleware`, on `prompt`, and returns its final state.

    `sources` maps a tool to what it reads, as in `{"read_file": "file:{path}"}`. `effects` names the tools that must
    not run twice. `context_tools` are further tools, which take the `Context` first. `options` go to `agent.ainvoke`.
    """
    if not _has_middleware(agent):
        raise InputError(
            "the agent cannot be watched; build it with create_agent(..., middleware=[RelevoMiddleware()])"
        )
    check_prompt(prompt)
    check_options(options, agent.ainvoke, Pregel.astream)
    roles, tools = Roles(sources, effects), offered(context_tools)
    config: Any = options.pop("config", None) or {}

    async def body(ctx: Context) -> dict[str, Any]:
        calls, transcript = Calls(ctx, roles), Transcript(ctx, "langgraph")
        recorder = _Recorder(calls, transcript, tools)
        messages = [*_repaired(load_messages(transcript.messages)), HumanMessage(opening(ctx, prompt))]
        # On an old thread, a checkpointer would bring back what a fresh summary has dropped.
        threaded: Any = config | {"configurable": {**config.get("configurable", {}), "thread_id": str(uuid.uuid4())}}

        async def invoke() -> Any:
            _recorder.set(recorder)
            return await agent.ainvoke({"messages": messages}, threaded, **options)

        state: dict[str, Any] = await calls.run(invoke)
        recorder.save(state["messages"])
        if "__interrupt__" in state:
            raise ToolError("denied", "the agent stopped to wait for a person's answer")
        return state

    return body


class RelevoMiddleware(AgentMiddleware[Any, Any, Any]):
    """Lets `adapt` see an agent's model requests and tool calls. Outside a task it does nothing."""

    def before_agent(self, state: Any, runtime: Any) -> None:
        """Adds a node, by which `adapt` can tell that a compiled graph has this middleware."""

    async def abefore_agent(self, state: Any, runtime: Any) -> None:
        """Spares that node a thread."""

    def wrap_model_call(self, request: Any, handler: Any) -> Any:
        return handler(request)

    def wrap_tool_call(self, request: Any, handler: Any) -> Any:
        return handler(request)

    async def awrap_model_call(self, request: Any, handler: Any) -> Any:
        recorder = _recorder.get()
        return await (recorder.request(request, handler) if recorder else handler(request))

    async def awrap_tool_call(self, request: Any, handler: Any) -> Any:
        recorder = _recorder.get()
        token = _recorder.set(None)  # An agent that a tool runs has a conversation of its own.
        try:
            return await (recorder.use(request, handler) if recorder else handler(request))
        finally:
            _recorder.reset(token)


class _Recorder:
    """Makes calls of one attempt's requests and tools, and keeps its messages."""

    def __init__(self, calls: Calls, transcript: Transcript, tools: dict[str, ContextTool]) -> None:
        self._calls = calls
        self._transcript = transcript
        self._tools = {name: self._as_tool(tool) for name, tool in tools.items()}

    async def request(self, request: ModelRequest[Any], handler: Any) -> ModelResponse[Any]:
        self._calls.roles.check_spelling([tool.name for tool in request.tools if isinstance(tool, BaseTool)])
        self.save(request.state["messages"])
        send = partial(handler, request.override(tools=[*request.tools, *self._tools.values()]))
        response: ModelResponse[Any] = await self._calls.request(
            send, shown=lambda reply: reply.result[0] if reply.result else None
        )
        self.save([*request.state["messages"], *response.result])
        return response

    async def use(self, request: ToolCallRequest, handler: Any) -> Any:
        tool = self._tools.get(request.tool_call["name"]) or (request.tool and self._recorded(request.tool, request))
        result = await handler(request.override(tool=tool) if tool else request)
        if isinstance(result, ToolMessage):  # The graph's state gets it only if the rest of its turn succeeds too.
            self._transcript.update([*self._transcript.messages, *_as_json([result])])
        return result

    def save(self, messages: Sequence[BaseMessage]) -> None:
        self._transcript.update(_as_json(messages))

    def _recorded(self, tool: BaseTool, request: ToolCallRequest) -> BaseTool:
        """A copy of `tool` whose every run is a call, even under middleware further in that retries it."""

        async def ainvoke(call: Any, config: Any = None) -> Any:
            arguments = _checked(tool, call["args"], request.tool_call["args"])
            result = await self._calls.use(tool.name, arguments, partial(tool.ainvoke, call, config), shown=_shown)
            if isinstance(result, Repeat):
                return ToolMessage(str(result), name=tool.name, tool_call_id=call["id"])
            return result

        return tool.model_copy(update={"ainvoke": ainvoke})

    def _as_tool(self, tool: ContextTool) -> BaseTool:
        async def run(**arguments: Any) -> str:
            reply = await self._calls.turn.run(tool, arguments)
            if reply.is_error:
                raise ToolException(reply.text)
            return reply.text

        return StructuredTool(
            name=tool.name, description=tool.description, args_schema=tool.schema, coroutine=run, handle_tool_error=True
        )


def _has_middleware(agent: object) -> bool:
    graphs = [agent, *(graph for _, graph in agent.get_subgraphs(recurse=True))] if isinstance(agent, Pregel) else []
    return any(f"{RelevoMiddleware.__name__}.before_agent" in getattr(graph, "nodes", ()) for graph in graphs)


def _checked(tool: BaseTool, sent: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    """The model's arguments, with defaults. Bad ones raise before the call begins, so no effect is left in doubt."""
    schema = tool.tool_call_schema
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        return asked
    return schema.model_validate(sent).model_dump(mode="json", fallback=repr)


def _shown(result: object) -> object:
    return result.content if isinstance(result, ToolMessage) else result


def _as_json(messages: Sequence[BaseMessage]) -> list[Any]:
    return list(to_jsonable_python(dump_messages(messages), fallback=repr, bytes_mode="base64"))


def _repaired(messages: Sequence[BaseMessage]) -> Iterator[BaseMessage]:
    """The messages with one result after each tool call, in order, as providers demand."""
    turns: list[tuple[BaseMessage, dict[str | None, ToolMessage]]] = []
    for message in messages:
        if not isinstance(message, ToolMessage):
            turns.append((message, {}))
        elif turns:
            turns[-1][1][message.tool_call_id] = message
    for message, results in turns:
        yield message
        for call in (*message.tool_calls, *message.invalid_tool_calls) if isinstance(message, AIMessage) else ():
            if call["id"]:
                missing = ToolMessage(_UNANSWERED, name=call["name"], tool_call_id=call["id"], status="error")
                yield results.get(call["id"], missing)
