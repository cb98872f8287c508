"""The call of a model that uses no HTTP, as a set of parts, whatever its provider or framework.

| Part           | Stands for                                                       |
|----------------|------------------------------------------------------------------|
| `text: ...`    | a line of a prompt, or a setting such as the model's name        |
| `said: DIGEST` | the text of an earlier reply                                     |
| `result: ID`   | a tool call has its result. What the result was does not count   |
| `error: ID`    | a tool call failed, or was cut off                               |

All but `text` are *marks*, which show how far the conversation has got. Times and message ids are left out.
"""

import json
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from relevo.agents.calls import short_hash
from relevo.agents.errors import attribute
from relevo.agents.recording.data import distinct, is_left_out, plain
from relevo.agents.recording.retries import AGAIN, CUT_OFF, first_id
from relevo.agents.wire import Conversation, Turn
from relevo.schemas.secrets import scrub_text

TEXT = "text: "
_MAX_PART_CHARS = 500
_MAX_DEPTH = 20
_MODEL_ROLES = ("assistant", "ai", "AIMessageChunk", "model", "response", "function_call", "reasoning")
_CONTENTS = ("instructions", "messages", "content", "parts", "text")
_IDS = ("id", "call_id", "tool_call_id")
_MODELS_OWN_DATA = ("args", "arguments", "input", "parsed", "parsed_output", "structured_response")
_PROVIDERS = ("anthropic.", "langchain_core.", "openai.", "pydantic_ai.")


def parts_of(arguments: object) -> list[str]:
    return list(_Reader(arguments).parts)


def with_new_call_ids(data: Any, number: int, known: Container[str], *, is_providers: bool = False) -> Any:
    """A recorded result, to be given again. Frameworks merge or drop what has an id that they have seen before."""
    if isinstance(data, list):
        return [with_new_call_ids(part, number, known) for part in data]
    if not isinstance(data, dict):
        return data
    if data.get("$") == "object" and "is" in data:
        is_providers = str(data.get("class")).startswith(_PROVIDERS)
        return data | {"is": with_new_call_ids(data["is"], number, known, is_providers=is_providers)}
    renamed = {}
    for name, part in data.items():
        if name in _IDS and isinstance(part, str) and (is_providers or f"result: {part}" in known):
            renamed[name] = f"{part}{AGAIN}{number}"
        else:
            renamed[name] = part if name in _MODELS_OWN_DATA else with_new_call_ids(part, number, known)
    return renamed


def marks_in(parts: Iterable[str]) -> Iterator[str]:
    return (part for part in parts if not part.startswith(TEXT))


def conversation_in(parts: Sequence[str]) -> Conversation:
    """Parts have no order. Those that show progress stand as the model's turns, and all the text as one prompt."""
    text = "\n".join(sorted(part.removeprefix(TEXT) for part in parts if part.startswith(TEXT)))
    turns = (*(Turn("assistant", mark) for mark in sorted(marks_in(parts))), Turn("user", f"\n{text}"))
    return Conversation("", "", turns)


class _Reader:
    def __init__(self, arguments: object) -> None:
        self.parts: dict[str, None] = {}
        self._counts: Counter[str] = Counter()
        named = arguments if isinstance(arguments, Mapping) else {"": arguments}
        sent = [value for name, value in named.items() if not is_left_out(name, value) and name != "timeout"]
        for value in distinct(sent):
            self._read(value, 0)

    def _read(self, item: object, depth: int) -> None:
        if item is None or depth > _MAX_DEPTH:
            return
        if isinstance(item, str):
            self._add_text(item)
        elif isinstance(item, list | tuple):
            for each in item:
                self._read(each, depth + 1)
        elif _role(item) in _MODEL_ROLES:
            said = "".join(_texts(item, depth))
            if said:
                self._add_step(f"said: {short_hash(scrub_text(said))}")
        elif id := _answered_call(item):
            self._add_step(f"{'error' if _is_error(item) else 'result'}: {first_id(id)}")
        elif contents := _contents(item):
            self._read(contents, depth)
        else:
            self._add_text(json.dumps(plain(item), ensure_ascii=False, sort_keys=True))

    def _add_text(self, text: str) -> None:
        for line in filter(None, map(str.strip, scrub_text(text).split("\n"))):
            if len(line) > _MAX_PART_CHARS:
                line = f"{line[:_MAX_PART_CHARS]}... {short_hash(line)}"
            self.parts[TEXT + line] = None

    def _add_step(self, part: str) -> None:
        """A model may say the same twice, and some servers give every tool call the same id."""
        self._counts[part] += 1
        self.parts[part if self._counts[part] == 1 else f"{part} ({self._counts[part]})"] = None


def _field(item: object, name: str) -> object:
    value = item.get(name) if isinstance(item, Mapping) else attribute(item, name)
    return None if callable(value) else value


def _role(item: object) -> object:
    return next(filter(None, (_field(item, name) for name in ("role", "part_kind", "kind", "type"))), None)


def _contents(item: object) -> list[object]:
    return [value for name in _CONTENTS if (value := _field(item, name)) is not None]


def _texts(item: object, depth: int) -> list[str]:
    if isinstance(item, str):
        return [item]
    inner = item if isinstance(item, list | tuple) else _contents(item)[:1]
    return [text for each in inner for text in _texts(each, depth + 1)] if depth <= _MAX_DEPTH else []


def _answered_call(item: object) -> str | None:
    """The id of the tool call that `item` answers, if it does."""
    if _role(item) == "retry-prompt" and not _field(item, "tool_name"):
        return None  # pydantic-ai gives it a random id.
    gemini = _field(item, "function_response")
    ids = [_field(item, "tool_use_id"), _field(item, "tool_call_id"), _field(item, "call_id"), _field(gemini, "name")]
    return next((id for id in ids if isinstance(id, str)), None)


def _is_error(result: object) -> bool:
    return (
        _field(result, "is_error") is True
        or _field(result, "status") == "error"
        or _field(result, "outcome") not in (None, "success")
        or _field(result, "output") == CUT_OFF
        or _role(result) == "retry-prompt"
    )
