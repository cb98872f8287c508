"""Work that runs in Claude Code's own process, mirrored as calls: begun and ended by what that process reports."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from relevo import Context, ToolError
from relevo.adapters._shared.calls import Repeat

T = TypeVar("T")


@dataclass
class _Call:
    refusal: str | None = "The attempt has ended."
    """Why the work must not go ahead. None once it may."""
    result: str | ToolError = ""
    decided: anyio.Event = field(default_factory=anyio.Event)
    finished: anyio.Event = field(default_factory=anyio.Event)
    recorded: anyio.Event = field(default_factory=anyio.Event)


class RemoteCalls:
    def __init__(self, ctx: Context, group: TaskGroup) -> None:
        self.fatal: Exception | None = None
        self._ctx = ctx
        self._group = group
        self._open: dict[str, _Call] = {}

    async def begin(self, id: str, name: str, identity: object = None, **terms: Any) -> str | None:
        """Begins a call. If its work must not be done, as when it repeats an effect, returns the reason."""
        call = _Call()
        if not self._group.cancel_scope.cancel_called:
            self._open[id] = call
            self._group.start_soon(self.guard, lambda: self._mirror(call, name, identity, terms), name=name)
            await call.decided.wait()
        return call.refusal

    async def end(self, id: str, result: str | ToolError = "") -> None:
        """Ends a call if it is open, and waits until the ledger has that, for the next call may depend on it."""
        if call := self._open.pop(id, None):
            call.result = result
            call.finished.set()
            await call.recorded.wait()

    async def guard(self, work: Callable[[], Awaitable[T]]) -> T | None:
        """Makes an exception end the attempt. The SDK would hand it to the model, or a task group wrap it."""
        try:
            return await work()
        except Exception as error:
            self.fatal = self.fatal or error
            self._group.cancel_scope.cancel()
            return None

    async def _mirror(self, call: _Call, name: str, identity: object, terms: dict[str, Any]) -> None:
        async def wait_for_result(_identity: object) -> str:
            call.refusal = None
            call.decided.set()
            await call.finished.wait()
            if isinstance(call.result, ToolError):
                raise call.result
            return call.result

        try:
            result = await self._ctx.call(name, wait_for_result, identity, **terms)
            if not call.decided.is_set():
                call.refusal = str(Repeat(result))
        except ToolError as error:
            if error is not call.result:  # The model has been told of its own tool's failure, and goes on.
                raise
        finally:
            call.decided.set()
            call.recorded.set()
