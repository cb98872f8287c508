"""A compiled LangGraph graph as the body of a task.

A compiled graph cannot be given hooks. Its calls are seen through `RelevoMiddleware` where `create_agent` has built it,
and through `relevo.tool` where it is built by hand.

- List the middleware last, so that each retry by other middleware is a call. It does nothing outside a task.
- An agent inside a tool gets no `relevo_*` tools. A worker's private conversation is never carried between attempts.
- Each attempt has a new `thread_id`, so that a checkpointer cannot bring back a dropped context. Only
  `input=Command(resume=...)` goes on in the old thread. Another process needs a durable checkpointer for that.
- A middleware that jumps to the end, such as a call limit, makes the attempt `incomplete`. `interrupt()` makes it
  `denied`, and the effect counts as not done.
- The run warns if it saw no call, or could not guard one of its `effects`.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import partial
from itertools import takewhile
from typing import Any

from relevo import Context, InputError, ToolError
from relevo.adapters._shared.context_tools import ContextFunction
from relevo.adapters._shared.framework_run import FrameworkRun
from relevo.adapters._shared.replies import MAX_PAUSES, check_finished, is_paused
from relevo.adapters._shared.setup import AdapterSetup, check_options, missing_extra
from relevo.adapters._shared.tool_specs import Effects, Sources, ToolSpecs
from relevo.agents.calls import PendingCall
from relevo.agents.runtime import has_made_calls, spec_of, warn, with_prompt
from relevo.agents.runtime.tools import on_model_call

try:
    from langchain.agents.middleware import AgentMiddleware, ModelResponse
    from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
    from langchain_core.tools import BaseTool
    from langgraph.config import get_config
    from langgraph.prebuilt import ToolNode
    from langgraph.pregel import Pregel
    from langgraph.types import Command, GraphOutput

    from relevo.adapters._langgraph.replies import read_message
    from relevo.adapters._langgraph.run import Graph, GraphRun, graphs_in
    from relevo.adapters._langgraph.tools import function_of, is_read_only, use, watched
except ImportError as error:
    raise missing_extra("langgraph", error) from None

__all__ = ["RelevoMiddleware", "adapt"]

_HOW_TO_BE_SEEN = "use create_agent(..., middleware=[RelevoMiddleware()]), or decorate with relevo.tool"
_SOME_HAVE_TOOLS = "What follows about tools named relevo_* applies only if you have been given them."
_GAVE_UP = "Model call failed after "
"""How `ModelRetryMiddleware` begins the reply that it makes up."""

_graph_run: ContextVar[GraphRun | None] = ContextVar("relevo_graph_run", default=None)
_is_in_a_tool: ContextVar[bool] = ContextVar("relevo_is_in_a_tool", default=False)


def adapt(
    agent: Graph,
    prompt: str,
    *,
    sources: Sources | None = None,
    effects: Effects = (),
    read_only: Iterable[str] = (),
    context_tools: Iterable[ContextFunction] = (),
    relevo_tools: bool = True,
    **options: Any,
) -> Callable[[Context], Awaitable[dict[str, Any]]]:
    """A task's body that runs the compiled graph `agent` on `prompt`, and returns its final state.

    `sources` maps a tool to what it reads, as in `{"read_file": "file:{path}"}`. `effects` names the tools that must
    not run twice. `read_only` names those that Relevo may run by itself, to read a stale source again. `context_tools`
    are further tools, which take the `Context` first. `relevo_tools=False` leaves out the `relevo_*` tools. `options`
    are those of `agent.ainvoke`. Its `input` is the rest of the first state, a function from the prompt's text to that,
    or a `Command` that answers an interrupt.
    """
    if not isinstance(agent, Pregel):
        raise InputError(f"agent: found a {type(agent).__name__}; pass the result of create_agent or graph.compile()")
    check_options(options, agent.ainvoke, Pregel.astream)
    if options.get("stream_mode", "values") != "values":
        raise InputError("stream_mode: the body of a task returns the graph's final state; leave it out")
    config, given = options.pop("config", None) or {}, options.pop("input", {})
    if not (callable(given) or isinstance(given, Mapping | Command)):
        raise InputError(f"input: found a {type(given).__name__}; give a dict, or a function from the prompt to one")
    if isinstance(given, Mapping) and not _takes_messages(agent):
        raise InputError('the graph has no `messages` for its prompt; pass input=lambda prompt: {"key": prompt}')
    relevo_tools = relevo_tools and any(map(_has_middleware, graphs_in(agent)))
    setup = AdapterSetup(agent, prompt, sources, effects, read_only, context_tools, relevo_tools)
    _survey(agent, setup.specs)
    hooks = {name for graph in graphs_in(agent) for name in graph.nodes if name.endswith(".before_model")}
    may_mask_results = bool(hooks - {"ModelCallLimitMiddleware.before_model"})
    if relevo_tools and not _has_middleware(agent):
        setup.prompt += f"\n\n{_SOME_HAVE_TOOLS}"

    async def body(ctx: Context) -> dict[str, Any]:
        run = FrameworkRun(ctx, setup, "langgraph")
        run.may_mask_results = may_mask_results
        graph_run = GraphRun(agent, run, config)
        history = graph_run.messages.restore()
        told = [message.content for message in history if message.type == "human"]
        if callable(given) or not _has_middleware(agent):
            told = []  # A graph built by hand may show its model no message but the last.
        text = run.opening(told)
        rest = given(text) if callable(given) else given

        async def follow() -> Any:
            _graph_run.set(graph_run)
            _is_in_a_tool.set(False)
            on_model_call.set(_check_marked_request)
            if isinstance(rest, Command) and await graph_run.find_waiting_thread():
                start = graph_run.take_answer(rest)
            else:
                start = _first_state(agent, rest, [*history, HumanMessage(text)])
            state = await graph_run.follow(start, options)
            return GraphOutput(state) if options.get("version") == "v2" else state

        try:
            state: dict[str, Any] = await run.finish(follow)
        finally:
            if graph_run.unguarded:  # The graph may have turned it into text, and gone on.
                raise graph_run.unguarded
        if not has_made_calls(ctx):
            warn(ctx, f"ran a graph in which no model request or tool could be seen; {_HOW_TO_BE_SEEN}")
        return state

    return with_prompt(body, setup.prompt)


class RelevoMiddleware(AgentMiddleware[Any, Any, Any]):
    """Makes calls of an agent's requests and tools, also inside another's tool. Outside a task it does nothing."""

    def before_agent(self, state: Any, runtime: Any) -> None:
        """Adds a node, by which `adapt` can tell that a compiled graph has this middleware."""

    async def abefore_agent(self, state: Any, runtime: Any) -> None:
        """Spares that node a thread."""

    def wrap_model_call(self, request: Any, handler: Any) -> Any:
        return handler(request)

    def wrap_tool_call(self, request: Any, handler: Any) -> Any:
        graph_run, name = _graph_run.get(), request.tool_call["name"]
        if graph_run and name in graph_run.run.specs:
            problem = f"{name} cannot be guarded under `invoke`; run its agent with ainvoke"
            graph_run.unguarded = ToolError("denied", problem)
            raise graph_run.unguarded
        return handler(request)

    async def awrap_model_call(self, request: Any, handler: Any) -> Any:
        run = FrameworkRun.current()
        if run is None:
            return await handler(request)
        graph_run, names = _own_graph_run(run), [tool.name for tool in request.tools if isinstance(tool, BaseTool)]
        if graph_run is None:
            run.specs.note_tools(names)
            return await _take_turn(run, request, handler)
        run.specs.check_spelling(names)
        if uses := run.refreshes(tool.name for tool in request.tools if is_read_only(run, tool)):
            calls = [{"id": use.id, "name": use.name, "args": use.arguments} for use in uses]
            return ModelResponse([AIMessage("", tool_calls=calls)])
        graph_run.failed_request = None
        try:
            response = await _take_turn(
                run, request.override(tools=[*request.tools, *graph_run.tools.values()]), handler
            )
        except Exception as error:
            graph_run.failed_request = error
            raise
        is_final = not any(getattr(message, "tool_calls", None) for message in response.result)
        graph_run.ignored_its_schema = bool(
            is_final and request.response_format and response.structured_response is None
        )
        return response

    async def awrap_tool_call(self, request: Any, handler: Any) -> Any:
        run = FrameworkRun.current()
        if run is None:
            return await handler(request)
        graph_run, call = _own_graph_run(run), request.tool_call
        token = _is_in_a_tool.set(True)
        try:
            if graph_run and call["name"] in graph_run.tools:
                result = await handler(request.override(tool=graph_run.tools[call["name"]]))
            elif request.tool:
                result = await handler(request.override(tool=watched(run, request.tool, request.state["messages"])))
            else:  # Middleware further in may supply the tool.
                result = await use(run, call, partial(handler, request))
        finally:
            _is_in_a_tool.reset(token)
        return result


def _own_graph_run(run: FrameworkRun) -> GraphRun | None:
    """The run of which the present agent is a part. None if a tool or a plain body has started that agent."""
    graph_run = _graph_run.get()
    return graph_run if graph_run and graph_run.run is run and not _is_in_a_tool.get() else None


async def _take_turn(run: FrameworkRun, request: Any, handler: Any) -> ModelResponse[Any]:
    """One request, and one more for each time that the model pauses."""
    agent, said = get_config().get("metadata", {}).get("lc_agent_name"), list[BaseMessage]()
    prompt = next((message.content for message in reversed(request.messages) if message.type == "human"), None)

    async def send() -> ModelResponse[Any]:
        response: ModelResponse[Any] = await handler(request)
        first = response.result[0]
        if not first.response_metadata and first.text.startswith(_GAVE_UP):
            raise ToolError("crash", first.text)
        return response

    since_reply = takewhile(lambda message: message.type != "ai", reversed(request.messages))
    run.give_results((each.tool_call_id, each.content) for each in since_reply if each.type == "tool")
    for _ in range(MAX_PAUSES):
        sent = [request.system_message, request.messages]
        response, reply = await run.request(send, sent, lambda given: read_message(given.result[0]), agent, prompt)
        said += response.result
        if not is_paused(reply):
            break
        request = request.override(messages=[*request.messages, *response.result])
    return ModelResponse(said, response.structured_response)


def _check_marked_request(call: PendingCall) -> None:
    """A hand-built graph would run the tools of an unfinished reply, and take its text for an answer."""
    call.read_reply = read_message
    call.check = lambda result: check_finished(call.reply) if isinstance(result, AIMessage) else None


def _has_middleware(graph: Graph) -> bool:
    return f"{RelevoMiddleware.__name__}.before_agent" in graph.nodes


def _takes_messages(graph: Graph) -> bool:
    return "messages" in graph.channels or "__root__" in graph.channels or not hasattr(graph, "builder")


def _first_state(graph: Graph, rest: Any, messages: list[BaseMessage]) -> Any:
    if isinstance(rest, Command) and rest.resume is not None:  # No question waits for it, so the work starts anew.
        if not _takes_messages(graph):
            raise ToolError("denied", "no interrupt is waiting for this answer; give the graph its first state again")
        rest = {}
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
            if wanted and wanted.read_only and not (marked and marked.read_only):
                raise InputError(f"read_only: {name} cannot be run from here; {_HOW_TO_BE_SEEN}(read_only=True)")
            if wanted and not (marked and (marked.effect or marked.source)):
                raise InputError(f"sources: what {name} reads cannot be watched; {_HOW_TO_BE_SEEN}(source=...)")
