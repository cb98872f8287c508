"""A framework's list of messages, kept in a session's append-only history."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from relevo import Context

M = TypeVar("M")


class MessageLog:
    """Each item says how many messages to keep and which to add, since a framework may trim or rewrite its list."""

    def __init__(self, ctx: Context, adapter: str) -> None:
        self.messages: list[Any] = []
        """As JSON."""
        self._followed: list[Any] = []
        """The framework's objects that the first of `messages` were made from."""
        self._ctx = ctx
        self._adapter = adapter
        for item in remembered(ctx, adapter):
            self.messages[item["keep"] :] = item["add"]

    def update(self, messages: list[Any]) -> None:
        """Takes the whole conversation, as JSON."""
        self._followed = []
        self._replace_from(0, messages)

    def follow(self, messages: Sequence[M], as_json: Callable[[list[M]], list[Any]]) -> None:
        """Takes the framework's own messages, and converts only those that are not the very objects it had before.

        The last of those is converted again, as a framework may still have been filling it in. An earlier message that
        is changed in place goes unseen until the next `update`. `as_json` gives one item for each message.
        """
        start = min(_shared_length(self._followed, messages, operator.is_), max(0, len(self._followed) - 1))
        self._replace_from(start, as_json(list(messages[start:])))
        self._followed = list(messages)

    def append(self, message: Any) -> None:
        """Adds one message, as JSON, that the framework's list does not have yet."""
        self._replace_from(len(self.messages), [message])

    def _replace_from(self, start: int, tail: list[Any]) -> None:
        same = _shared_length(self.messages[start:], tail, operator.eq)
        keep, add = start + same, tail[same:]
        if add or keep < len(self.messages):
            self._ctx.remember({"adapter": self._adapter, "keep": keep, "add": add})
            self.messages[keep:] = add


def _shared_length(old: Sequence[Any], new: Sequence[Any], is_same: Callable[[Any, Any], bool]) -> int:
    """How many items two lists start with in common."""
    matches = [*map(is_same, old, new), False]
    return matches.index(False)


def remembered(ctx: Context, adapter: str) -> list[dict[str, Any]]:
    """One adapter's items. Agents of several kinds may take turns in a session."""
    return [item for item in ctx.history if isinstance(item, dict) and item.get("adapter") == adapter]
