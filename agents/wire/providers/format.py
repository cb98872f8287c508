"""What Relevo must know of one provider's API, and the parts that the APIs share."""

import json
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from relevo.agents.values import field_of
from relevo.agents.wire.providers.conversation import Conversation, Turn

Json = dict[str, Any]
Problem = Literal["rate_limit", "crash", "denied", "overflow", "invalid"]

STATUSES: dict[Problem, int] = {"rate_limit": 429, "crash": 500, "denied": 403, "overflow": 400, "invalid": 400}


@dataclass(frozen=True, eq=False, kw_only=True)
class Format:
    """One API: a table of its words, and functions for the shapes that no table can give.

    A *document* is the body of a reply that is not streamed. A *path* is as for `first_at`.
    """

    provider: str
    """Whose API it is, as OpenTelemetry's `gen_ai.provider.name` spells it."""
    routes: list[tuple[str, ...]]
    """Each is a pattern for the end of a URL's path, and the fields that the body must have."""
    finished: tuple[str, ...]
    """The stop reasons that are known to mean a whole reply."""
    at_limit: Mapping[str, object]
    """By path, what a document has if it was cut off at the output limit."""
    errors: Mapping[Problem, tuple[str, str]]
    """The code and the usual message of each."""
    error_body: Callable[[Problem, str, str], Json]
    """From a problem, its code and a message."""
    conversation: Callable[[Json], Conversation]
    history_error: Callable[[Json, Conversation], str | None]
    """Why the provider would refuse a request's history, if it would."""
    said: Callable[[Json], Turn]
    """The text and tool calls of a document."""
    stop_reason: Callable[[Json], str | None]
    is_summed: Callable[[Json], bool] = lambda document: False
    """See `Reply.is_summed`."""
    assemble: Callable[[list[Json]], Json]
    """The document that a stream's events amount to, as far as they got."""
    shorten: Callable[[Json], None]
    """Cuts a document's last text or tool call in half."""
    stream: Callable[[Json], tuple[list[Json], list[Json | str]]] | None = None
    """A shortened document as server-sent events: those up to its last word, and those that close it."""


def first_at(holder: object, *paths: str) -> Any:
    """The first value that is there and is not empty. A path is like `choices.0.message`, where -1 is the last item."""
    for path in paths:
        value = holder
        for name in path.split("."):
            if isinstance(value, list):
                value = value[int(name)] if value and name in ("0", "-1") else None
            else:
                value = field_of(value, name)
        if value:
            return value
    return None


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
