"""Running an asyncio framework inside an attempt, with each of its model requests and tool uses as a call.

- The framework gets the very exception that its model or tool raised, so its own retries and fallbacks still work.
- It runs in a task of its own and is cancelled once, as asyncio code expects. anyio would cancel its clean-up too.
- A framework may swallow a stray cancellation, or hang on it. So one that comes out of a call ends the attempt here.
- An agent that a tool runs finds the same `FrameworkRun`, so the outer `sources` and `effects` apply to it.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeVar

import anyio

from relevo import Context, InputError, ToolError, current
from relevo.adapters._shared.context_tools import TurnClaims, as_text
from relevo.adapters._shared.history import ConversationKey
from relevo.adapters._shared.prompt import opening
from relevo.adapters._shared.refresh_turn import AskedCall, RefreshTurn
from relevo.adapters._shared.replies import check_finished
from relevo.adapters._shared.setup import AdapterSetup
from relevo.adapters._shared.tool_results import ToolResults
from relevo.agents.calls import PendingCall, enclosing_call
from relevo.agents.runtime import allow_refresh, invoke, spec_of, warn
from relevo.agents.state import MODEL
from relevo.agents.user_code import caller, set_origin
from relevo.agents.values import detached
from relevo.agents.wire import Reply
from relevo.schemas.fault import Fault

T = TypeVar("T")

CLEAN_UP_S = 5

_running: ContextVar["FrameworkRun | None"] = ContextVar("relevo_framework_run", default=None)


class Repeat(NamedTuple):
    """An effect that had run before, and so did not run now."""

    result: object
    is_new_to_the_run: bool = False
    """This run of the agent has not had the result yet."""

    def __str__(self) -> str:
        return f"This was done before, and has not been done again. It returned: {as_text(self.result)}"


class _HandledError(ToolError):
    """A tool failed, and the framework has made that into a result for the model."""


class FrameworkRun:
    """One run of an adapted agent, with the agents inside it."""

    conversation: ConversationKey

    def __init__(self, ctx: Context, setup: AdapterSetup, adapter: str | None = None) -> None:
        """Without an `adapter` it serves an agent that was not adapted, and has no conversation."""
        if adapter:
            self.conversation = ConversationKey(ctx, adapter, setup.agent, setup.prompt, setup.label)
        self._refreshes = RefreshTurn(ctx) if adapter else None
        self.ctx = ctx
        self.setup = setup
        self.specs = setup.specs
        self.turn = TurnClaims(ctx)
        self.results = ToolResults(ctx)
        self.may_mask_results = False
        """The adapted agent has a hook that sees tools' results before each request."""
        self._opening = ""
        self._callers: list[asyncio.Task[Any]] = []
        self._fatal: BaseException | None = None
        self._ended = anyio.Event()
        self._effects_used: set[str | None] = set()
        self._unread_error: ToolError | None = None
        """A tool's error that was made into text for the model, if no request has followed."""

    @classmethod
    def current(cls) -> "FrameworkRun | None":
        """That of the adapter that is running, or else one that was told of no tools. None outside a task."""
        ctx, running = current(), _running.get()
        if ctx is None:
            return None
        return running if running and running.ctx is ctx else cls(ctx, AdapterSetup())

    def opening(self, told: Sequence[object]) -> str:
        """The first message of this run. `told` has the content of each user message before it."""
        setup = self.setup
        self._opening = opening(self.ctx, self.conversation, setup.prompt, told, has_tools=setup.has_relevo_tools)
        return self._opening

    def refreshes(self, read_only_tools: Iterable[str]) -> list[AskedCall]:
        """Call it before each request. If it gives any tool uses, reply with those in the model's place."""
        if self._refreshes and self._refreshes.waiting and not self._is_in_a_call():
            return self._refreshes.take(set(read_only_tools))
        return []

    async def finish(self, agent: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Runs the framework's agent to its end."""

        async def run_agent() -> T:
            _running.set(self)
            return await agent()

        try:
            task = asyncio.get_running_loop().create_task(run_agent())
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
        result = task.result()
        if self._unread_error:
            raise self._unread_error
        self.end()
        return result

    def end(self) -> None:
        """For a run that has returned. Call it in the body's own task."""
        for message in self.specs.unmatched():
            warn(self.ctx, message)
        self.conversation.finish()

    def give_results(self, results: Iterable[tuple[object, object]], *, is_final: bool = True) -> None:
        """Takes the ids and results of the present agent's last tool calls. See `ToolResults.give`."""
        self.results.give((((enclosing_call.get(), id), result) for id, result in results), is_final=is_final)

    async def request(
        self,
        send: Callable[[], Awaitable[T]],
        sent: Sequence[object],
        read: Callable[[T], Reply | None],
        agent: str | None,
        prompt: object,
    ) -> tuple[T, Reply | None]:
        """Makes a model request for the agent with that name. Raises if the reply is unfinished, and not just paused.

        `sent` is its instructions and messages, by which a replay knows it. `read` serves a model that uses no HTTP.
        `prompt` is its last user message. Without it, one worker's success would hide another's failure.
        """

        async def send_from_here() -> T:
            try:
                return await send()
            except Exception as error:
                set_origin(error, caller() or self.setup.place)
                raise

        self._unread_error = None
        if not self._is_in_a_call():
            self.turn.begin()
        call = PendingCall(MODEL, send_from_here, request=[sent], read_reply=read, why_not_fault=_why_not_on_a_request)
        call.agent = agent
        call.arguments = [agent, self.setup.prompt if prompt == self._opening else prompt]
        call.check = lambda _: check_finished(call.reply)
        return await self._invoke(call, partial(invoke, self.ctx)), call.reply

    async def use(
        self,
        names: Sequence[str],
        arguments: Mapping[str, Any],
        run: Callable[[], Awaitable[T]],
        *,
        id: str | None = None,
        may_be_masked: bool = False,
        shown: Callable[[T], object] = lambda result: result,
        failure: Callable[[T], str | None] = lambda _: None,
        not_run: tuple[type[BaseException], ...] = (),
        function: object = None,
        is_blocking: bool = False,
        fields: Callable[[], Mapping[str, Any]] | None = None,
        stored_as: Callable[[T], object] | None = None,
        from_value: Callable[[Any], T] | None = None,
        repeatable: Mapping[str, Any] | None = None,
    ) -> T | Repeat:
        """Uses a tool on `arguments`, which are validated already. `run` runs it.

        - `names`: the one that the model sees, and then any others, such as the one without a prefix.
        - `id`: the model's for this call. `may_be_masked`: a hook may change the result before the model reads it.
        - `shown` picks what a model reads of the result. `stored_as` picks what a repeat gets, if not that.
        - `failure` finds in a result the text of an error that the framework has handled.
        - `not_run`: the exceptions which mean that the tool never started.
        - `function`: the user's own, which `relevo.tool` may have decorated.
        - `fields` gives what `adapt`'s templates are filled from, if not `arguments`.
        - `from_value` makes a result of the value of a `returns` fault.
        - `repeatable`: for a read-only tool, its arguments as the model wrote them.
        """

        async def run_tool(_identity: object) -> T:
            if call.source and not call.effect:
                await self.turn.note_read()
            if is_blocking:
                call.thread = threading.Event()  # It is never set: the framework does not say when its thread ends.
            return await run()

        def check(result: T) -> None:
            message = failure(result)
            if message is not None:
                raise _HandledError("crash", message)

        call = PendingCall(names[0], run_tool, (arguments,), arguments=arguments, not_run=not_run, check=check)
        call.shown = lambda result: as_text(shown(result))
        call.stored_as = (lambda result: detached(stored_as(result))) if stored_as else call.shown
        call.from_value, call.offered = from_value, self.specs.offered
        if id:
            may_be_masked |= self.may_mask_results
            self.results.watch((enclosing_call.get(), id), call, shown, may_be_masked=may_be_masked)
        if spec := self.specs.find(names):
            spec.apply(call, fields() if fields else dict(arguments))
        if spec := spec_of(function):
            with suppress(InputError):  # Its templates need more than the model's arguments. It makes its own call.
                spec.apply(call, dict(arguments))
                call.already_wrapped = spec
        if repeatable is not None and self._refreshes and not self._is_in_a_call():
            allow_refresh(self.ctx, call, repeatable)
            if call.source is None and (spec := self.specs.find(names)) and spec.source is None:
                warn(self.ctx, f"cannot refresh {call.tool}, as it is in read_only but not in sources; add it there")
            if id in self._refreshes.ids:
                refreshed: T = await self._invoke(call, self._refreshes.run)
                return refreshed
        try:
            self.specs.check_repeat(self.ctx, call)
        except ToolError as error:
            self._fail(error)  # The framework may turn it into text, and go on.
            raise
        try:
            await self._invoke(call, partial(invoke, self.ctx))
        except _HandledError as error:
            if call.result is None:
                raise
            self._unread_error = error
        is_new = call.record.effect not in self._effects_used
        self._effects_used.add(call.record.effect)
        return Repeat(call.result, is_new) if call.is_repeat else call.result

    def _is_in_a_call(self) -> bool:
        """Whether the present agent is one that a tool has started."""
        outer = enclosing_call.get()
        return outer is not None and outer.record.task == self.ctx.task

    async def _invoke(self, call: PendingCall, make: Callable[[PendingCall], Awaitable[Any]]) -> Any:
        task = asyncio.current_task()
        assert task is not None
        self._callers.append(task)
        try:
            return await make(call)
        except Exception:
            raise
        except BaseException as error:
            if not (isinstance(error, asyncio.CancelledError) and (task.cancelling() or call.was_cancelled)):
                self._fail(error)
            raise
        finally:
            self._callers.remove(task)

    def _fail(self, error: BaseException) -> None:
        self._fatal = self._fatal or error
        self._ended.set()

    async def _stop(self, agent: asyncio.Task[Any]) -> None:
        if agent.cancel():
            await asyncio.wait([agent], timeout=CLEAN_UP_S)
        if not agent.done():  # A tool has swallowed its cancellation, and the framework is waiting for it.
            for task in (*self._callers, agent):
                task.cancel()
            await asyncio.wait([agent], timeout=CLEAN_UP_S)
        if agent.done() and not agent.cancelled():
            agent.exception()  # Read it, so that asyncio does not log it as never retrieved.
        # LangChain shields its bookkeeping in tasks of their own. A virtual clock fires no timer until they are done.
        await asyncio.wait([asyncio.get_running_loop().create_future()], timeout=0)


def _why_not_on_a_request(fault: Fault) -> str | None:
    if fault.kind == "returns":
        return "a framework's model reply cannot be made from a JSON value; aim it at a tool, by its name"
    return None
