"""The lifetime of an attempt: its deadline, and the cancellation of all that it has started.

Cancelling the attempt's own scope reaches the task that runs its body, and any anyio task group inside that. But an
agent may also start bare asyncio tasks, as `gather` and most frameworks do, and no scope reaches those. So a call that
is made from another task runs in a child scope, which the attempt cancels and waits for before it ends. An
effect is the exception: cancelled, it would be left unknown, so it may go on until the deadline.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import anyio
import anyio.lowlevel

from relevo.agents.errors import ToolError


class EventLoop(NamedTuple):
    """The two questions that each call asks of the running event loop."""

    current_task: Callable[[], object]
    time: Callable[[], float]

    @classmethod
    def running(cls) -> EventLoop:
        if anyio.get_cancelled_exc_class() is not asyncio.CancelledError:
            return cls(anyio.get_current_task, anyio.current_time)
        loop = asyncio.get_running_loop()  # Asking it directly is several times faster than asking anyio.
        return cls(partial(asyncio.current_task, loop), loop.time)


class AttemptScope:
    """Nothing cancels an attempt but its deadline and `abort`."""

    __slots__ = (
        "_children",
        "_deadline",
        "_effects",
        "_paused_at",
        "_pauses",
        "cancel_scope",
        "is_aborted",
        "is_closing",
        "is_over",
        "loop",
        "owner_task",
        "parent",
        "path",
        "timeout_s",
    )

    def __init__(self, loop: EventLoop, path: str, timeout_s: float, parent: AttemptScope | None) -> None:
        self.loop = loop
        self.path = path
        self.timeout_s = timeout_s
        self.parent = parent
        self.cancel_scope = anyio.CancelScope()
        self.owner_task: object = None
        """The task of the event loop that runs the body."""
        self.is_aborted = False
        self.is_closing = False
        """Its body has ended, and only effects that are under way may go on."""
        self.is_over = False
        self._pauses = 0
        self._paused_at = 0.0
        self._effects: set[anyio.CancelScope] = set()
        self._deadline = math.inf
        self._children: dict[anyio.CancelScope, anyio.Event] = {}

    def start(self) -> None:
        """Sets the deadline. It is called in the task that will run the body."""
        self.owner_task = self.loop.current_task()
        self.cancel_scope.deadline = self._deadline = self.loop.time() + self.timeout_s

    def abort(self) -> None:
        """Cancels the attempt from above."""
        self.is_aborted = True
        self.cancel_scope.cancel()

    @property
    def is_past_deadline(self) -> bool:
        return self.loop.time() > self.cancel_scope.deadline

    def expired(self) -> AttemptScope | None:
        """The scope whose deadline has passed: this one, or one above it."""
        if self.loop.time() >= self.cancel_scope.deadline or (self.cancel_scope.cancel_called and not self.is_aborted):
            return self
        return self.parent and self.parent.expired()

    @contextmanager
    def child_scope(self, *, is_effect: bool = False) -> Iterator[None]:
        """Ties work to this attempt, though it may run in a task that the attempt's cancellation does not reach."""
        with anyio.CancelScope() as scope:
            self._children[scope] = anyio.Event()
            if is_effect:
                self._effects.add(scope)
            try:
                yield
            finally:
                self._effects.discard(scope)
                self._children.pop(scope).set()
        if scope.cancelled_caught:
            raise ToolError("cancelled", "its attempt has ended")

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stops the clock of this deadline, and of those above it, while the attempt waits in a queue."""
        scopes = [self]
        while scopes[-1].parent and self.timeout_s < math.inf:  # With no deadline below, they must keep their own.
            scopes.append(scopes[-1].parent)
        for scope in scopes:
            scope._pauses += 1
            if scope._pauses == 1:
                scope._paused_at = self.loop.time()
                scope.cancel_scope.deadline = math.inf
        try:
            yield
        finally:
            for scope in scopes:
                scope._pauses -= 1
                if scope._pauses == 0:
                    scope._deadline += self.loop.time() - scope._paused_at
                    scope.cancel_scope.deadline = scope._deadline

    @property
    def has_effects(self) -> bool:
        return bool(self._effects)

    async def finish_effects(self) -> None:
        """Cancels all that the body left running but its effects, and waits for those."""
        self.is_closing = True
        for scope in self._children:
            if scope not in self._effects:
                scope.cancel()
        while self._effects:
            await next(ended for scope, ended in self._children.items() if scope in self._effects).wait()

    async def close(self) -> None:
        """Cancels whatever the body left running, and waits for it to end."""
        self.is_closing = self.is_over = True
        owner, self.owner_task = self.owner_task, None
        if isinstance(owner, asyncio.Task) and owner.cancelling():
            # An agent that cancels its own asyncio task and returns would have the group cancel its siblings.
            with suppress(asyncio.CancelledError):
                await anyio.lowlevel.checkpoint()
        if self._children:
            await self._cancel_children()

    async def _cancel_children(self) -> None:
        while self._children:
            for scope in self._children:
                scope.cancel()
            for ended in list(self._children.values()):
                await ended.wait()
