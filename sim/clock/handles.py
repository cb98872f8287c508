"""asyncio's handles, without the debugging records that make them slow to create and to cancel."""

import asyncio
from contextvars import Context, copy_context
from typing import Any


class Handle(asyncio.Handle):
    """A callback that is waiting to run."""

    __slots__ = ()
    _repr = _source_traceback = None

    def __init__(self, callback: Any, args: Any, loop: Any, context: Context | None) -> None:
        self._callback = callback
        self._args = args
        self._loop = loop
        self._context = copy_context() if context is None else context
        self._cancelled = False

    def cancel(self) -> None:
        self._cancelled = True
        self._callback = None
        self._args = ()


class TimerHandle(Handle, asyncio.TimerHandle):
    """A callback that is waiting for the time `_when`."""

    __slots__ = ()
    _when: float
