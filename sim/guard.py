"""Stopping Python tasks before their first side effect, when they are to run many times or as a replay.

A side effect is a call with `effect=`, a connection, a process, or a write outside the temporary folder. The user's
project may lie inside that folder, as it does under pytest's `tmp_path`. It is still guarded.
"""

import inspect
import itertools
import os
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from relevo.agents.calls import PendingCall, Stage
from relevo.agents.user_code import is_library, is_loading_a_file, is_users
from relevo.schemas.errors import InputError
from relevo.schemas.text import one_line
from relevo.sim import audit
from relevo.sim.clock.stacks import job_of
from relevo.sim.clock.without_io import LOOP_IO

_TEMPORARY = {"tempfile.mkstemp", "tempfile.mkdtemp"}
_EVENTS = audit.EVENTS | _TEMPORARY | {LOOP_IO, "shutil.rmtree"}
_FAKES = "if it is safe to do again and again, pass --fakes (fakes=True)"
_WAYS_ON = f"record one run with --real --record FILE and explore it with --recording FILE, or, {_FAKES}"
_WAYS_ON_IN_A_REPLAY = f"mark the function that does it with relevo.tool and record again, or, {_FAKES}"

_guards: dict[threading.Thread, "Guard | None"] = {}
"""For each thread that is running a simulation, its guard if it has one."""


class SideEffectError(InputError):
    """The guard stopped a run."""


class _Refused(BaseException):
    """Unwinds the user's code. A client would retry an ordinary exception."""


class Guard(Stage):
    """Covers its own thread, threads that start after it, and the jobs of thread pools. As a stage, it sees effects."""

    def __init__(self, is_replay: bool) -> None:
        self.error: SideEffectError | None = None
        self._ways_on = _WAYS_ON_IN_A_REPLAY if is_replay else _WAYS_ON
        self._bystanders = set(threading.enumerate())
        self._temporary = tempfile.gettempdir()
        self._made: set[Path] = set()
        """The files and folders that `tempfile` has made."""

    async def before(self, call: PendingCall) -> None:
        if call.effect:
            self._refuse(f"run the effect {call.tool}", _definition(call.origin or call.fn) or call.record.task)

    def covers_this_thread(self) -> bool:
        return threading.current_thread() not in self._bystanders or job_of(sys._getframe()) is not None

    def hear(self, event: str, args: tuple[Any, ...]) -> None:
        if event in _TEMPORARY:
            self._made.add(Path(os.fsdecode(args[0])).resolve())
            return
        action = "open a connection or start a process" if event == LOOP_IO else audit.contact(event, args)
        paths = [os.fsdecode(args[0])] if event == "shutil.rmtree" else audit.written(event, args)
        if not (action or paths) or _is_done_once():
            return
        if action:
            self._refuse(action)
        for path in paths:
            if not self._may_write(event, Path(path).resolve()):
                self._refuse(f"change {one_line(path, 200)}")

    def _may_write(self, event: str, path: Path) -> bool:
        frames = _frames()
        if any(_module(frame).partition(".")[0] == "logging" for frame in frames):
            return True
        below_the_user = itertools.takewhile(lambda frame: not is_users(frame), frames)
        if any(_module(frame).startswith("relevo.agents.store.") for frame in below_the_user):
            return True  # It is the run's own store.
        if event != "shutil.rmtree" and any(frame.f_code.co_name.startswith("_rmtree_safe_fd") for frame in frames):
            return True  # The whole tree has been judged. These paths are relative to its folders.
        if event in ("open", "os.mkdir") and path.is_dir():
            return True  # It changes nothing.
        temporary = Path(self._temporary).resolve()
        if not path.is_relative_to(temporary):
            return False
        projects = {
            Path.cwd(),
            *(Path(frame.f_code.co_filename).resolve().parent for frame in frames if is_users(frame)),
        }
        if any(path.is_relative_to(each) and each.is_relative_to(temporary) for each in projects):
            return not self._made.isdisjoint([path, *path.parents])
        return True

    def _refuse(self, action: str, fallback: str = "a library that the tasks use") -> NoReturn:
        lines = (f"{Path(each.f_code.co_filename).name}:{each.f_lineno}" for each in _frames() if is_users(each))
        where = next(lines, fallback)
        self.error = self.error or SideEffectError(f"{where}: stopped before it could {action}; {self._ways_on}")
        raise _Refused(self.error)


@contextmanager
def guarded_by(guard: Guard | None) -> Iterator[None]:
    """Raises `SideEffectError` at the end if the guard refused anything, whatever the user's code has caught."""
    thread = threading.current_thread()
    outer = _guards.get(thread)
    guard = _guards[thread] = guard or outer
    if guard:
        _install()
    try:
        yield
    finally:
        del _guards[thread]
        if outer:
            _guards[thread] = outer
        if guard and guard.error:
            raise guard.error from None


@cache
def _install() -> None:
    audit.add_hook(_audit)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if _guards and event in _EVENTS:
        covering = (guard for guard in list(_guards.values()) if guard and guard.covers_this_thread())
        thread = threading.current_thread()
        if guard := _guards[thread] if thread in _guards else next(covering, None):
            guard.hear(event, args)


def _definition(tool: Any) -> str | None:
    """FILE:LINE of a function of the user's."""
    function = inspect.unwrap(tool)
    code = getattr(function, "__code__", None)
    if code is None or is_library(str(function.__module__), code.co_filename):
        return None
    return f"{Path(code.co_filename).name}:{code.co_firstlineno}"


def _is_done_once() -> bool:
    """An import is not repeated. This covers Python's caches, a library's start-up, and a worker loading the tasks."""
    frames = _frames()
    below_the_user = itertools.takewhile(lambda frame: not is_users(frame), frames)
    return any(_module(frame).startswith("importlib.") for frame in below_the_user) or any(
        map(is_loading_a_file, frames)
    )


def _frames() -> list[FrameType]:
    """Those of this thread that are inside the run, innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return list(itertools.takewhile(lambda frame: _module(frame) != "relevo.sim.run", frames))


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
