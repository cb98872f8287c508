"""Following a request back to the user's lines, also through the tasks and threads that a framework started."""

import asyncio
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from relevo.agents.user_code import is_users
from relevo.agents.wire.exchange import Frame, Origin
from relevo.agents.wire.patching import around, when_imported

_MAX_FRAMES = 40


class _Origins:
    """Where each task and thread was started."""

    def __init__(self, root: str) -> None:
        self._root = os.path.join(os.path.abspath(root), "")
        self._numbers = itertools.count(1)
        self._files: dict[str, str | None] = {}
        self.starts: WeakKeyDictionary[object, Origin] = WeakKeyDictionary()

    def here(self) -> Origin:
        task = asyncio.current_task() if asyncio._get_running_loop() else None
        start = self.starts.get(task) if task else None
        # Below a task's own frames are those of whoever runs the loop, and `start` has the right ones.
        last = getattr(task.get_coro(), "cr_frame", None) if task and start else None
        start = start or self.starts.get(threading.current_thread()) or Origin()
        own = tuple(itertools.islice(self.user_frames(sys._getframe(), last), _MAX_FRAMES))
        return Origin(own + start.stack[:_MAX_FRAMES], start.lineage, len(own))

    def child(self) -> Origin:
        """The start of a task or thread that is being created here."""
        stack, lineage, _ = self.here()
        return Origin(stack, (*lineage, next(self._numbers)))

    def as_job(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A pool's thread runs many jobs. Each one is a child of whoever submitted it."""
        start = self.child()

        def job(*args: Any, **kwargs: Any) -> Any:
            self.starts[threading.current_thread()] = start
            return function(*args, **kwargs)

        return job

    def user_frames(self, frame: FrameType | None, last: FrameType | None = None) -> Iterator[Frame]:
        while frame:
            code = frame.f_code
            if code.co_filename not in self._files:
                self._files[code.co_filename] = self._user_file(frame)
            if file := self._files[code.co_filename]:
                yield Frame(file, frame.f_lineno, code.co_name)
            if frame is last or (code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__"):
                return
            frame = frame.f_back

    def _user_file(self, frame: FrameType) -> str | None:
        """A package that is run with -m is the user's, even if it is installed."""
        program = getattr(sys.modules.get("__main__"), "__package__", None) or "relevo"
        package = str(frame.f_globals.get("__package__")).partition(".")[0]
        is_program = package == program.partition(".")[0] != "relevo"
        return frame.f_code.co_filename.removeprefix(self._root) if is_program or is_users(frame) else None


_origins: _Origins | None = None


def current_origin() -> Origin:
    return _origins.here() if _origins else Origin()


def user_stack(top: FrameType) -> tuple[Frame, ...]:
    """Of any thread."""
    return tuple(_origins.user_frames(top)) if _origins else ()


@contextmanager
def tracing_origins(root: str) -> Iterator[None]:
    global _origins
    before, _origins = _origins, _Origins(root)
    try:
        yield
    finally:
        _origins = before


def trace_tasks(loop_class: type) -> None:
    """Notes where each task of this class of event loop is created."""

    @around(loop_class, "create_task")
    def create_task(original: Any, *args: Any, **kwargs: Any) -> Any:
        task = original(*args, **kwargs)
        if _origins:
            _origins.starts[task] = _origins.child()
        return task


def patch_spawning() -> None:
    trace_tasks(asyncio.BaseEventLoop)
    when_imported("uvloop", lambda uvloop: trace_tasks(uvloop.Loop))
    when_imported("anyio._backends._asyncio", _patch_anyio)

    @around(threading.Thread, "start")
    def start(original: Any, thread: threading.Thread) -> None:
        if _origins:
            _origins.starts[thread] = _origins.child()
        original(thread)

    @around(ThreadPoolExecutor, "submit")
    def submit(original: Any, pool: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return original(pool, _origins.as_job(function) if _origins else function, *args, **kwargs)


def _patch_anyio(backend: Any) -> None:
    @around(backend.AsyncIOBackend, "run_sync_in_worker_thread")
    def run_in_thread(original: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return original(_origins.as_job(function) if _origins else function, *args, **kwargs)
