"""One attempt at running a compiled graph, followed through its stream of steps.

A graph returns its state however it has ended. So the steps are also read for the endings that are no success: a stop
for a person, a middleware that jumps to the end, and a reply that was cut off or made up in place of an error.
"""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt

from relevo import ToolError
from relevo.adapters._langgraph.history import GraphMessages, Namespace, as_message
from relevo.adapters._langgraph.replies import read_message
from relevo.adapters._langgraph.tools import as_langchain_tool, messages_in
from relevo.adapters._shared.framework_run import FrameworkRun
from relevo.adapters._shared.history import remembered
from relevo.adapters._shared.replies import abridged, check_finished
from relevo.agents.runtime import set_answer, stop_for_answer, warn

Graph = Pregel[Any, Any, Any, Any]


class GraphRun:
    """What one attempt knows of its graph. The middleware adds what only it can see."""

    def __init__(self, graph: Graph, run: FrameworkRun, config: Mapping[str, Any]) -> None:
        self.run = run
        self.messages = GraphMessages(run.ctx, run.conversation.name)
        self.tools = {name: as_langchain_tool(run, tool) for name, tool in run.setup.tools.items()}
        self.failed_request: Exception | None = None
        """The error of the last model request, which a middleware may have swallowed."""
        self.ignored_its_schema = False
        """Whether the last reply was prose, though its agent has a `response_format`."""
        self.unguarded: ToolError | None = None
        """The refusal of a tool in `sources` or `effects` that a synchronous agent asked for."""
        self._graph = graph
        self._state: Any = None
        # On an old thread, a checkpointer would bring back what a fresh summary has dropped.
        self._config: Any = {
            **config,
            "configurable": {**config.get("configurable", {}), "thread_id": str(uuid.uuid4())},
        }
        self._label = f"{run.conversation.name}/thread"
        self._waiting: Sequence[Interrupt] = ()
        """Those of an earlier attempt."""
        self._interrupts: list[Interrupt] | None = None
        self._ended_by: str | None = None
        """The middleware that has ended an agent, if no model has replied since."""
        self._ended_early: dict[Namespace, str] = {}
        """The same for each agent in the graph."""

    async def find_waiting_thread(self) -> bool:
        """Moves to the thread in which this task was interrupted, if that has work left. No fork may share it."""
        ctx = self.run.ctx
        notes = [note for note in remembered(ctx, self._label) if note["task"] == ctx.task]
        if not notes or ctx.action != "resume":
            return False
        old = self._config | {"configurable": self._config["configurable"] | {"thread_id": notes[-1]["thread"]}}
        snapshot = await self._graph.aget_state(old) if self._graph.checkpointer else None
        if snapshot and (snapshot.next or snapshot.interrupts):
            self._config, self._waiting = old, snapshot.interrupts
        elif not notes[-1]["is_answered"]:
            fix = "compile the graph with a checkpointer that outlives the process, and run it once without the answer"
            raise ToolError("denied", f"no checkpoint has the interrupt that is being answered; {fix}")
        return self._config is old

    def take_answer(self, answer: Command[Any]) -> Command[Any] | None:
        """Gives the answer only once. A retry goes on from the checkpoint, or it might answer the next question too."""
        if remembered(self.run.ctx, self._label)[-1]["is_answered"]:
            return None
        if any(_lacks_decisions(answer.resume, each) for each in self._waiting):
            raise self._stop_for(self._waiting)
        self._note_thread(is_answered=True)
        return answer

    def _note_thread(self, *, is_answered: bool) -> None:
        ctx, thread = self.run.ctx, self._config["configurable"]["thread_id"]
        ctx.remember({"adapter": self._label, "task": ctx.task, "thread": thread, "is_answered": is_answered})

    async def follow(self, start: Any, options: dict[str, Any]) -> Any:
        """Runs the graph, and returns its final state."""
        options = {**options, "stream_mode": ["updates", "values"], "subgraphs": any(self._graph.get_subgraphs())}
        output_keys = options.pop("output_keys", None) or self._graph.output_channels  # It would filter the steps too.
        stream: Any = self._graph.astream(start, self._config, **options)
        async with aclosing(stream):
            async for step in stream:
                namespace, mode, data = _unpacked(step)
                if mode == "values":
                    self._take_state(namespace, data)
                elif isinstance(data, dict):
                    self._take_updates(namespace, data)
        output = self._select(output_keys)
        self._check_ending(output)
        return output

    def _select(self, keys: str | Sequence[str]) -> Any:
        """The part of the final state that `ainvoke` would return."""
        if not isinstance(self._state, dict) or isinstance(self._graph.stream_channels_asis, str):
            return self._state
        if isinstance(keys, str):
            return self._state.get(keys)
        return {key: self._state[key] for key in keys if key in self._state}

    def _take_state(self, namespace: Namespace, state: Any) -> None:
        if not namespace:
            self._state = state
        messages = _messages(state)
        if not messages or not _shares_messages(self._graph, namespace):
            return
        last = messages[-1]
        if isinstance(last, AIMessage) and last.tool_calls:
            check_finished(read_message(last))  # Or a tool would run on the first half of its arguments.
        self.messages.update(namespace, messages)

    def _take_updates(self, namespace: Namespace, updates: dict[str, Any]) -> None:
        if "__interrupt__" in updates and not namespace:
            self._interrupts = [*(self._interrupts or ()), *updates["__interrupt__"]]
        for node, update in updates.items():
            if node == "tools":
                parts = [each for each in (update if isinstance(update, list) else [update]) if isinstance(each, dict)]
                results = [result for part in parts for result in messages_in(_messages(part)[-1:])]
                self.messages.add_results(namespace, results)
                self.run.give_results(((each.tool_call_id, each.content) for each in results), is_final=False)
            if not isinstance(update, dict):
                continue
            if self._ends_early(namespace, node, update):
                self._ended_by = self._ended_early[namespace] = node.rpartition(".")[0]
            elif node == "model" or (self._ended_by and _last_message(update).response_metadata):
                self._ended_by = None
                self._ended_early.pop(namespace, None)

    def _ends_early(self, namespace: Namespace, node: str, update: dict[str, Any]) -> bool:
        """Whether a middleware's hook ends its agent before the model has given an answer."""
        hook = node.partition(".")[2]
        if hook not in ("before_agent", "before_model", "after_model"):
            return False
        if namespace:  # A subgraph's steps do not show `jump_to`, only the reply that the hook has made up.
            last = _last_message(update)
            return isinstance(last, AIMessage) and not (last.tool_calls or last.response_metadata)
        has_answered = hook == "after_model" and not getattr(_last_message(self._state), "tool_calls", None)
        return update.get("jump_to") == "end" and not has_answered

    def _stop_for(self, interrupts: Sequence[Interrupt]) -> ToolError:
        asked = ", ".join(f"{abridged(each.value)} (id {each.id})" for each in interrupts)
        question = f"an answer to {asked}" if asked else "someone at a breakpoint"
        return stop_for_answer(self.run.ctx, question, "give adapt input=Command(resume=...), with an answer to each")

    def _check_ending(self, output: Any) -> None:
        if self._interrupts is not None:
            self._note_thread(is_answered=False)
            raise self._stop_for(self._interrupts)
        last = _last_message(self._state)
        if self._ended_by:
            raise ToolError("incomplete", f"{self._ended_by} ended the run before the model had finished: {last.text}")
        for middleware in self._ended_early.values():
            warn(self.run.ctx, f"went on after {middleware} had ended one of its agents early; check the result")
        if self.failed_request and isinstance(last, AIMessage) and not last.response_metadata:
            raise self.failed_request
        set_answer(self.run.ctx, _answer(output, last))
        check_finished(read_message(last))
        if isinstance(last, AIMessage) and last.invalid_tool_calls:
            raise ToolError("malformed", "the agent ended on a tool call whose arguments are not JSON")
        if self.ignored_its_schema:
            raise ToolError("malformed", "the model answered in prose, and not in its response_format")


