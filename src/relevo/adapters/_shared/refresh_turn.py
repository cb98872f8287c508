"""Giving a new context its refreshes as a turn of tool calls.

Relevo writes one reply in the model's place, which asks for the stale reads. The framework runs them as it runs any
tool, so the user's dependencies, middleware and guardrails all apply.
"""

from collections.abc import Container
from typing import Any, NamedTuple

from relevo import Context
from relevo.agents.calls import PendingCall, short_hash
from relevo.agents.runtime import Refresh

NOT_REFRESHED = "There is no result. Call this tool again if you need it."


class AskedCall(NamedTuple):
    """A tool call as a model writes it, before any validation."""

    id: str
    name: str
    arguments: dict[str, Any]


class RefreshTurn:
    """The refreshes of one run. Each goes to the first agent that has its tool."""

    def __init__(self, ctx: Context) -> None:
        self._refresh = Refresh(ctx)
        self.waiting = [
            AskedCall(f"relevo_{short_hash(ctx.task, str(ctx.attempt))}_{number}", name, arguments)
            for number, (name, arguments) in enumerate(self._refresh.due(lambda _: True))
        ]
        self.ids = {use.id for use in self.waiting}

    def take(self, tools: Container[str]) -> list[AskedCall]:
        taken = [use for use in self.waiting if use.name in tools]
        self.waiting = [use for use in self.waiting if use not in taken]
        return taken

    async def run(self, call: PendingCall) -> Any:
        """A refresh that fails or does not fit has a note for its result."""
        if await self._refresh.run(call):
            return call.result
        return call.from_value(NOT_REFRESHED) if call.from_value else NOT_REFRESHED
