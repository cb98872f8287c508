"""A compiled LangGraph graph as the body of a task.

A compiled graph cannot be given hooks. Its calls are seen through `RelevoMiddleware` where `create_agent` has built it,
and through `relevo.tool` where it is built by hand.

- List the middleware last, so that each retry by other middleware is a call. It does nothing outside a task.
- An agent inside a tool gets no `relevo_*` tools. A worker's private conversation is never carried between attempts.
- Each attempt has a new `thread_id`, so that a checkpointer cannot bring back a dropped context.
- A middleware that jumps to the end, such as a call limit, makes the attempt `incomplete`. `interrupt()` makes it
  `denied`, and the effect counts as not done.
- The run warns if it saw no call, or could not guard one of its `effects`.
"""

import uuid
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

from relevo import Context, InputError, ToolError
from relevo.adapters._shared.context_tools import ContextFunction, offered
from relevo.adapters._shared.extras import missing_extra
from relevo.adapters._shared.framework_run import FrameworkRun
from relevo.adapters._shared.prompt import check_prompt, opening
from relevo.adapters._shared.tool_specs import Effects, Sources, ToolSpecs, check_options
from relevo.agents.runtime import has_made_calls, set_answer, spec_of, warn, with_prompt
from relevo.agents.runtime.tools import reply_check

try:
    from langchain.agents.middleware import AgentMiddleware, ModelResponse
    from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
    from langchain_core.tools import BaseTool
    from langgraph.prebuilt import ToolNode
    from langgraph.pregel import Pregel
    from langgraph.types import GraphOutput

    from relevo.adapters._langgraph.replies import check_reply
    from relevo.adapters._langgraph.run import Graph, GraphRun, graphs_in
    from relevo.adapters._langgraph.tools import function_of, messages_in, use, watched
except ImportError as error:
    raise missing_extra("langgraph", error) from None

__all__ = ["RelevoMiddleware", "adapt"]

_HOW_TO_BE_SEEN = "use create_agent(..., middleware=[RelevoMiddleware()]), or decorate with relevo.tool"
_SOME_HAVE_TOOLS = "What follows about tools named relevo_* applies only if you have been given them."

_run: ContextVar[GraphRun | None] = ContextVar("relevo_graph_run", default=None)
_is_in_a_tool: ContextVar[bool] = ContextVar("relevo_is_in_a_tool", default=False)


def adapt(
    agent: Graph,
    prompt: str,
    *,
    sources: Sources | None = None,
    effects: Effects = (),
    context_tools: Iterable[ContextFunction] = (),
    **options: Any,
) -> Callable[[Context], Awaitable[dict[str, Any]]]:
    """A task's body that runs the compiled graph `agent` on `prompt`, and returns its final state.

    `sources` maps a tool to what it reads, as in `{"read_file": "file:{path}"}`. `effects` names the tools that must
    not run twice. `context_tools` are further tools, which take the `Context` first. `options` are those of
    `agent.ainvoke`. Its `input` is the rest of the first state, or a function from the prompt's text to that.
    """
    if not isinstance(agent, Pregel):
        raise InputError(f"agent: found a {type(agent).__name__}; pass the result of create_agent or graph.compile()")
    check_prompt(prompt)
    check_options(options, agent.ainvoke, Pregel.astream)
    if options.get("stream_mode", "values") != "values":
        raise InputError("stream_mode: the body of a task returns the graph's final state; leave it out")
    specs, tools = ToolSpecs(sources, effects), offered(context_tools)
    config: Any = options.pop("config", None) or {}
    given = options.pop("input", {})
    if not (callable(given) or isinstance(given, Mapping)):
        raise InputError(f"input: found a {type(given).__name__}; give a dict, or a function from the prompt to one")
    _survey(agent, specs)
    if not (_takes_messages(agent) or callable(given)):
        raise InputError('the graph has no `messages` for its prompt; pass input=lambda prompt: {"key": prompt}')
    has_tools = any(map(_has_middleware, graphs_in(agent)))
    if has_tools and not _has_middleware(agent):
        prompt = f"{prompt}\n\n{_SOME_HAVE_TOOLS}"

    async def body(ctx: Context) -> dict[str, Any]:
        run = GraphRun(agent, FrameworkRun(ctx, specs), tools)
        history = run.conversation.restore()
        told = [message.content for message in history if message.type == "human"]
        if callable(given) or not _has_middleware(agent):
            told = []  # A graph built by hand may show its model no message but the last.
        start = _first_state(agent, given, history, opening(ctx, prompt, told, has_tools=has_tools))
        # On an old thread, a checkpointer would bring back what a fresh summary has dropped.
        threaded: Any = config | {"configurable": {**config.get("configurable", {}), "thread_id": str(uuid.uuid4())}}

        async def follow() -> Any:
            _run.set(run)
            _is_in_a_tool.set(False)
            reply_check.set(partial(_check_marked_reply, ctx))
            state = await run.follow(start, threaded, options)
            return GraphOutput(state) if options.get("version") == "v2" else state

        try:
            state: dict[str, Any] = await run.calls.run(follow)
        finally:
            if run.unguarded:  # The graph may have turned it into text, and gone on.
                raise run.unguarded
        if not has_made_calls(ctx):
            warn(ctx, f"ran a graph in which no model request or tool could be seen; {_HOW_TO_BE_SEEN}")
        return state

    return with_prompt(body, prompt)