def graphs_in(graph: Graph) -> Iterator[Graph]:
    """The graph, and the subgraphs that LangGraph can find in it."""
    yield graph
    for _, inner in graph.get_subgraphs(recurse=True):
        if isinstance(inner, Pregel):
            yield inner


def _lacks_decisions(resume: Any, interrupt: Interrupt) -> bool:
    """`HumanInTheLoopMiddleware` wants one for each call. It raises otherwise, and the checkpoint keeps that answer."""
    answer = resume.get(interrupt.id, resume) if isinstance(resume, dict) else None
    match interrupt.value, answer:
        case {"action_requests": [*calls]}, {"decisions": [*decisions]}:
            return len(decisions) != len(calls)
    return False


def _unpacked(step: Any) -> tuple[Namespace, str, Any]:
    if isinstance(step, dict):  # The user has asked for version="v2".
        return step["ns"], step["type"], step["data"]
    *namespace, mode, data = step
    return namespace[0] if namespace else (), mode, data


def _messages(state: Any) -> list[Any]:
    messages = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    return messages if isinstance(messages, list) else []


def _last_message(state: Any) -> BaseMessage:
    messages = _messages(state)
    return as_message(messages[-1]) if messages else HumanMessage("")


def _shares_messages(graph: Any, namespace: Namespace) -> bool:
    """Whether each graph on a path is itself a node of the one above, and hands its `messages` back."""
    for part in namespace:
        graph = getattr(graph.nodes.get(part.partition(":")[0]), "bound", None)
        if not isinstance(graph, Pregel) or "messages" not in graph.output_channels:
            return False
    return True


def _answer(state: Any, last: BaseMessage) -> object:
    if isinstance(state, dict) and state.get("structured_response") is not None:
        return state["structured_response"]
    if not isinstance(last, HumanMessage):
        return str(last.text) or None
    if isinstance(state, dict):
        return {key: value for key, value in state.items() if key != "messages"} or None
    return state
