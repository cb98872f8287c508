"""Anthropic's Messages API, also on Vertex AI and Bedrock."""

from collections.abc import Iterator

from relevo.agents.wire.exchange import parse_json
from relevo.agents.wire.providers.conversation import Conversation, ToolCall, Turn, conversation_from, unpaired
from relevo.agents.wire.providers.format import Format, Json, as_json, first_at, first_half, text_of


def _conversation(body: Json) -> Conversation:
    turns = (turn for message in body["messages"] for turn in _turns(message))
    tools = (tool.get("name") or tool["type"] for tool in body.get("tools") or ())
    return conversation_from(text_of(body.get("system")), turns, tools)


def _blocks(message: Json) -> list[Json]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _turns(message: Json) -> Iterator[Turn]:
    if message["role"] == "assistant":
        yield _said(_blocks(message))
        return
    others: list[Json] = []
    for block in _blocks(message):
        if block["type"] != "tool_result":
            others.append(block)
            continue
        if others:
            yield Turn(message["role"], text_of(others))
            others = []
        yield Turn("tool", text_of(block.get("content")), answers=block["tool_use_id"])
    if others:
        yield Turn(message["role"], text_of(others))


def _said(blocks: list[Json]) -> Turn:
    calls = (
        ToolCall(each["id"], each["name"], as_json(each["input"])) for each in blocks if each["type"] == "tool_use"
    )
    return Turn("assistant", "".join(each["text"] for each in blocks if each["type"] == "text"), tuple(calls))


def _history_error(body: Json, conversation: Conversation) -> str | None:
    messages = body["messages"]
    if not messages:
        return "messages: at least one message is required"
    for index, message in enumerate(messages):
        if message["role"] == "system" or (message["role"] == "assistant" and message is messages[-1]):
            continue
        if not message["content"]:
            return f"messages.{index}: all messages must have non-empty content"
        for block in _blocks(message):
            if block["type"] == "text" and not block["text"].strip():
                return f"messages.{index}: text content blocks must contain non-whitespace text"
            if block["type"] == "tool_use" and not isinstance(block["input"], dict):
                return f"messages.{index}: tool_use.input: Input should be a valid dictionary"
            if block["type"] == "tool_result" and block.get("is_error") and not block.get("content"):
                return f"messages.{index}: tool_result: content cannot be empty if `is_error` is true"
    if any(len({call.id for call in turn.calls}) < len(turn.calls) for turn in conversation.turns):
        return "messages: `tool_use` ids must be unique"
    calls, results = unpaired(turn for turn in conversation.turns if turn.role != "system")
    if calls:
        return f"messages: `tool_use` ids were found without `tool_result` blocks immediately after: {', '.join(calls)}"
    return f"messages: unexpected `tool_use_id` found in `tool_result` blocks: {results[0]}" if results else None


def _assemble(events: list[Json]) -> Json:
    document: Json = {}
    blocks: dict[int, Json] = {}
    inputs: dict[int, str] = {}
    for event in events:
        kind, index = event.get("type"), event.get("index", 0)
        if kind == "message_start":
            document = event["message"]
        elif kind == "content_block_start":
            blocks[index] = event["content_block"]
        elif kind == "content_block_delta":
            delta = event["delta"]
            if delta["type"] == "input_json_delta":
                inputs[index] = inputs.get(index, "") + delta["partial_json"]
            for name in {"text", "thinking", "signature"} & delta.keys():
                blocks[index][name] = blocks[index].get(name, "") + delta[name]
        elif kind == "message_delta":
            counts = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
            document |= event["delta"] | {"usage": document.get("usage", {}) | counts}
    for index, text in inputs.items():
        if text:
            blocks[index]["input"] = text if (whole := parse_json(text)) is None else whole
    return document | {"content": [*document.get("content", ()), *blocks.values()]}


def _is_summed(document: Json) -> bool:
    uses, iterations = first_at(document, "usage.server_tool_use") or {}, first_at(document, "usage.iterations") or ()
    has_run_tools = any(block["type"] in ("server_tool_use", "mcp_tool_use") for block in document["content"])
    return has_run_tools or any(uses.values()) or len(iterations) > 1


def _shorten(document: Json) -> None:
    blocks = document["content"]
    while blocks[-1]["type"] != "tool_use" and not blocks[-1].get("text"):
        blocks.pop()
    if blocks[-1]["type"] == "text":
        blocks[-1]["text"] = first_half(blocks[-1]["text"])
    else:  # The input stays an object, with only the fields that were complete.
        fields = list(blocks[-1]["input"].items())
        blocks[-1]["input"] = dict(fields[: len(fields) // 2])


def _stream(document: Json) -> tuple[list[Json], list[Json | str]]:
    events: list[Json] = [{"type": "message_start", "message": document | {"content": [], "stop_reason": None}}]
    for index, block in enumerate(document["content"]):
        delta = None
        if block["type"] == "text":
            block, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        elif block["type"] == "tool_use":
            text = as_json(block["input"])
            is_cut = block is document["content"][-1]
            block, delta = (
                block | {"input": {}},
                {"type": "input_json_delta", "partial_json": text[:-1] if is_cut else text},
            )
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        if delta:
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": document["stop_reason"], "stop_sequence": document.get("stop_sequence")}
    last = {"type": "message_delta", "delta": stop, "usage": document.get("usage", {})}
    return events[:-1], [events[-1], last, {"type": "message_stop"}]


ANTHROPIC = Format(
    provider="anthropic",
    routes=[("/messages", "messages", "model"), ("", "messages", "anthropic_version")],
    finished=("end_turn", "tool_use", "stop_sequence"),
    at_limit={"stop_reason": "max_tokens"},
    errors={
        "rate_limit": ("rate_limit_error", "This request would exceed the rate limit for your organization."),
        "crash": ("api_error", "Internal server error"),
        "denied": ("permission_error", "Your API key does not have permission to use the specified resource."),
        "overflow": ("invalid_request_error", "prompt is too long: 215000 tokens > 200000 maximum"),
        "invalid": ("invalid_request_error", ""),
    },
    error_body=lambda _, code, message: {"type": "error", "error": {"type": code, "message": message}},
    said=lambda document: _said(document["content"]),
    stop_reason=lambda document: document.get("stop_reason"),
    is_summed=_is_summed,
    conversation=_conversation,
    history_error=_history_error,
    assemble=_assemble,
    shorten=_shorten,
    stream=_stream,
)
