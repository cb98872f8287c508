"""Recording the child processes that run to their end."""

import asyncio
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from relevo.agents.recording.lines import SubprocessLine
from relevo.agents.recording.scrubbing import scrub_bytes
from relevo.agents.wire import current_origin
from relevo.agents.wire.patching import around
from relevo.schemas.secrets import scrub_text

ASYNC_STARTS = [
    (owner, f"create_subprocess_{kind}") for owner in (asyncio, asyncio.subprocess) for kind in ("exec", "shell")
]

_RANDOM_NAME = re.compile(r"\btmp[a-z0-9_]{8}\b|(?<![0-9a-f])[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_IN_TEMPORARY_FOLDER = re.compile(r"(\$TMPDIR/[\w.-]*?)[a-z0-9_]{8}(?=$|[./ '\"])")
_PIPES = ("stdin", "stdout", "stderr")
_PIPE_OWNERS = ("subprocess", "asyncio", "ctypes", "uuid", "relevo")
"""They use a child's pipes only to run it to its end, or to learn about this machine."""


def command_of(args: Any) -> str:
    """A command as one line that is the same in every run, on every machine."""
    words = [args] if isinstance(args, str | bytes | os.PathLike) else args
    text = " ".join(map(os.fsdecode, words)) if len(words) == 1 else shlex.join(map(os.fsdecode, words))
    places = {sys.executable: "python", os.getcwd(): ".", tempfile.gettempdir(): "$TMPDIR"}
    for place, name in places.items():
        text = re.sub(rf"{re.escape(place)}(?![\w.-])", name, text) if place != os.sep else text
    return scrub_text(_IN_TEMPORARY_FOLDER.sub(r"\1*", _RANDOM_NAME.sub("*", text)))


def scrubbed(data: str | bytes | None) -> bytes | None:
    return None if data is None else scrub_bytes(os.fsencode(data) if isinstance(data, str) else bytes(data))


class _RealChild:
    """A real child that has been started."""

    def __init__(self, args: Any) -> None:
        self.command = command_of(args)
        self.stack = current_origin().stack
        self.began = time.monotonic()
        self.stdin: str | bytes | None = None
        self.is_communicating = False


class SubprocessRecorder:
    """Patches this process for good."""

    def __init__(self, on_end: Callable[[SubprocessLine], None], on_unreplayable: Callable[[str, Any], None]) -> None:
        self._on_end = on_end
        self._on_unreplayable = on_unreplayable
        self._running: dict[object, _RealChild] = {}
        self._patch_popen()
        self._patch_asyncio()
        for owner in (subprocess.Popen, asyncio.subprocess.Process):
            for name in _PIPES:
                setattr(owner, name, self._watched_pipe(name))

        @around(os, "system")
        def system(original: Any, command: Any) -> Any:
            self._running[key := object()] = _RealChild(command)
            status = original(command)
            self._end(key, status)
            return status

    def finish(self) -> None:
        for process in list(self._running):
            self._end(process, getattr(process, "returncode", None))
        for child in self._running.values():
            self._on_unreplayable(f"a process that it does not wait for ({child.command.split()[0]})", child.stack)

    def _end(self, process: object, status: int | None, output: Any = (None, None)) -> None:
        if status is not None and (child := self._running.pop(process, None)):
            line = SubprocessLine(command=child.command, exit=status, seconds=round(time.monotonic() - child.began, 3))
            line.stdin, line.stdout, line.stderr = scrubbed(child.stdin) or b"", *map(scrubbed, output)
            self._on_end(line)

    @contextmanager
    def _starting(self, args: Any) -> Iterator[_RealChild]:
        child = _RealChild(args)
        try:
            yield child
        except OSError as error:
            self._on_end(SubprocessLine(command=child.command, errno=error.errno))
            raise

    @contextmanager
    def _communicating(self, process: object, data: str | bytes | None) -> Iterator[None]:
        """`communicate` waits for the child, and the output is known only after that."""
        child = self._running.get(process) or _RealChild("")
        child.stdin, child.is_communicating = child.stdin or data, True
        try:
            yield
        finally:
            child.is_communicating = False

    def _waited(self, process: Any) -> None:
        """A child whose output is still in its pipes has ended, but `communicate` may yet be called."""
        child = self._running.get(process)
        has_output = vars(process).get("stdout") or vars(process).get("stderr")
        if child and not child.is_communicating and (not has_output or (process.returncode or 0) < 0):
            self._end(process, process.returncode)

    def _watched_pipe(self, name: str) -> property:
        def get(process: Any) -> Any:
            pipe, user = vars(process).get(name), sys._getframe(1).f_globals.get("__name__", "")
            if pipe is not None and (child := self._running.get(process)) and user.split(".")[0] not in _PIPE_OWNERS:
                del self._running[process]
                self._on_unreplayable(f"a process with open pipes ({child.command.split()[0]})", child.stack)
            elif user.startswith(("ctypes", "uuid")):
                self._running.pop(process, None)
            return pipe

        return property(get, lambda process, pipe: vars(process).update({name: pipe}))

    def _patch_popen(self) -> None:
        @around(subprocess.Popen, "__init__")
        def start(original: Any, process: Any, args: Any, *more: Any, **options: Any) -> None:
            if sys._getframe(2).f_globals["__name__"].startswith("asyncio."):
                original(process, args, *more, **options)
                return
            args = list(args) if isinstance(args, Iterator) else args
            with self._starting(args) as child:
                original(process, args, *more, **options)
            self._running[process] = child

        @around(subprocess.Popen, "communicate")
        def communicate(original: Any, process: Any, input: Any = None, timeout: float | None = None) -> Any:
            with self._communicating(process, input):
                output = original(process, input, timeout)
            self._end(process, process.returncode, output)
            return output

        def wait(original: Any, process: Any, *args: Any, **kwargs: Any) -> Any:
            status = original(process, *args, **kwargs)
            self._waited(process)
            return status

        around(subprocess.Popen, "wait")(wait)
        around(subprocess.Popen, "poll")(wait)

    def _patch_asyncio(self) -> None:
        async def start(original: Any, *args: Any, **options: Any) -> Any:
            with self._starting(args or options["cmd"]) as child:
                process = await original(*args, **options)
            self._running[process] = child
            return process

        for owner, name in ASYNC_STARTS:
            around(owner, name)(start)

        @around(asyncio.subprocess.Process, "communicate")
        async def communicate(original: Any, process: Any, input: bytes | None = None) -> Any:
            with self._communicating(process, input):
                output = await original(process, input)
            self._end(process, process.returncode, output)
            return output

        @around(asyncio.subprocess.Process, "wait")
        async def wait(original: Any, process: Any) -> Any:
            status = await original(process)
            self._waited(process)
            return status
