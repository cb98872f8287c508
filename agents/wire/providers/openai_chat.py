"""OpenAI's Chat Completions API, also on Azure and on the many servers that copy it."""

from typing import Any

from relevo.agents.wire.providers.conversation import Conversation, ToolCall, Turn, conversation_from, unpaired
from relevo.agents.wire.providers.format import Format, Json, as_json, first_at, first_half, text_of

_TOO_LONG = (
    "This model's maximum context length is 128000 tokens. However, your messages resulted in 131000 tokens. "
    "Please reduce the length of the messages."
)
_ERROR_TYPES = {"rate_limit": "requests", "crash": "server_error"}


def _conversation(body: Json) -> Conversation:
    tools = (_function(tool).get("name") or tool["type"] for tool in body.get("tools") or ())
    return conversation_from("", map(_turn, body["messages"]), tools)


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


def _history_error(body: Json, conversation: Conversation) -> str | None:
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


def _assemble(events: list[Json]) -> Json:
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


def _stop_reason(document: Json) -> str | None:
    if first_at(document, "choices.0.message.refusal"):
        return "refusal"
    return "error" if document.get("error") else first_at(document, "choices.0.finish_reason")


def _shorten(document: Json) -> None:
    message = document["choices"][0]["message"]
    if message.get("tool_calls"):
        function = _function(message["tool_calls"][-1])
        name = "input" if "input" in function else "arguments"
        function[name] = first_half(_call(message["tool_calls"][-1]).arguments)
    else:
        message["content"] = first_half(_turn(message).text)


def _stream(document: Json) -> tuple[list[Json], list[Json | str]]:
    choice = document["choices"][0]
    common = {name: value for name, value in document.items() if name != "usage"}

    def event(delta: Json, stop: str | None = None) -> Json:
        return common | {"choices": [{"index": 0, "delta": delta, "finish_reason": stop}]}

    message = choice["message"]
    events = [event({"role": "assistant", "content": message["content"]})]
    events += [event({"tool_calls": [call | {"index": index}]}) for index, call in enumerate(message["tool_calls"])]
    usage: list[Json] = [document | {"choices": []}] if "usage" in document else []
    return events, [event({}, choice["finish_reason"]), *usage, "[DONE]"]


def _error_body(problem: str, code: str, message: str) -> Json:
    kind = _ERROR_TYPES.get(problem, "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": None, "code": code or None}}


CHAT = Format(
    provider="openai",
    routes=[("/chat/completions", "messages")],
    finished=("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence"),
    at_limit={"choices.0.finish_reason": "length"},
    errors={
        "rate_limit": ("rate_limit_exceeded", "Rate limit reached for requests. Please try again later."),
        "crash": ("", "The server had an error while processing your request."),
        "denied": ("permission_denied", "You do not have access to this model."),
        "overflow": ("context_length_exceeded", _TOO_LONG),
        "invalid": ("", ""),
    },
    error_body=_error_body,
    said=lambda document: _turn(document["choices"][0]["message"]),
    stop_reason=_stop_reason,
    conversation=_conversation,
    history_error=_history_error,
    assemble=_assemble,
    shorten=_shorten,
    stream=_stream,
)
