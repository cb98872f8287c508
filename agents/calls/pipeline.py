"""The way that a call travels.

    admit -> Call is written -> before -> the tool runs -> after -> Returned is written -> close

Each stage has its turn at `admit`, `before`, `after` and `close`. Whatever fails between the two records, the second is
written, with the kind of error. `run` goes the whole way. An adapter whose tools run in another process calls `begin`
and `end` from its callbacks instead, and the same stages apply.

With a store, an effect waits for the disk after each of its two records. Neither wait counts against its timeout.

The pipeline also remembers which calls failed and which were cancelled, so that an outcome can name the one to blame.
"""

import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from typing import Any

import anyio
import anyio.lowlevel

from relevo.agents.calls.disk import Disk
from relevo.agents.calls.pending_call import PendingCall, Stage, enclosing_call
from relevo.agents.calls.replies import Replies
from relevo.agents.calls.returned import shown_result, write_returned
from relevo.agents.calls.scope import AttemptScope
from relevo.agents.calls.sources import SourceWatcher
from relevo.agents.calls.traffic import RequestHandler
from relevo.agents.errors import ToolError, classify, is_cancellation, is_pause, leaves
from relevo.agents.session import AttemptFailure, as_text, message_of
from relevo.agents.state import NEVER_RAN, Call, Entry, Returned, Started, State
from relevo.agents.user_code import caller, describe, origin
from relevo.agents.wire import Interception, intercept_here, reply_from
from relevo.schemas.duration import format_duration


