"""What Relevo must know of one provider's API, and the parts that the APIs share."""

import json
import zlib
from collections.abc import Iterable
from typing import Any, Literal, Protocol

from relevo.agents.wire.providers.conversation import Conversation, Reply, Turn

Json = dict[str, Any]
Problem = Literal["rate_limit", "crash", "denied", "overflow", "invalid"]

STATUSES: dict[Problem, int] = {"rate_limit": 429, "crash": 500, "denied": 403, "overflow": 400, "invalid": 400}


class Format(Protocol):
    """A module for one API. A *document* is the body of a reply that is not streamed."""

    def matches(self, path: str, body: Json) -> bool: ...

    def conversation(self, path: str, body: Json) -> Conversation: ...

    def history_error(self, body: Json, conversation: Conversation) -> str | None:
        """Why the provider would refuse this request's history, if it would."""

    def assemble(self, events: list[Json]) -> Json:
        """The document that a stream amounts to, as far as it got."""

    def reply(self, document: Json) -> Reply: ...

    def shorten(self, document: Json, at_limit: bool) -> None:
        """Cuts its last text or tool call in half. With `at_limit`, its stop reason also becomes the output limit."""

    def use_up(self, body: Json, document: Json) -> None:
        """Counts as many output tokens as the request allows, if it sets a limit."""

    def error(self, problem: Problem, message: str | None = None) -> Json: ...


class EventFormat(Format, Protocol):
    """An API that streams as server-sent events."""

    def stream(self, document: Json) -> tuple[list[Json], list[Json | str]]:
        """A shortened document as events: those up to its last word, and those that close it."""


def text_of(content: Any, separator: str = "\n") -> str:
    """The text of a message's content. Any other part, such as an image, stands as its type and checksum."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else "" if content is None else as_json(content)
    return separator.join(_text_of_part(part) for part in content)


def _text_of_part(part: Any) -> str:
    if isinstance(part, str):
        return part
    if isinstance(text := part.get("text"), str):
        return text
    data = {name: value for name, value in part.items() if name != "cache_control"}
    return f"[{part.get('type', 'data')} {zlib.crc32(json.dumps(data, sort_keys=True).encode()):08x}]"


def as_json(data: Any) -> str:
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def first_half(text: str) -> str:
    return text[: (len(text) + 1) // 2].rstrip()


def conversation_from(
    model: Any, system: str, turns: Iterable[Turn], tools: Iterable[str], previous: str | None = None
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
    return Conversation(str(model or ""), system, tuple(joined), tuple(tools), previous)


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