class RelevoMiddleware(AgentMiddleware[Any, Any, Any]):
    """Makes calls of an agent's requests and tools, also inside another's tool. Outside a task it does nothing."""

    def before_agent(self, state: Any, runtime: Any) -> None:
        """Adds a node, by which `adapt` can tell that a compiled graph has this middleware."""

    async def abefore_agent(self, state: Any, runtime: Any) -> None:
        """Spares that node a thread."""

    def wrap_model_call(self, request: Any, handler: Any) -> Any:
        return handler(request)

    def wrap_tool_call(self, request: Any, handler: Any) -> Any:
        run, name = _run.get(), request.tool_call["name"]
        if run and name in run.calls.specs:
            run.unguarded = ToolError("denied", f"{name} cannot be guarded under `invoke`; run its agent with ainvoke")
            raise run.unguarded
        return handler(request)

    async def awrap_model_call(self, request: Any, handler: Any) -> Any:
        calls = FrameworkRun.current()
        if calls is None:
            return await handler(request)
        names = [tool.name for tool in request.tools if isinstance(tool, BaseTool)]
        run, sent = _own_run(calls), [request.system_message, request.messages]
        if run is None:
            calls.specs.note_tools(names)
            return await calls.request(partial(handler, request), sent, shown=_reply, check=_check)

        def check(response: ModelResponse[Any]) -> None:
            is_final = not getattr(_reply(response), "tool_calls", None)
            run.ignored_its_schema = bool(is_final and request.response_format and response.structured_response is None)
            try:
                _check(response)
            except Exception:
                set_answer(calls.ctx, str(response.result[0].text) or None)
                raise

        calls.specs.check_spelling(names)
        send = partial(handler, request.override(tools=[*request.tools, *run.tools.values()]))
        run.failed_request = None
        try:
            return await calls.request(send, sent, shown=_reply, check=check)
        except Exception as error:
            run.failed_request = error
            raise

    async def awrap_tool_call(self, request: Any, handler: Any) -> Any:
        calls = FrameworkRun.current()
        if calls is None:
            return await handler(request)
        run, call = _own_run(calls), request.tool_call
        token = _is_in_a_tool.set(True)
        try:
            if run and call["name"] in run.tools:
                result = await handler(request.override(tool=run.tools[call["name"]]))
            elif request.tool:
                result = await handler(request.override(tool=watched(calls, request.tool)))
            else:  # Middleware further in may supply the tool.
                result = await use(calls, call, partial(handler, request))
        finally:
            _is_in_a_tool.reset(token)
        if run:
            run.conversation.add_results(request.state["messages"], messages_in(result))
        return result


def _own_run(calls: FrameworkRun) -> GraphRun | None:
    """The run of which the present agent is a part. None if a tool or a plain body has started that agent."""
    run = _run.get()
    return run if run and run.calls is calls and not _is_in_a_tool.get() else None


def _reply(response: ModelResponse[Any]) -> BaseMessage | None:
    return response.result[0] if response.result else None


def _check(response: ModelResponse[Any]) -> None:
    reply = _reply(response)
    will_be_asked_again = len(response.result) > 1 and response.structured_response is None
    if isinstance(reply, AIMessage) and not will_be_asked_again:
        check_reply(reply)


def _check_marked_reply(ctx: Context, reply: object) -> None:
    if isinstance(reply, AIMessage):
        try:
            check_reply(reply)
        except Exception:
            set_answer(ctx, str(reply.text) or None)
            raise


def _has_middleware(graph: Graph) -> bool:
    return f"{RelevoMiddleware.__name__}.before_agent" in graph.nodes


def _takes_messages(graph: Graph) -> bool:
    return "messages" in graph.channels or "__root__" in graph.channels or not hasattr(graph, "builder")


def _first_state(graph: Graph, given: Any, history: list[BaseMessage], text: str) -> Any:
    messages = [*history, HumanMessage(text)]
    rest = given(text) if callable(given) else given
    if getattr(graph.channels.get("__root__"), "ValueType", dict) is not dict:
        return messages  # The whole state is one list.
    if not isinstance(rest, Mapping):
        return rest
    return {"messages": messages, **rest}


def _survey(agent: Graph, specs: ToolSpecs) -> None:
    """Tells `specs` which tools exist, and refuses one that it names but that nothing watches."""
    for graph in graphs_in(agent):
        nodes = [node.bound for node in graph.nodes.values() if isinstance(node.bound, ToolNode)]
        tools = {name: tool for node in nodes for name, tool in node.tools_by_name.items()}
        specs.note_tools(tools)
        if _has_middleware(graph):
            continue
        for name, tool in tools.items():
            wanted, marked = specs.find([name]), spec_of(function_of(tool))
            if wanted and wanted.effect and not (marked and marked.effect):
                raise InputError(f"effects: {name} could run twice, unseen; {_HOW_TO_BE_SEEN}(effect=...)")
            if wanted and not (marked and (marked.effect or marked.source)):
                raise InputError(f"sources: what {name} reads cannot be watched; {_HOW_TO_BE_SEEN}(source=...)")
