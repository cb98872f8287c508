"""Google's Gemini API, also on Vertex AI. It takes each field's name in camelCase or in snake_case."""

import re
from collections.abc import Iterator
from typing import Any

from relevo.agents.wire.providers.conversation import Conversation, Reply, ToolCall, Turn, Usage
from relevo.agents.wire.providers.format import STATUSES, Json, Problem, as_json, conversation_from, first_half, text_of

_PATH = re.compile(r"([^/]+):(?:generateContent|streamGenerateContent)$")
_UNANSWERED = "Please ensure that the number of function response parts is equal to the number of function call parts."
_ERRORS = {
    "rate_limit": ("RESOURCE_EXHAUSTED", "Resource has been exhausted (e.g. check quota)."),
    "crash": ("INTERNAL", "An internal error has occurred."),
    "denied": ("PERMISSION_DENIED", "The caller does not have permission."),
    "overflow": (
        "INVALID_ARGUMENT",
        "The input token count (1100000) exceeds the maximum number of tokens allowed (1048576).",
    ),
    "invalid": ("INVALID_ARGUMENT", ""),
}


def matches(path: str, body: Json) -> bool:
    return "contents" in body and bool(_PATH.search(path))


def conversation(path: str, body: Json) -> Conversation:
    system = body.get("systemInstruction") or body.get("system_instruction") or {}
    turns = (turn for content in _listed(body["contents"]) for turn in _turns(content))
    declared = (
        tool.get("functionDeclarations") or tool.get("function_declarations") for tool in _listed(body.get("tools"))
    )
    tools = (function["name"] for functions in declared for function in _listed(functions))
    return conversation_from(_PATH.findall(path)[0], text_of(_listed(system.get("parts"))), turns, tools)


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


def history_error(body: Json, conversation: Conversation) -> str | None:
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


def assemble(events: list[Json]) -> Json:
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
    return ((document.get("candidates") or [{}])[0].get("content") or {}).get("parts") or []


def reply(document: Json) -> Reply:
    said, counts = _said(_parts(document)), document.get("usageMetadata") or {}
    stop = (document.get("candidates") or [{}])[0].get("finishReason")
    stop = stop or (document.get("promptFeedback") or {}).get("blockReason")
    output = counts.get("candidatesTokenCount", 0) + counts.get("thoughtsTokenCount", 0)
    usage = Usage(counts.get("promptTokenCount", 0), output, counts.get("cachedContentTokenCount", 0))
    return Reply(document.get("responseId"), said.text, said.calls, stop, stop == "STOP", usage)


def shorten(document: Json, at_limit: bool) -> None:
    parts = _parts(document)
    while not (parts[-1].get("functionCall") or _said(parts[-1:]).text):
        parts.pop()
    if "text" in parts[-1]:
        parts[-1]["text"] = first_half(parts[-1]["text"])
    else:
        parts[-1] = {"text": ""}  # Gemini sends a call whole or not at all.
    if at_limit:
        document["candidates"][0]["finishReason"] = "MAX_TOKENS"


def use_up(body: Json, document: Json) -> None:
    config = body.get("generationConfig") or body.get("generation_config") or {}
    limit, counts = config.get("maxOutputTokens") or config.get("max_output_tokens"), document.get("usageMetadata")
    if limit and counts:
        counts["candidatesTokenCount"] = max(limit - counts.get("thoughtsTokenCount", 0), 0)
        counts["totalTokenCount"] = counts.get("promptTokenCount", 0) + limit


def stream(document: Json) -> tuple[list[Json], list[Json | str]]:
    candidate = document["candidates"][0]
    unfinished = {name: value for name, value in candidate.items() if name != "finishReason"}
    last = candidate | {"content": {"role": "model", "parts": [{"text": ""}]}}
    return [document | {"candidates": [unfinished]}], [document | {"candidates": [last]}]


def error(problem: Problem, message: str | None = None) -> Json:
    status, usual = _ERRORS[problem]
    return {"error": {"code": STATUSES[problem], "message": message or usual, "status": status}}
