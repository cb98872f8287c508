"""Running an asyncio framework inside an attempt, with each of its model requests and tool uses as a call.

- The framework gets the very exception that its model or tool raised, so its own retries and fallbacks still work.
- It runs in a task of its own and is cancelled once, as asyncio code expects. anyio would cancel its clean-up too.
- A framework may swallow a stray cancellation, or hang on it. So one that comes out of a call ends the attempt here.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, NamedTuple, TypeVar

import anyio

from relevo import Context, InputError, ToolError
from relevo.adapters._shared.context_tools import Turn, as_text
from relevo.adapters._shared.errors import Kinds, translate
from relevo.adapters._shared.roles import Roles

T = TypeVar("T")

MODEL = "model"
"""The name of the call that a model request is."""
CLEAN_UP_S = 5


class Repeat(NamedTuple):
    """An effect that had run before, and so did not run now."""

    result: object

    def __str__(self) -> str:
        return f"This was done before, and has not been done again. It returned: {as_text(self.result)}"


class Calls:
    """The calls of one attempt. `kinds` classifies the framework's own exceptions."""

    def __init__(self, ctx: Context, roles: Roles, kinds: Kinds) -> None:
        self.ctx = ctx
        self.roles = roles
        self.turn = Turn(ctx)
        self._kinds = kinds
        self._recorded_as: dict[int, ToolError] = {}
        self._callers: list[asyncio.Task[Any]] = []
        self._fatal: BaseException | None = None
        self._ended = anyio.Event()

    async def run(self, agent: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Runs the framework's agent, and raises what ended it as a `ToolError` if its kind is known."""
        try:
            task = asyncio.get_running_loop().create_task(self._translating(agent))
        except RuntimeError:
            raise InputError("this framework cannot run under trio; run the coordinator under asyncio") from None
        task.add_done_callback(lambda _: self._ended.set())
        try:
            await self._ended.wait()
        finally:
            with anyio.CancelScope(shield=True):
                await self._stop(task)
        if self._fatal:
            raise self._fatal
        return task.result()

    async def request(self, send: Callable[[], Awaitable[T]]) -> T:
        self.turn.begin()
        return await self._call(MODEL, send, lambda error: translate(error, self._kinds))

    async def use(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        run: Callable[[], Awaitable[T]],
        shown: Callable[[T], object],
        not_run: tuple[type[Exception], ...] = (),
    ) -> T | Repeat:
        """Uses a tool. `shown` picks what a model reads of its result, and `not_run` are the ways to put it off."""
        source, effect = self.roles.source(tool, arguments), self.roles.effect(tool, arguments)
        results: list[T] = []

        async def run_and_keep() -> str | None:
            if source and not effect:
                await self.turn.note_read()
            results.append(await run())
            return as_text(shown(results[0])) if effect else None

        def tell(error: Exception) -> ToolError | None:
            # A 429 from deep inside a tool does not show that none of the tool has happened.
            return ToolError("denied", f"{tool} was put off") if isinstance(error, not_run) else None

        kept = await self._call(tool, run_and_keep, tell, arguments, source=source, effect=effect)
        return results[0] if results else Repeat(kept)

    async def _call(
        self,
        name: str,
        run: Callable[[], Awaitable[T]],
        tell: Callable[[Exception], ToolError | None],
        arguments: object = None,
        **terms: Any,
    ) -> T:
        async def run_and_tell(_identity: object) -> T:
            try:
                return await run()
            except Exception as error:
                if told := tell(error):
                    self._recorded_as[id(error)] = told
                    raise told from error
                raise

        caller = asyncio.current_task()
        assert caller is not None
        self._callers.append(caller)
        try:
            return await self.ctx.call(name, run_and_tell, arguments, **terms)
        except Exception as error:
            if error.__cause__ is None or self._recorded_as.get(id(error.__cause__)) is not error:
                raise
            original = error.__cause__
        except BaseException as error:
            if not (isinstance(error, asyncio.CancelledError) and caller.cancelling()):
                self._fatal = self._fatal or error
                self._ended.set()
            raise
        finally:
            self._callers.remove(caller)
        raise original

    async def _stop(self, agent: asyncio.Task[Any]) -> None:
        if agent.cancel():
            await asyncio.wait([agent], timeout=CLEAN_UP_S)
        if not agent.done():  # A tool has swallowed its cancellation, and the framework is waiting for it.
            for task in (*self._callers, agent):
                task.cancel()
            await asyncio.wait([agent], timeout=CLEAN_UP_S)
        if agent.done() and not agent.cancelled():
            agent.exception()  # Or asyncio would log one that a cancellation has overtaken.
        # LangChain shields its bookkeeping in tasks of their own. A virtual clock fires no timer until they are done.
        await asyncio.wait([asyncio.get_running_loop().create_future()], timeout=0)

    async def _translating(self, agent: Callable[[], Awaitable[T]]) -> T:
        try:
            return await agent()
        except Exception as error:
            if told := self._recorded_as.get(id(error)) or translate(error, self._kinds):
                raise told from error
            raise
