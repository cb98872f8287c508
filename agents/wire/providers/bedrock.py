"""Amazon Bedrock's Converse API. Its streams are in AWS's binary framing, and no fault cuts one."""

import re
import struct
from collections.abc import Iterator
from urllib.parse import unquote

from relevo.agents.wire.exchange import parse_json
from relevo.agents.wire.providers.conversation import Conversation, Reply, ToolCall, Turn, Usage
from relevo.agents.wire.providers.format import Json, Problem, as_json, conversation_from, first_half, text_of, unpaired

_PATH = re.compile(r"/model/(.+)/converse(?:-stream)?$")
_ERRORS = {
    "rate_limit": ("ThrottlingException", "Too many requests, please wait before trying again."),
    "crash": ("InternalServerException", "The system encountered an unexpected error during processing."),
    "denied": ("AccessDeniedException", "You don't have access to the model with the specified model ID."),
    "overflow": ("ValidationException", "Input is too long for requested model."),
    "invalid": ("ValidationException", ""),
}


def matches(path: str, body: Json) -> bool:
    return "messages" in body and bool(_PATH.search(path))


def conversation(path: str, body: Json) -> Conversation:
    turns = (turn for message in body["messages"] for turn in _turns(message))
    tools = (tool["toolSpec"]["name"] for tool in body.get("toolConfig", {}).get("tools", ()) if "toolSpec" in tool)
    return conversation_from(unquote(_PATH.findall(path)[0]), text_of(body.get("system")), turns, tools)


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


def history_error(body: Json, conversation: Conversation) -> str | None:
    calls, results = unpaired(conversation.turns)
    return f"toolUse and toolResult blocks do not pair up: {', '.join(calls + results)}" if calls or results else None


def events_of(body: bytes) -> list[Json]:
    """A frame has its size, its headers' size, a checksum, the headers, a JSON payload and another checksum."""
    events, start = [], 0
    while start + 12 <= len(body):
        size, header_size = struct.unpack_from(">II", body, start)
        events.append(parse_json(body[start + 12 + header_size : start + size - 4]) or {})
        start += max(size, 12)
    return events


def assemble(events: list[Json]) -> Json:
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
    blocks: list[Json] = document.get("output", {}).get("message", {}).get("content", [])
    return blocks


def reply(document: Json) -> Reply:
    said, stop, counts = _said(_blocks(document)), document.get("stopReason"), document.get("usage", {})
    read, written = counts.get("cacheReadInputTokens", 0), counts.get("cacheWriteInputTokens", 0)
    usage = Usage(counts.get("inputTokens", 0) + read + written, counts.get("outputTokens", 0), read, written)
    return Reply(None, said.text, said.calls, stop, stop in ("end_turn", "tool_use", "stop_sequence"), usage)


def shorten(document: Json, at_limit: bool) -> None:
    last = next(block for block in reversed(_blocks(document)) if block.get("text") or "toolUse" in block)
    if "toolUse" in last:
        last["toolUse"]["input"] = {}
    else:
        last["text"] = first_half(last["text"])
    if at_limit:
        document["stopReason"] = "max_tokens"


def use_up(body: Json, document: Json) -> None:
    if limit := body.get("inferenceConfig", {}).get("maxTokens"):
        document.setdefault("usage", {})["outputTokens"] = limit


def error(problem: Problem, message: str | None = None) -> Json:
    kind, usual = _ERRORS[problem]
    return {"__type": kind, "message": message or usual}
