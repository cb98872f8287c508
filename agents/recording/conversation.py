"""A model request as a set of parts, whatever its provider or framework.

| Part           | Stands for                                                       |
|----------------|------------------------------------------------------------------|
| `text: ...`    | a line of a prompt, or a setting such as the model's name        |
| `said: DIGEST` | the text of an earlier reply                                     |
| `result: ID`   | a tool call has its result. What the result was does not count   |
| `error: ID`    | a tool call failed, or was cut off                               |

All but `text` show how far the conversation has got. Times, message ids and the lines of a summary are left out, as
they differ from one run to the next.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping

from relevo.agents.calls import short_hash
from relevo.agents.errors import attribute
from relevo.agents.recording.data import distinct, is_left_out, plain
from relevo.agents.session import is_summary_line
from relevo.schemas.secrets import scrub_text

CUT_OFF = "This call was cut off before it returned. It may or may not have run."
"""For an adapter to put in place of a result, where its provider has no way to mark an error."""

GO_ON = "Go on with the work that you were given above."
"""For an adapter to send in place of a prompt that the conversation has. That prompt still counts as its last."""

TEXT = "text: "
SAID = "said: "
AGAIN = "_again"
"""Follows the id of a tool call that a replayed model asks for a second time, with a number."""

_MAX_PART_CHARS = 500
_MAX_DEPTH = 20
_MODEL_ROLES = ("assistant", "ai", "AIMessageChunk", "model", "response", "function_call", "reasoning")
_USER_ROLES = ("user", "human", "user-prompt")
_CONTENTS = ("instructions", "messages", "content", "parts", "text")


class Conversation:
    """The parts of one request, which is given as its arguments."""

    def __init__(self, arguments: object) -> None:
        self.parts: dict[str, None] = {}
        self.prompt: str | None = None
        """A digest of the first line of its last prompt."""
        self.last_result: str | None = None
        """The id of its last tool result, unless a prompt follows that."""
        self._counts: Counter[str] = Counter()
        self._is_prompt_beginning = False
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
                self._add_step(SAID + short_hash(scrub_text(said)))
        elif id := _answered_call(item):
            self.last_result = re.sub(rf"{AGAIN}\d+$", "", id)
            self._is_prompt_beginning = False
            self._add_step(f"{'error' if _is_error(item) else 'result'}: {self.last_result}")
        elif contents := _contents(item):
            if _role(item) in _USER_ROLES:
                self._is_prompt_beginning = True
            self._read(contents, depth)
        else:
            self._add_text(json.dumps(plain(item), ensure_ascii=False, sort_keys=True))

    def _add_text(self, text: str) -> None:
        for line in map(str.strip, scrub_text(text).split("\n")):
            if not line or is_summary_line(line):
                continue
            if self._is_prompt_beginning:
                self.last_result, self._is_prompt_beginning = None, False
                if line != GO_ON:
                    self.prompt = short_hash(line)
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
