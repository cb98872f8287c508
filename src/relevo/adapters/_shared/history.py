"""Conversations, kept in a session's append-only history.

Each item of ours has the key of its conversation under "adapter". The session's main conversation has the adapter's
name as its key, and goes on from task to task. A further agent in a body gets its own key, such as "langgraph#2".
"""

import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from relevo import Context
from relevo.agents.calls import short_hash
from relevo.schemas.text import encodable

M = TypeVar("M")

_finished: ContextVar[tuple["ConversationKey", ...]] = ContextVar("relevo_finished_conversations", default=())


class ConversationKey:
    """Finds the conversation for one run of an agent. The first rule that applies decides:

    1. The same agent has just finished a run in this body: that run's conversation.
    2. An earlier attempt of the task had a run with the same prompt or `label`: that of the most alike.
    3. It is the task's first run: the main conversation.
    4. A new one.
    """

    def __init__(self, ctx: Context, adapter: str, agent: object, prompt: str, label: str = "") -> None:
        self.work = short_hash(encodable(f"{ctx.task}\n{prompt}"))
        self._owner: tuple[Context, object] | None = ctx, agent
        runs = remembered(ctx, f"{adapter}/runs")
        ours = [run for run in runs if run["task"] == ctx.task]
        taken = {run["key"] for run in ours if run["attempt"] == ctx.attempt}
        free = [run for run in ours if run["key"] not in taken]
        alike = [run for run in free if run["work"] == self.work or run["label"] == label]
        again = max(alike, key=lambda run: (run["work"] == self.work, run["label"] == label), default=None)
        self.name: str = again["key"] if again else f"{adapter}#{len(runs) + 1}" if ours else adapter
        for earlier in _finished.get():
            if earlier._owner and earlier._owner[0] is ctx and earlier._owner[1] is agent:
                self.name, earlier._owner = earlier.name, None  # Only one of several runs side by side may have it.
        where = {"task": ctx.task, "attempt": ctx.attempt, "label": label}
        ctx.remember({"adapter": f"{adapter}/runs", "key": self.name, "work": self.work, **where})

    def finish(self) -> None:
        """Call it in the body's own task."""
        _finished.set((*(each for each in _finished.get() if each._owner), self))


class MessageLog:
    """Each item says how many messages to keep and which to add, since a framework may trim or rewrite its list."""

    def __init__(self, ctx: Context, key: str) -> None:
        self.messages: list[Any] = []
        """As JSON."""
        self._followed: list[Any] = []
        """The framework's objects that the first of `messages` were made from."""
        self._ctx = ctx
        self._key = key
        for item in remembered(ctx, key):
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
            self._ctx.remember({"adapter": self._key, "keep": keep, "add": add})
            self.messages[keep:] = add


def _shared_length(old: Sequence[Any], new: Sequence[Any], is_same: Callable[[Any, Any], bool]) -> int:
    """How many items two lists start with in common."""
    matches = [*map(is_same, old, new), False]
    return matches.index(False)


def remembered(ctx: Context, key: str) -> list[dict[str, Any]]:
    return [item for item in ctx.history if isinstance(item, dict) and item.get("adapter") == key]
