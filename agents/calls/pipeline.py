"""The way that a call travels.

    admit -> Call is written -> before -> the tool runs -> after -> Returned is written -> close

Each stage has its turn at `admit`, `before`, `after` and `close`. Whatever fails between the two records, the second is
written, with the kind of error. `run` goes the whole way. An adapter whose tools run in another process calls `begin`
and `end` from its callbacks instead, and the same stages apply.

With a store, an effect waits for the disk after each of its two records. Neither wait counts against its timeout.
"""

from collections.abc import Awaitable, Container, Sequence
from contextlib import nullcontext
from typing import Any

import anyio
import anyio.lowlevel

from relevo.agents.calls.call_log import CallLog
from relevo.agents.calls.disk import Disk
from relevo.agents.calls.idempotency import Idempotency
from relevo.agents.calls.pending_call import PendingCall, Stage, enclosing_call
from relevo.agents.calls.repeats import SharedCalls
from relevo.agents.calls.returned import shown_result
from relevo.agents.calls.traffic import RequestHandler, note_exchange
from relevo.agents.errors import ToolError
from relevo.agents.user_code import describe
from relevo.agents.wire import Interception, intercept_here, reply_from
from relevo.schemas.duration import format_duration


class Pipeline:
    """Runs the calls of one attempt. `skipped` has the keys of the claims that its agent has found it knows."""

    __slots__ = ("_disk", "_interception", "_scope", "_skipped", "log", "shared")

    def __init__(self, log: CallLog, shared: SharedCalls, skipped: Container[str], disk: Disk | None) -> None:
        self.log = log
        self._scope = log.scope
        self.shared = shared
        self._skipped = skipped
        self._disk = disk
        self._interception: Interception | None = None

    def watch_requests(self) -> None:
        """From here on, the HTTP requests of the current context belong to this attempt."""
        needs_bodies = any(stage.needs_bodies for stage in self.log.stages)
        self._interception = intercept_here(RequestHandler(self.log), enclosing_call, needs_bodies=needs_bodies)

    def run(self, call: PendingCall) -> Awaitable[Any]:
        """Runs a call's tool, unless a stage answers for it, and gives its result."""
        scope = self._scope
        if scope.loop.current_task() == scope.owner_task:
            return self._run(call)
        return self.run_in_child_scope(call)

    async def begin(self, call: PendingCall) -> None:
        """Begins a call whose tool runs elsewhere. If it `is_answered` afterwards, it has ended, and must not run."""
        with self._scope.child_scope():
            await self._admit(call)
            self.log.driven[call] = None
            try:
                await self._sync_start(call)
                await self._before(call)
            except BaseException as error:
                self.log.fail(call, error)
                raise
        if call.is_answered:
            await self.end(call, call.result)

    async def end(self, call: PendingCall, result: Any = None, error: BaseException | None = None) -> None:
        """Ends a call that `begin` began, with its result or its error."""
        if call not in self.log.driven:
            return
        call.result = result
        self._read_reply(call)
        if error is not None:
            try:
                await self._look_after_edit(call)
            finally:
                self.log.fail(call, error)
            return
        with self._scope.child_scope():
            try:
                await self._look_after_edit(call)
                await self._after(call)
            except BaseException as raised:
                self.log.fail(call, raised)
                raise
            self.log.close(call)
            await self._sync_result(call)

    def close(self) -> None:
        """For when the attempt is over. It ends the calls whose `end` will never come, and any open request."""
        for call in list(self.log.driven):
            self.log.fail(call, ToolError("cancelled", "its attempt has ended"))
        if interception := self._interception:
            self._interception = None
            interception.end_all()

    async def run_in_child_scope(self, call: PendingCall) -> Any:
        call.outer = enclosing_call.get()
        if self._scope.is_over or (self._scope.is_closing and not call.is_inside_an_effect):
            await anyio.lowlevel.checkpoint()
            raise ToolError("cancelled", "its attempt has ended")
        with self._scope.child_scope(is_effect=bool(call.effect) or call.is_inside_an_effect):
            return await self._run(call)

    async def _run(self, call: PendingCall) -> Any:
        assert call.fn
        call.outer = enclosing_call.get()
        if call.outer and isinstance(call.effect, str) and any(each.effect == call.effect for each in call.outers()):
            call.effect = False  # It is the same effect, marked twice, and would wait for itself.
        await self._admit(call)
        enclosing_call.set(call)
        if call.request is not None:
            self.log.awaiting_requests.append(call)
        try:
            if call.effect:
                await self._sync_start(call)
            try:
                await (self._run_tool(call) if call.timeout_s is None else self._run_tool_in_time(call, call.timeout_s))
                if self.log.late is None and self._scope.is_past_deadline:
                    self.log.late = call.record
            finally:
                if call.effect:
                    await self._look_after_edit(call)
        except SystemExit as error:
            # Left as it is, asyncio would let it out of any task that the agent started, and stop the loop.
            crash = ToolError("crash", describe(error))
            self.log.fail(call, crash)
            raise crash from error
        except BaseException as error:
            self.log.fail(call, error)
            raise
        finally:
            enclosing_call.set(call.outer)
            if call in self.log.awaiting_requests:
                self.log.awaiting_requests.remove(call)
        self.log.close(call)
        if call.effect:
            await self._sync_result(call)
        if call.late_error:
            self.log.blame(call.record, call.late_error)
            raise call.late_error
        return call.result

    async def _sync_start(self, call: PendingCall) -> None:
        if self._disk and call.effect and not call.is_repeat:
            call.is_held_back = True
            await self._disk.sync()
            await anyio.lowlevel.checkpoint_if_cancelled()
            call.is_held_back = False

    async def _sync_result(self, call: PendingCall) -> None:
        if self._disk and call.effect:
            with anyio.CancelScope(shield=True):  # The effect has happened, so its caller should hear of it.
                await self._disk.sync()

    async def _run_tool_in_time(self, call: PendingCall, timeout_s: float) -> None:
        """A tool that blocks cannot be cancelled, and returns late. That is a timeout too."""
        limit = anyio.move_on_after(timeout_s)
        with limit, self._disk.not_counted_in(limit) if self._disk else nullcontext():
            await self._run_tool(call)
        if limit.cancelled_caught or self._scope.loop.time() > limit.deadline:
            error = TimeoutError(f"{call.tool} took over {format_duration(timeout_s)}")
            call.was_cancelled = limit.cancelled_caught
            if limit.cancelled_caught or not call.effect:
                raise error
            call.late_error = error  # The effect is known to be done, so a retry gets its result.

    async def _run_tool(self, call: PendingCall) -> None:
        assert call.fn
        has_stages = call.effect or self.log.stages
        if has_stages:
            await self._before(call)
        if not call.is_answered:
            call.result = await call.fn(*call.args)
        for exchange in call.replayed_requests:
            self.log.replies.note_request(exchange)
            note_exchange(self.log, call, exchange)
        if has_stages:
            await self._after(call)
        if call.read_reply or call.kind == "model":
            self._read_reply(call)
        if call.check and not call.is_repeat:
            call.check(call.result)

    def _read_reply(self, call: PendingCall) -> None:
        """Only of a model that the wire has not seen."""
        if call.reply or call.is_repeat or not (call.read_reply or call.kind == "model"):
            return
        if call.read_reply:
            if reply := call.read_reply(call.result):
                self.log.replies.note(call, reply)
        elif not call.requests:
            reply = reply_from(shown_result(call))
            if call.is_metered or any(reply.usage):
                self.log.replies.note(call, reply)

    async def _look_after_edit(self, call: PendingCall) -> None:
        if self.log.sources and call.source is not None and call.is_edit:
            await self.log.sources.after_edit(call, call.source)

    def _stages_of(self, call: PendingCall) -> Sequence[Stage]:
        log = self.log
        if call.effect and not log.effect_stages:
            guard = Idempotency(log.state, log.started, log.replies, self.shared, self._skipped)
            log.effect_stages = guard, *log.stages
        return log.effect_stages if call.effect else log.stages

    async def _admit(self, call: PendingCall) -> None:
        self.log.draft(call)
        stages = self._stages_of(call)
        try:
            for stage in stages:
                await stage.admit(call)
            if self.log.sources and call.source is not None:
                call.record.version = await self.log.sources.before(call, call.source)
            self.log.open(call)
        except BaseException:
            for stage in stages:
                stage.close(call)
            raise

    async def _before(self, call: PendingCall) -> None:
        for stage in self._stages_of(call):
            if not call.is_answered:
                await stage.before(call)

    async def _after(self, call: PendingCall) -> None:
        for stage in reversed(self._stages_of(call)):
            await stage.after(call)
