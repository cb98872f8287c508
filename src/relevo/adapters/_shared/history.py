"""A framework's list of messages, kept in a session's append-only history."""

from typing import Any

from relevo import Context


class Transcript:
    """Each item says how many messages to keep and which to add, since a framework may trim or rewrite its list."""

    def __init__(self, ctx: Context, adapter: str) -> None:
        self.messages: list[Any] = []
        """As JSON."""
        self._ctx = ctx
        self._adapter = adapter
        for item in remembered(ctx, adapter):
            self.messages[item["keep"] :] = item["add"]

    def update(self, messages: list[Any]) -> None:
        if messages != self.messages:
            pairs = list(zip(self.messages, messages, strict=False))
            keep = next((place for place, (old, new) in enumerate(pairs) if old != new), len(pairs))
            self._ctx.remember({"adapter": self._adapter, "keep": keep, "add": messages[keep:]})
            self.messages = messages


def remembered(ctx: Context, adapter: str) -> list[dict[str, Any]]:
    """One adapter's items. Agents of several kinds may take turns in a session."""
    return [item for item in ctx.history if isinstance(item, dict) and item.get("adapter") == adapter]


def grow_context(ctx: Context, tokens: int) -> None:
    """Counts a request after which the provider puts the whole context at `tokens`."""
    ctx.spend(max(0, tokens - ctx.tokens))
