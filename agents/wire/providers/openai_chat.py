"""OpenAI's Chat Completions API, also on Azure and on the many servers that copy it."""

from typing import Any

from relevo.agents.wire.providers.conversation import Conversation, Reply, ToolCall, Turn, Usage
from relevo.agents.wire.providers.format import Json, Problem, as_json, conversation_from, first_half, text_of, unpaired

_FINISHED = ("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence")
_ERRORS = {
    "rate_limit": ("requests", "rate_limit_exceeded", "Rate limit reached for requests. Please try again later."),
    "crash": ("server_error", None, "The server had an error while processing your request."),
    "denied": ("invalid_request_error", "permission_denied", "You do not have access to this model."),
    "overflow": (
        "invalid_request_error",
        "context_length_exceeded",
        "This model's maximum context length is 128000 tokens. However, your messages resulted in 131000 tokens. "
        "Please reduce the length of the messages.",
    ),
    "invalid": ("invalid_request_error", None, ""),
}


def matches(path: str, body: Json) -> bool:
    return path.endswith("/chat/completions") and "messages" in body


def conversation(path: str, body: Json) -> Conversation:
    tools = (_function(tool).get("name") or tool["type"] for tool in body.get("tools") or ())
    return conversation_from(body.get("model"), "", map(_turn, body["messages"]), tools)


def _function(holder: Json) -> Json:
    return holder.get("function") or holder.get("custom") or {}


def _turn(message: Json) -> Turn:
    role, content = message.get("role", "assistant"), message.get("content")
    if role == "assistant":
        if isinstance(content, list):  # Some servers put the model's thinking here too.
            content = [part for part in content if part.get("type") == "text"]
        return Turn("assistant", text_of(content, ""), tuple(map(_call, message.get("tool_calls") or ())))
    if role == "tool":
        return Turn("tool", text_of(content), answers=message.get("tool_call_id"))
    return Turn("system" if role in ("system", "developer") else "user", text_of(content))


def _call(call: Json) -> ToolCall:
    function = _function(call)
    arguments = function.get("arguments") or function.get("input") or ""
    return ToolCall(call.get("id") or "", function.get("name") or "", as_json(arguments))


def history_error(body: Json, conversation: Conversation) -> str | None:
    if not body["messages"]:
        return "Invalid 'messages': empty array."
    for index, message in enumerate(body["messages"]):
        if message.get("content") is None and not any(
            map(message.get, ("tool_calls", "function_call", "audio", "refusal"))
        ):
            return f"Invalid value for 'messages[{index}].content': expected a string, got null."
    calls, results = unpaired(map(_turn, body["messages"]))
    if calls:
        return (
            "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
            f"'tool_call_id'. The following tool_call_ids did not have response messages: {', '.join(calls)}"
        )
    return "Messages with role 'tool' must be a response to a preceding message with 'tool_calls'." if results else None


def assemble(events: list[Json]) -> Json:
    document: Json = {}
    texts, refusal, stop = [], "", None
    calls: dict[Any, Json] = {}
    for event in events:
        document |= {name: value for name, value in event.items() if value}
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            delta, stop = choice.get("delta") or {}, choice.get("finish_reason") or stop
            texts.append(_turn({"content": delta.get("content")}).text)
            refusal += delta.get("refusal") or ""
            for part in delta.get("tool_calls") or ():
                more = _call(part)
                empty = {"id": more.id, "type": "function", "function": {"name": "", "arguments": ""}}
                function = calls.setdefault(part.get("index", more.id), empty)["function"]
                function["name"] = function["name"] or more.name
                function["arguments"] += more.arguments
    message = {"role": "assistant", "content": "".join(texts) or None, "tool_calls": list(calls.values())}
    message |= {"refusal": refusal} if refusal else {}
    return document | {"choices": [{"index": 0, "message": message, "finish_reason": stop}]}


def reply(document: Json) -> Reply:
    choice = document["choices"][0]
    counts = document.get("usage") or (document.get("x_groq") or {}).get("usage") or {}
    said = _turn(choice["message"])
    stop = "refusal" if choice["message"].get("refusal") else choice.get("finish_reason")
    details = counts.get("prompt_tokens_details") or {}
    cached = (details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0)
    usage = Usage(counts.get("prompt_tokens") or 0, counts.get("completion_tokens") or 0, *cached)
    return Reply(
        document.get("id"), said.text, said.calls, stop, stop in _FINISHED and not document.get("error"), usage
    )


def shorten(document: Json, at_limit: bool) -> None:
    choice = document["choices"][0]
    message = choice["message"]
    if message.get("tool_calls"):
        function = _function(message["tool_calls"][-1])
        name = "input" if "input" in function else "arguments"
        function[name] = first_half(_call(message["tool_calls"][-1]).arguments)
    else:
        message["content"] = first_half(_turn(message).text)
    if at_limit:
        choice["finish_reason"] = "length"


def use_up(body: Json, document: Json) -> None:
    if (limit := body.get("max_completion_tokens") or body.get("max_tokens")) and (counts := document.get("usage")):
        counts |= {"completion_tokens": limit, "total_tokens": (counts.get("prompt_tokens") or 0) + limit}


def stream(document: Json) -> tuple[list[Json], list[Json | str]]:
    choice = document["choices"][0]
    common = {name: value for name, value in document.items() if name != "usage"}

    def event(delta: Json, stop: str | None = None) -> Json:
        return common | {"choices": [{"index": 0, "delta": delta, "finish_reason": stop}]}

    message = choice["message"]
    events = [event({"role": "assistant", "content": message["content"]})]
    events += [event({"tool_calls": [call | {"index": index}]}) for index, call in enumerate(message["tool_calls"])]
    usage: list[Json] = [document | {"choices": []}] if "usage" in document else []
    return events, [event({}, choice["finish_reason"]), *usage, "[DONE]"]


def error(problem: Problem, message: str | None = None) -> Json:
    kind, code, usual = _ERRORS[problem]
    return {"error": {"message": message or usual, "type": kind, "param": None, "code": code}}
