"""A graph's `messages`, kept in its session as they come, so that another attempt can go on from them.

The next attempt gives them to the top graph, so only what belongs in that graph's state may be kept:

- The state itself, after each step.
- The messages of a subgraph that is a node, continues that conversation, and runs alone. They would have joined the
  state when it ended. Workers that run side by side, or inside a function, have conversations of their own.
- A tool's result, at once. The state gets it only if the rest of its turn succeeds too.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
    message_to_dict,
    messages_from_dict,
)
from pydantic_core import to_jsonable_python

from relevo import Context
from relevo.adapters._shared.history import MessageLog
from relevo.agents import values

Namespace = tuple[str, ...]
"""LangGraph's path to one run of a subgraph. Each part is `node:id`, and the top graph's path is empty."""

_UNANSWERED = "This call was interrupted, and has no result."


class GraphMessages:
    """The messages of one attempt's top graph."""

    def __init__(self, ctx: Context, key: str) -> None:
        self._log = MessageLog(ctx, key)
        self._open: list[tuple[Namespace, list[Any]]] = []
        """The graphs that are continuing the conversation, outermost first, each with its messages."""
        self._side_by_side: set[Namespace] = set()
        """The graphs whose present step runs several subgraphs."""

    def restore(self) -> list[BaseMessage]:
        """What earlier attempts have left."""
        return list(_repaired([_load(item) for item in self._log.messages]))

    def update(self, graph: Namespace, messages: list[Any]) -> None:
        """Takes the state of the top graph, or of a subgraph that shares its `messages`."""
        depth = len(graph)
        if graph and not self._may_continue(graph, messages):
            return
        self._side_by_side.discard(graph)
        self._open[depth:] = [(graph, list(messages))]
        self._log.follow(messages, lambda new: [_dump(item) for item in new])

    def add_results(self, graph: Namespace, results: Sequence[ToolMessage]) -> None:
        """Takes a tool's results as all middleware has left them, if that graph is continuing this conversation."""
        if self._open and self._open[-1][0] == graph:
            for result in results:
                self._log.append(_dump(result))

    def _may_continue(self, graph: Namespace, messages: list[Any]) -> bool:
        depth = len(graph)
        if len(self._open) < depth:
            return False
        parent, inherited = self._open[depth - 1]
        if parent != graph[:-1] or parent in self._side_by_side:
            return False
        if len(self._open) == depth:
            return messages[: len(inherited)] == inherited
        if self._open[depth][0] == graph:
            return True
        self.update(parent, inherited)
        self._side_by_side.add(parent)
        return False


def as_message(item: Any) -> BaseMessage:
    """A hand-built state may hold dicts, pairs, or anything else."""
    try:
        return convert_to_messages([item])[0]
    except (ValueError, NotImplementedError):
        return HumanMessage(str(item))


def _dump(item: Any) -> Any:
    message, extra = as_message(item), {}
    if isinstance(message, ToolMessage) and message.artifact is not None:
        # It may be any object. pydantic would use up an iterator, and raise at a cycle.
        extra["artifact"] = values.dump(message.artifact, set())
        message = message.model_copy(update={"artifact": None})
    return to_jsonable_python(message_to_dict(message), fallback=repr, bytes_mode="base64") | extra


def _load(item: dict[str, Any]) -> BaseMessage:
    message = messages_from_dict([item])[0]
    if isinstance(message, ToolMessage) and "artifact" in item:
        message.artifact = values.load(item["artifact"])
    return message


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
