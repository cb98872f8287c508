"""Closing async generators, as asyncio does, but in the order in which they started."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any
from weakref import WeakKeyDictionary


class Generators:
    """The async generators of one loop. `on_start` and `on_drop` are the hooks of `sys.set_asyncgen_hooks`."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.closing: set[asyncio.Task[None]] = set()
        self._loop = loop
        self._started: WeakKeyDictionary[AsyncGenerator[Any, Any], None] = WeakKeyDictionary()

    def on_start(self, generator: AsyncGenerator[Any, Any]) -> None:
        self._started[generator] = None

    def on_drop(self, generator: AsyncGenerator[Any, Any]) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._start_closing, generator)

    def start_closing_all(self) -> None:
        for generator in list(self._started):
            self._start_closing(generator)

    def _start_closing(self, generator: AsyncGenerator[Any, Any]) -> None:
        task = self._loop.create_task(self._close(generator))
        self.closing.add(task)
        task.add_done_callback(self.closing.discard)

    async def _close(self, generator: AsyncGenerator[Any, Any]) -> None:
        try:
            await generator.aclose()
        except Exception as error:
            message = f"closing the async generator {getattr(generator, '__qualname__', '')} failed"
            self._loop.call_exception_handler({"message": message, "exception": error, "asyncgen": generator})
