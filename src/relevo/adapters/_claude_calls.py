"""Work that runs in Claude Code's own process, as calls that are begun and ended by what that process reports."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio

from relevo import Context, ToolError
from relevo.adapters._shared.calls import Repeat
from relevo.agents.calls import Invocation
from relevo.agents.runtime import begin_call, end_call

T = TypeVar("T")


class RemoteCalls:
    """The open calls of one attempt, by Claude Code's ids. Cancelling `scope` ends the conversation."""

    def __init__(self, ctx: Context, scope: anyio.CancelScope) -> None:
        self.fatal: BaseException | None = None
        self._ctx = ctx
        self._scope = scope
        self._open: dict[str, Invocation] = {}

    async def begin(self, id: str, name: str, identity: object = None, **terms: Any) -> str | None:
        """Begins a call. If its work must not be done, as when it repeats an effect, returns the reason."""
        if self._scope.cancel_called:
            return "The attempt has ended."
        call = Invocation(name, None, (identity,), **terms)
        await begin_call(self._ctx, call)
        if call.is_answered:
            return str(Repeat(call.result))
        self._open[id] = call
        return None

    async def end(self, id: str, result: str | ToolError = "") -> None:
        """Ends a call, if it is open."""
        call = self._open.pop(id, None)
        if call and isinstance(result, ToolError):
            await end_call(self._ctx, call, error=result)
        elif call:
            await end_call(self._ctx, call, result)

    async def guard(self, work: Callable[[], Awaitable[T]]) -> T | None:
        """Makes an exception end the attempt. The SDK would hand it to the model."""
        try:
            return await work()
        except Exception as error:
            self.fatal = self.fatal or error
            self._scope.cancel()
            return None
