"""Work that runs in Claude Code's own process, as calls that are begun and ended by what that process reports.

The SDK runs each hook in a task of its own, and hands what it raises to the model. So every callback runs under
`guard`, which keeps the exception for the body to raise. After that no call begins, and the conversation is cancelled
as soon as no effect is in flight.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import anyio

from relevo import Context, ToolError
from relevo.adapters._shared.framework_run import Repeat
from relevo.agents.calls import PendingCall
from relevo.agents.runtime import begin_call, end_call
from relevo.agents.state import MODEL
from relevo.schemas.fault import Fault

T = TypeVar("T")

ENDED = "The attempt has ended."


class RemoteCalls:
    """The open calls of one attempt, by Claude Code's ids. Cancelling `scope` ends the conversation."""

    def __init__(self, ctx: Context, scope: anyio.CancelScope) -> None:
        self.fatal: BaseException | None = None
        self.open: dict[str, PendingCall] = {}
        self._ctx = ctx
        self._scope = scope

    async def begin(self, id: str, call: PendingCall) -> str | None:
        """Begins a call. If its work must not be done, as when it repeats an effect, returns the reason."""
        if self.fatal or self._scope.cancel_called:
            return ENDED
        call.why_not_fault = partial(_why_not_fault, call.tool)
        try:
            await begin_call(self._ctx, call)
        except BaseException as error:
            if call.tool == MODEL:
                self.fail(error)  # At once: the request has been sent, and the tools in its reply must not run.
            raise
        if call.is_answered:
            return str(Repeat(call.result))
        self.open[id] = call
        return None

    async def end(self, id: str, result: object = None, error: ToolError | None = None) -> None:
        """Ends a call, if it is open."""
        call = self.open.pop(id, None)
        if call:
            await end_call(self._ctx, call, result, error)
            self._stop_if_failed()

    async def guard(self, work: Callable[[], Awaitable[T]]) -> T | None:
        """Makes an exception end the attempt, and then returns None."""
        try:
            return await work()
        except BaseException as error:
            self.fail(error)
            return None

    def fail(self, error: BaseException) -> None:
        """Ends the attempt with `error`. One that only unwinds the current task is raised again."""
        if _is_unwinding(error):
            raise error
        self.fatal = self.fatal or error
        self._stop_if_failed()

    def _stop_if_failed(self) -> None:
        if self.fatal and not any(call.effect and not call.is_held_back for call in self.open.values()):
            self._scope.cancel()


def _why_not_fault(tool: str, fault: Fault) -> str | None:
    if fault.kind == "returns":
        return "Claude Code takes no result from outside for a call that it has not run; use another kind"
    if tool == MODEL and fault.kind in ("hang", "slow", "lost_reply"):
        return "Claude Code gets its model's reply and acts on it regardless; use timeout, or aim it at a tool"
    return None


def _is_unwinding(error: BaseException) -> bool:
    """A cancellation that nobody has asked for is a stray one, and counts as a failure."""
    if not isinstance(error, anyio.get_cancelled_exc_class()):
        return isinstance(error, GeneratorExit)
    if not isinstance(error, asyncio.CancelledError) or anyio.current_effective_deadline() == -math.inf:
        return True
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
