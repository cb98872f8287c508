"""Telling what a message is, in any provider's or framework's shape, as a dict or as an object."""

from relevo.agents.values import field_of

_REPLY_LABELS = ("assistant", "model", "ai", "response", "reasoning", "function_call")
_CALL_FIELDS = ("name", "tool_name", "function_call", "toolUse")
"""Of the blocks of a reply, only a tool call has one of these."""


def is_reply(item: object) -> bool:
    """Whether it is a model's message."""
    return any(field_of(item, name) in _REPLY_LABELS for name in ("role", "type", "kind"))


def asks_for_tools(reply: object) -> bool:
    if field_of(reply, "tool_calls") or field_of(reply, "type") == "function_call":
        return True
    blocks = field_of(reply, "content") or field_of(reply, "parts")
    return isinstance(blocks, list) and any(field_of(block, name) for block in blocks for name in _CALL_FIELDS)
