"""Amazon Bedrock's Converse API. Its streams are in AWS's binary framing, and no fault cuts one."""

import struct
from collections.abc import Iterator

from relevo.agents.wire.exchange import parse_json
from relevo.agents.wire.providers.conversation import Conversation, ToolCall, Turn, conversation_from, unpaired
from relevo.agents.wire.providers.format import Format, Json, as_json, first_at, first_half, text_of


def _conversation(body: Json) -> Conversation:
    turns = (turn for message in body["messages"] for turn in _turns(message))
    tools = (tool["toolSpec"]["name"] for tool in body.get("toolConfig", {}).get("tools", ()) if "toolSpec" in tool)
    return conversation_from(text_of(body.get("system")), turns, tools)


def _turns(message: Json) -> Iterator[Turn]:
    blocks = message["content"]
    if message["role"] == "assistant":
        yield _said(blocks)
        return
    for result in filter(None, (block.get("toolResult") for block in blocks)):
        yield Turn("tool", text_of(result["content"]), answers=result["toolUseId"])
    if others := [block for block in blocks if not block.keys() & {"toolResult", "cachePoint"}]:
        yield Turn("user", text_of(others))


def _said(blocks: list[Json]) -> Turn:
    uses = filter(None, (block.get("toolUse") for block in blocks))
    calls = (ToolCall(use["toolUseId"], use["name"], as_json(use.get("input", {}))) for use in uses)
    return Turn("assistant", "".join(block.get("text", "") for block in blocks), tuple(calls))


def _history_error(body: Json, conversation: Conversation) -> str | None:
    calls, results = unpaired(conversation.turns)
    return f"toolUse and toolResult blocks do not pair up: {', '.join(calls + results)}" if calls or results else None


def aws_events_of(body: bytes) -> list[Json]:
    """A frame has its size, its headers' size, a checksum, the headers, a JSON payload and another checksum."""
    events, start = [], 0
    while start + 12 <= len(body):
        size, header_size = struct.unpack_from(">II", body, start)
        events.append(parse_json(body[start + 12 + header_size : start + size - 4]) or {})
        start += max(size, 12)
    return events


def _assemble(events: list[Json]) -> Json:
    document: Json = {}
    blocks: dict[int, Json] = {}
    for event in events:
        if "contentBlockIndex" not in event:
            document |= event
            continue
        block, delta = blocks.setdefault(event["contentBlockIndex"], event.get("start", {})), event.get("delta", {})
        block["text"] = block.get("text", "") + delta.get("text", "")
        if "toolUse" in delta:
            block["toolUse"]["input"] = block["toolUse"].get("input", "") + delta["toolUse"]["input"]
    return document | {"output": {"message": {"content": list(blocks.values())}}}


def _blocks(document: Json) -> list[Json]:
    return first_at(document, "output.message.content") or []


def _shorten(document: Json) -> None:
    last = next(block for block in reversed(_blocks(document)) if block.get("text") or "toolUse" in block)
    if "toolUse" in last:
        last["toolUse"]["input"] = {}
    else:
        last["text"] = first_half(last["text"])


BEDROCK = Format(
    provider="aws.bedrock",
    routes=[("/model/.+/converse(-stream)?", "messages")],
    finished=("end_turn", "tool_use", "stop_sequence"),
    at_limit={"stopReason": "max_tokens"},
    errors={
        "rate_limit": ("ThrottlingException", "Too many requests, please wait before trying again."),
        "crash": ("InternalServerException", "The system encountered an unexpected error during processing."),
        "denied": ("AccessDeniedException", "You don't have access to the model with the specified model ID."),
        "overflow": ("ValidationException", "Input is too long for requested model."),
        "invalid": ("ValidationException", ""),
    },
    error_body=lambda _, code, message: {"__type": code, "message": message},
    said=lambda document: _said(_blocks(document)),
    stop_reason=lambda document: document.get("stopReason"),
    conversation=_conversation,
    history_error=_history_error,
    assemble=_assemble,
    shorten=_shorten,
)