class Pipeline:
    """The calls of one attempt. `stages` apply to all of them, and a guard to those that are effects."""

    def __init__(
        self,
        state: State,
        started: Started,
        scope: AttemptScope,
        stages: Sequence[Stage],
        make_guard: Callable[[], Stage],
        sources: SourceWatcher | None,
        disk: Disk | None,
    ) -> None:
        self.stages = stages
        self.failed_calls: list[tuple[BaseException, Call]] = []
        self.cancelled_calls: list[Call] = []
        """The calls, here or in a subtask, that were cancelled since the attempt last made progress."""
        self.late_call: Call | None = None
        """The first call that returned after the attempt's deadline."""
        self._raised: set[int] = set()
        """The ids of the errors that calls have raised. `failed_calls` keeps those alive."""
        self._state = state
        self._started = started
        self._scope = scope
        self._make_guard = make_guard
        self._sources = sources
        self._disk = disk
        self._effect_stages: Sequence[Stage] = ()
        """Made for the first effect, since most attempts have none."""
        self._in_flight = state.tasks.by_path[started.task].in_flight
        self._driven: dict[PendingCall, None] = {}
        """The calls that have had their `begin` and await their `end`."""
        self.replies = Replies(state, started)
        self.awaiting_requests: list[PendingCall] = []
        """An adapter's model calls that have sent nothing themselves. A framework may open a stream in another task."""
        self.first_request: Call | None = None
        self._last_request: Call | None = None
        self._interception: Interception | None = None
        self._last_reply: object = None
        self._count = 0

    @property
    def has_calls(self) -> bool:
        return self._count > 0

    @property
    def failure(self) -> AttemptFailure | None:
        """Why a stage has ended the attempt, if one has."""
        for stage in self._effect_stages or self.stages:
            if stage.failure:
                return stage.failure
        return None

    def watch_requests(self) -> None:
        """From here on, the HTTP requests of the current context go through this pipeline."""
        needs_bodies = any(stage.needs_bodies for stage in self.stages)
        self._interception = intercept_here(RequestHandler(self, self.stages), needs_bodies=needs_bodies)

    @property
    def is_over(self) -> bool:
        return self._scope.is_over

    def is_running(self, call: Call) -> bool:
        return call in self._in_flight

    def begin_request(self, call: PendingCall) -> None:
        """Begins the call of an unmarked HTTP request."""
        with self._state.transaction.lock:
            self._draft(call)
            self._open(call)
            self._last_request = call.record

    def blame_last_request(self, raised: BaseException) -> None:
        """A client raises its own exception for an unmarked request. Of the same kind, it is that call's."""
        error, call = self.failed_calls[-1] if self.failed_calls else (None, None)
        if error and call and call is self._last_request and classify(raised).kind == classify(error).kind:
            self.failed_calls.append((raised, call))

    def end_request(self, call: PendingCall, error: BaseException | None) -> None:
        with self._state.transaction.lock:
            if error:
                self._fail(call, error)
            else:
                self._close(call, Returned(call.record))

    def run(self, call: PendingCall) -> Awaitable[Any]:
        """Runs a call's tool, unless a stage answers for it, and gives its result."""
        scope = self._scope
        if scope.loop.current_task() == scope.owner_task:
            return self._run(call)
        return self.run_in_child_scope(call)

    def is_plain(self, tool: str) -> bool:
        """Whether no stage would have a part in the next call, if it is of this tool and is no effect."""
        return not any(stage.acts_on(tool, self._count + 1) for stage in self.stages)

    def begin_plain(self, tool: str, source: str | None, premises: Sequence[Entry]) -> Call:
        """Begins a scripted call that `is_plain`. It only takes time, so only its `Returned` is left to write."""
        started = self._started
        self._count += 1
        record = Call(started.task, started.attempt, started.session, self._count, tool, source, None, premises)
        return self._state.write(record)

    def fail_plain(self, record: Call, error: BaseException) -> None:
        call = PendingCall(record.tool)
        call.record = record
        self._fail(call, error)

    async def begin(self, call: PendingCall) -> None:
        """Begins a call whose tool runs elsewhere. If it `is_answered` afterwards, it has ended, and must not run."""
        with self._scope.child_scope():
            await self._admit(call)
            self._driven[call] = None
            try:
                await self._sync_start(call)
                await self._before(call)
            except BaseException as error:
                self._fail(call, error)
                raise
        if call.is_answered:
            await self.end(call, call.result)

    async def end(self, call: PendingCall, result: Any = None, error: BaseException | None = None) -> None:
        """Ends a call that `begin` began, with its result or its error."""
        if call not in self._driven:
            return
        call.result = result
        self._read_reply(call)
        if error is not None:
            try:
                await self._look_after_edit(call)
            finally:
                self._fail(call, error)
            return
        with self._scope.child_scope():
            try:
                await self._look_after_edit(call)
                await self._after(call)
            except BaseException as raised:
                self._fail(call, raised)
                raise
            self._close(call, Returned(call.record))
            await self._sync_result(call)

    def cancel_driven_calls(self) -> None:
        """Ends the calls whose `end` will never come, as their attempt is over."""
        for call in list(self._driven):
            self._fail(call, ToolError("cancelled", "its attempt has ended"))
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
            self.awaiting_requests.append(call)
        try:
            if call.effect:
                await self._sync_start(call)
            try:
                await (self._run_tool(call) if call.timeout_s is None else self._run_tool_in_time(call, call.timeout_s))
                if self.late_call is None and self._scope.is_past_deadline:
                    self.late_call = call.record
            finally:
                if call.effect:
                    await self._look_after_edit(call)
        except SystemExit as error:
            # Left as it is, asyncio would let it out of any task that the agent started, and stop the loop.
            crash = ToolError("crash", describe(error))
            self._fail(call, crash)
            raise crash from error
        except BaseException as error:
            self._fail(call, error)
            raise
        finally:
            enclosing_call.set(call.outer)
            if call in self.awaiting_requests:
                self.awaiting_requests.remove(call)
        self._close(call, Returned(call.record))
        if call.effect:
            await self._sync_result(call)
        if call.late_error:
            self.failed_calls.append((call.late_error, call.record))
            self._raised.add(id(call.late_error))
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
        has_stages = call.effect or self.stages
        if has_stages:
            await self._before(call)
        if not call.is_answered:
            call.result = await call.fn(*call.args)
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
                self.replies.note(call, reply)
        elif not call.requests:
            reply = reply_from(shown_result(call))
            if call.is_metered or any(reply.usage):
                self.replies.note(call, reply)

    async def _look_after_edit(self, call: PendingCall) -> None:
        if self._sources and call.source is not None and call.is_edit:
            await self._sources.after_edit(call, call.source)

    def _stages_of(self, call: PendingCall) -> Sequence[Stage]:
        if call.effect and not self._effect_stages:
            self._effect_stages = self._make_guard(), *self.stages
        return self._effect_stages if call.effect else self.stages

    async def _admit(self, call: PendingCall) -> None:
        if call.effect and call.offered is None:
            asked = self.replies.last.calls if self.replies.last else ()
            call.is_named_in_reply = any(each.name == call.tool for each in asked) or (
                self._last_reply is not None and f'"{call.tool}"' in as_text(self._last_reply)
            )
        self._draft(call)
        stages = self._stages_of(call)
        try:
            for stage in stages:
                await stage.admit(call)
            if self._sources and call.source is not None:
                call.record.version = await self._sources.before(call, call.source)
            self._open(call)
        except BaseException:
            for stage in stages:
                stage.close(call)
            raise

    async def _before(self, call: PendingCall) -> None:
        if call.effect and call.record.is_refresh and not call.is_repeat:
            call.is_held_back = True
            raise ToolError("denied", f"{call.tool} is an effect, so a refresh may not run it")
        # An adapter runs no tool of an unfinished reply. So for its tools, that reply is some other agent's.
        why = self.replies.unfinished if call.effect and call.offered is None else None
        if why and not (call.is_repeat or call.is_inside_an_effect):
            call.is_held_back = True
            await anyio.lowlevel.checkpoint()
            raise ToolError(why.kind, f"{call.tool} was not run, as {why.message}")
        for stage in self._stages_of(call):
            if not call.is_answered:
                await stage.before(call)

    async def _after(self, call: PendingCall) -> None:
        for stage in reversed(self._stages_of(call)):
            await stage.after(call)

    def _draft(self, call: PendingCall) -> None:
        started = self._started
        record = Call(started.task, started.attempt, started.session, 0, call.tool, call.source, None, call.premises)
        record.rerun, record.function, record.agent = call.rerun, call.function, call.agent
        record.inside = call.outer.record if call.outer else None
        record.is_refresh = call.is_refresh or (record.inside is not None and record.inside.is_refresh)
        call.record = record

    def _open(self, call: PendingCall) -> None:
        if self.cancelled_calls and not self._scope.cancel_scope.cancel_called:
            self.cancelled_calls.clear()
        if not call.record.replayed:
            self._count += 1
        call.record.number = self._count
        self._state.write(call.record)
        if call.kind == "model" and not (self.first_request or call.outer):
            self.first_request = call.record

    def _fail(self, call: PendingCall, error: BaseException) -> None:
        kind, scope = classify(error, is_model=call.kind == "model").kind, self._scope
        returned = Returned(call.record, kind)
        is_from_inside = id(error) in self._raised
        if isinstance(error, call.not_run) or is_pause(error):
            returned.error = "denied"
        elif kind in NEVER_RAN:
            # Only the tool itself can say that it has done nothing. A status or an inner call's error cannot.
            returned.may_have_run = is_from_inside or not all(isinstance(leaf, ToolError) for leaf in leaves(error))
        is_stopped = scope.cancel_scope.cancel_called or scope.is_closing
        if returned.error == "cancelled" and (is_stopped or is_being_cancelled(error)):
            call.was_cancelled = True
            self.cancelled_calls.append(call.record)
            returned.error, when = ("timeout", "time ran out") if scope.expired() else ("cancelled", "it was cancelled")
            returned.message = f"it had not returned when {when}"
        else:
            self.failed_calls.append((error, call.record))
            self._raised.add(id(error))
            returned.message = None if is_from_inside else message_of(error, origin(error) or caller())
        call.error = error
        self._close(call, returned)
        call.error = None  # Its traceback holds the call.

    def _close(self, call: PendingCall, returned: Returned) -> None:
        self._driven.pop(call, None)
        versions = self._sources.end_edit(call) if self._sources else None
        try:
            if call.record not in self._in_flight:
                return  # The run was abandoned around it.
            write_returned(self._state, call, returned, versions)
            if call.kind == "model":
                self._last_reply = None if call.requests else call.result
            if call.reply:
                self.replies.count(call)
        finally:
            for stage in self._effect_stages if call.effect else self.stages:
                stage.close(call)


def is_being_cancelled(error: BaseException) -> bool:
    """Whether a cancellation comes from a scope around the call, and not from the tool."""
    return is_cancellation(error) and anyio.current_effective_deadline() == -math.inf
