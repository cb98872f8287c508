"""Reading again what went stale, for a session that goes on from a fresh summary or a rewind.

A model that is told to read a file again often guesses instead. So the first attempt in the new context repeats the
stale calls of read-only tools. Those of a `relevo.tool` run before the body, and their results go into the summary. An
adapter or a script repeats its own. A refresh that fails is not the attempt's failure: the source just stays unread.
"""

import json
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from relevo.agents import values
from relevo.agents.calls import PendingCall, enclosing_call, is_being_cancelled
from relevo.agents.errors import Halted, ToolError
from relevo.agents.runtime.api import Context
from relevo.agents.runtime.bridge import invoke
from relevo.agents.session import MAX_REFRESH_CHARS, as_text, stale_reads

_MAX_CALLS = 10
_MAX_SECONDS = 60
_SHARE_OF_TIMEOUT = 0.25
_MAX_ARGUMENT_CHARS = 4000

_CallMaker = Callable[[Context, tuple[Any, ...], dict[str, Any]], PendingCall]

_functions: WeakValueDictionary[str, _CallMaker] = WeakValueDictionary()
"""By `Call.function`, what makes a call of each read-only `relevo.tool` from its arguments."""


def register(fn: object, name: str, make_call: _CallMaker) -> str:
    """Returns the tool's `Call.function`. Closures may share a name, so each gets a suffix of its own."""
    fn = getattr(fn, "func", fn)
    function = f"{getattr(fn, '__module__', '')}:{getattr(fn, '__qualname__', '')}:{name} {uuid.uuid4().hex}"
    _functions[function] = make_call
    return function


def allow_refresh(ctx: Context, call: PendingCall, given: object, function: str | None = None) -> None:
    """For a read-only call with a source. Keeps the arguments as `given`, if they are whole and hold no credential."""
    outer, lost = enclosing_call.get(), set[str]()
    if call.source is None or call.effect or (outer and outer.rerun):
        return
    data = [values.dump(given, lost), values.dump(call.arguments, set())]  # A credential may show only by its name.
    if not lost and len(text := json.dumps(data[0])) <= _MAX_ARGUMENT_CHARS and ctx._state.secrets.scrub(data) == data:
        call.rerun, call.function = text, function


class Refresh:
    """Some refreshes at the start of an attempt. They share a budget of calls, characters and time."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._chars_left = MAX_REFRESH_CHARS
        self._seconds = min(_MAX_SECONDS, ctx._scope.timeout_s * _SHARE_OF_TIMEOUT)
        self._deadline: float | None = None

    def due(self, can_run: Callable[[str], bool] | None) -> list[tuple[str, Any]]:
        """The name and arguments of the latest stale calls that one `can_run`, or with None of the `relevo.tool`s."""
        due: list[tuple[str, Any]] = []
        if can_run and (earlier := self._ctx._session.replaces) and earlier.history_refused:
            return due  # The provider may have refused just such a turn, as one that its model did not write.
        for call in stale_reads(self._ctx._state, self._ctx._session):
            if can_run is None:
                name = call.function and _find(call.function)
            else:
                name = call.tool if can_run(call.tool) and not call.function else None
            if name and call.rerun:
                with suppress(LookupError):  # The class of an argument is gone.
                    due.append((name, values.load(json.loads(call.rerun), values.loaded_class)))
        return due[:_MAX_CALLS]

    async def run_functions(self) -> None:
        for function, (args, kwargs) in self.due(None):
            with suppress(Exception):  # The tool's parameters have changed since.
                await self.run(_functions[function](self._ctx, args, kwargs))

    async def run(self, call: PendingCall, size: int | None = None) -> bool:
        """Makes a call as a refresh, and says if it gave a result that fits. `size` is that of a simulated result."""
        now, own_check = self._ctx._scope.loop.time(), call.check
        self._deadline = self._deadline or now + self._seconds
        if now >= self._deadline:
            return False

        def check(result: object) -> None:
            if own_check:
                own_check(result)
            chars = len(as_text(call.stored_as(result) if call.stored_as else result)) if size is None else size
            if chars > self._chars_left:
                raise ToolError("incomplete", f"its {chars:,} characters do not fit the budget for refreshes")
            self._chars_left -= chars

        call.is_refresh, call.check = True, check
        call.timeout_s = min(call.timeout_s or self._seconds, self._deadline - now)
        try:
            await invoke(self._ctx, call)
        except BaseException as error:
            if isinstance(error, Halted | KeyboardInterrupt | GeneratorExit) or is_being_cancelled(error):
                raise
            return False
        return True


def _find(function: str) -> str | None:
    """The very tool that made a call. In a later process, the only one of that name."""
    namesakes = [key for key in list(_functions) if key.rpartition(" ")[0] == function.rpartition(" ")[0]]
    if function in namesakes:
        return function
    return namesakes[0] if len(namesakes) == 1 else None
