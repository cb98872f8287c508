"""What is said to a model and what it replies, in one shape for every provider."""

from collections.abc import Iterable
from typing import Literal, NamedTuple


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str
    """JSON text, which a reply that was cut off leaves incomplete."""


class Turn(NamedTuple):
    """One message. Each tool result is a turn of its own, and all that a model said in one reply is one turn."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    answers: str | None = None
    """For a tool's result, the id of its call."""


class Conversation(NamedTuple):
    """What one request sends to a model."""

    model: str
    system: str
    turns: tuple[Turn, ...]
    tools: tuple[str, ...] = ()
    """The names of the tools on offer."""
    previous: str | None = None
    """The id of a reply or conversation that the provider has stored. `turns` go on from there."""


class Usage(NamedTuple):
    """Tokens. `input` includes those read from the cache and written to it, and `output` includes thinking."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0


class Reply(NamedTuple):
    """What a model sent back, as far as it got."""

    id: str | None
    text: str
    calls: tuple[ToolCall, ...]
    stop_reason: str | None
    """In the provider's own word. None if the reply ended without one."""
    finished: bool
    """The stop reason is one that is known to mean a whole reply."""
    usage: Usage
    model: str | None = None
    provider: str | None = None
    """As OpenTelemetry's `gen_ai.provider.name` spells it."""
    is_summed: bool = False
    """The server ran tools and asked the model several times. `usage` is the sum, so it is not the context's size."""


def conversation_from(
    system: str, turns: Iterable[Turn], tools: Iterable[str], previous: str | None = None
) -> Conversation:
    """Moves leading system messages to the system prompt, and joins a model's messages in a row into one turn."""
    joined: list[Turn] = []
    for turn in turns:
        if turn.role == "system" and not joined:
            system = f"{system}\n{turn.text}" if system else turn.text
        elif turn.role == "assistant" and joined and joined[-1].role == "assistant":
            joined[-1] = Turn("assistant", joined[-1].text + turn.text, joined[-1].calls + turn.calls)
        else:
            joined.append(turn)
    return Conversation("", system, tuple(joined), tuple(tools), previous)


def unpaired(turns: Iterable[Turn]) -> tuple[list[str], list[str]]:
    """The ids of the first tool calls that are not answered at once, or else of a result that answers no open call."""
    waiting: list[str] = []
    for turn in turns:
        if turn.role == "tool":
            if turn.answers not in waiting:
                return [], [str(turn.answers)]
            waiting.remove(turn.answers)
        elif waiting:
            break
        else:
            waiting = [call.id for call in turn.calls]
    return waiting, []
