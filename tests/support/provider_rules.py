"""What the providers demand of a request. Each API's messages become one list of steps, and one check reads that."""

import re
from collections import Counter


class BrokenRule(Exception):
    """The provider would answer this request with a 400."""


def _require(condition, rule):
    if not condition:
        raise BrokenRule(rule)


def _require_unique(values, what):
    repeated = [value for value, count in Counter(values).items() if count > 1]
    _require(not repeated, f"{what} must be unique: {repeated}")


def _check_tool_names(names):
    _require_unique(names, "tool names")
    for name in names:
        _require(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), f"the tool name {name!r} is not allowed")


def _check_pairing(steps):
    """Steps are ("call", id), ("result", id), or ("message", None), which no call may be left open across."""
    _require_unique([call_id for step, call_id in steps if step == "call"], "tool call ids")
    waiting = []
    for step, call_id in [*steps, ("message", None)]:
        if step == "call":
            waiting.append(call_id)
        elif step == "result":
            _require(call_id in waiting, f"the tool result {call_id} answers no open call")
            waiting.remove(call_id)
        else:
            _require(not waiting, f"the tool calls {waiting} must be answered right after they are made")


def _anthropic(request):
    _check_tool_names([tool["name"] for tool in request.get("tools", ())])
    messages = [message for message in request["messages"] if message["role"] != "system"]
    _require(messages, "at least one message is required")
    steps, previous_role = [], None
    for message in messages:
        role, blocks = message["role"], message["content"]
        _require(blocks or (message is messages[-1] and role == "assistant"), "a message must have content")
        if blocks and isinstance(blocks, str):
            blocks = [{"type": "text", "text": blocks}]
        # Messages in a row from one role count as one.
        if role == "assistant" and previous_role != role:
            steps.append(("message", None))
        previous_role = role
        for block in blocks:
            _require(block["type"] != "text" or block["text"].strip(), "a text block must not be blank")
            if block["type"] == "tool_use":
                _require(isinstance(block["input"], dict), "a tool's input must be an object")
                steps.append(("call", block["id"]))
            elif block["type"] == "tool_result":
                _require(role == "user", "a tool result must be in a user message")
                _require(block.get("content") or not block.get("is_error"), "an error result must have content")
                steps.append(("result", block["tool_use_id"]))
            elif role == "user":
                steps.append(("message", None))
    _check_pairing(steps)


def _chat(request):
    _check_tool_names([tool["function"]["name"] for tool in request.get("tools", ())])
    _require(request["messages"], "at least one message is required")
    steps = []
    for message in request["messages"]:
        calls = message.get("tool_calls") or ()
        _require(message.get("tool_calls") != [], "tool_calls must not be an empty list")
        _require(calls or message.get("content") not in (None, []), "a message must have content")
        if message["role"] == "tool":
            steps.append(("result", message["tool_call_id"]))
        else:
            steps.append(("message", None))
            steps += [("call", call["id"]) for call in calls]
    _check_pairing(steps)


def _responses(request):
    _check_tool_names([tool["name"] for tool in request.get("tools", ()) if tool["type"] == "function"])
    is_continued = request.get("previous_response_id") or request.get("conversation")
    items = request.get("input")
    _require(items or is_continued, "input is required")
    if not isinstance(items, list):
        return
    _require_unique([item["id"] for item in items if item.get("id")], "item ids")
    steps = []
    for item in items:
        if item.get("type") == "function_call":
            steps.append(("call", item["call_id"]))
        elif item.get("type") == "function_call_output":
            # The server holds the earlier part of a continued conversation, and its calls.
            if is_continued and ("call", item["call_id"]) not in steps:
                steps.append(("call", item["call_id"]))
            steps.append(("result", item["call_id"]))
        elif item.get("role") == "user":
            steps.append(("message", None))
    _check_pairing(steps)


RULES = {"anthropic": _anthropic, "chat": _chat, "responses": _responses}
