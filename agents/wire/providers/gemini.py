"""Google's Gemini API, also on Vertex AI. It takes each field's name in camelCase or in snake_case."""

from collections.abc import Iterator
from typing import Any

from relevo.agents.wire.providers.conversation import Conversation, ToolCall, Turn, conversation_from
from relevo.agents.wire.providers.format import STATUSES, Format, Json, as_json, first_at, first_half, text_of

_TOO_LONG = "The input token count (1100000) exceeds the maximum number of tokens allowed (1048576)."
_UNANSWERED = "Please ensure that the number of function response parts is equal to the number of function call parts."


def _conversation(body: Json) -> Conversation:
    system = first_at(body, "systemInstruction.parts", "system_instruction.parts")
    turns = (turn for content in _listed(body["contents"]) for turn in _turns(content))
    declared = (first_at(tool, "functionDeclarations", "function_declarations") for tool in _listed(body.get("tools")))
    tools = (function["name"] for functions in declared for function in _listed(functions))
    return conversation_from(text_of(_listed(system)), turns, tools)


def _listed(value: Any) -> list[Any]:
    """A list of one may be sent as that one."""
    return value if isinstance(value, list) else [value] if value else []


def _turns(content: Json) -> Iterator[Turn]:
    parts = _listed(content.get("parts"))
    if content.get("role") == "model":
        yield _said(parts)
        return
    others = []
    for part in parts:
        if result := part.get("functionResponse") or part.get("function_response"):
            yield Turn("tool", as_json(result.get("response")), answers=result.get("id") or result["name"])
        else:
            others.append(part)
    if others:
        yield Turn("user", text_of(others))


def _said(parts: list[Json]) -> Turn:
    """A call that has no id is known by its name."""
    made = filter(None, (part.get("functionCall") or part.get("function_call") for part in parts))
    calls = (ToolCall(call.get("id") or call["name"], call["name"], as_json(call.get("args") or {})) for call in made)
    return Turn("assistant", "".join(part.get("text") or "" for part in parts if not part.get("thought")), tuple(calls))


def _history_error(body: Json, conversation: Conversation) -> str | None:
    """Gemini pairs calls and results by their number, and not by their ids."""
    if not body["contents"]:
        return "contents is not specified"
    waiting = 0
    for turn in conversation.turns:
        if turn.role == "tool":
            waiting -= 1
            if waiting < 0:
                return "Please ensure that function response turn comes immediately after a function call turn."
        elif waiting:
            return _UNANSWERED
        else:
            waiting = len(turn.calls)
    return _UNANSWERED if waiting and conversation.turns[-1].role == "tool" else None


def _assemble(events: list[Json]) -> Json:
    document: Json = {}
    candidate: Json = {}
    parts: list[Json] = []
    for event in events:
        document |= event
        candidate |= (event.get("candidates") or [{}])[0]
        for part in _parts(event):
            if parts and "text" in part and "text" in parts[-1] and part.get("thought") == parts[-1].get("thought"):
                parts[-1] |= part | {"text": parts[-1]["text"] + part["text"]}
            else:
                parts.append(part)
    return document | {"candidates": [candidate | {"content": {"role": "model", "parts": parts}}]}


def _parts(document: Json) -> list[Json]:
    return first_at(document, "candidates.0.content.parts") or []


def _shorten(document: Json) -> None:
    parts = _parts(document)
    while not (parts[-1].get("functionCall") or _said(parts[-1:]).text):
        parts.pop()
    if "text" in parts[-1]:
        parts[-1]["text"] = first_half(parts[-1]["text"])
    else:
        parts[-1] = {"text": ""}  # Gemini sends a call whole or not at all.


def _stream(document: Json) -> tuple[list[Json], list[Json | str]]:
    candidate = document["candidates"][0]
    unfinished = {name: value for name, value in candidate.items() if name != "finishReason"}
    last = candidate | {"content": {"role": "model", "parts": [{"text": ""}]}}
    return [document | {"candidates": [unfinished]}], [document | {"candidates": [last]}]


GEMINI = Format(
    provider="gcp.gemini",
    routes=[(":(generateContent|streamGenerateContent)", "contents")],
    finished=("STOP",),
    at_limit={"candidates.0.finishReason": "MAX_TOKENS"},
    errors={
        "rate_limit": ("RESOURCE_EXHAUSTED", "Resource has been exhausted (e.g. check quota)."),
        "crash": ("INTERNAL", "An internal error has occurred."),
        "denied": ("PERMISSION_DENIED", "The caller does not have permission."),
        "overflow": ("INVALID_ARGUMENT", _TOO_LONG),
        "invalid": ("INVALID_ARGUMENT", ""),
    },
    error_body=lambda problem, code, text: {"error": {"code": STATUSES[problem], "message": text, "status": code}},
    said=lambda document: _said(_parts(document)),
    stop_reason=lambda document: first_at(document, "candidates.0.finishReason", "promptFeedback.blockReason"),
    conversation=_conversation,
    history_error=_history_error,
    assemble=_assemble,
    shorten=_shorten,
    stream=_stream,
)
