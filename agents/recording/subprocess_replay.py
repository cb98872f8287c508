"""Answering for child processes from a recording. None is started."""

import asyncio
import os
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

from relevo.agents.recording.lines import SubprocessLine
from relevo.agents.recording.subprocesses import ASYNC_STARTS, command_of, scrubbed
from relevo.agents.wire.patching import around

_NO_SUCH_PID = 2**22 + 1


class _Recorded:
    """Gives the runs of one command in order, and the last one again if the program repeats it."""

    def __init__(self, runs: Sequence[SubprocessLine], on_miss: Callable[[str], NoReturn]) -> None:
        self._runs = runs
        self._on_miss = on_miss
        self._used: Counter[tuple[str, bytes | None]] = Counter()

    def find(self, command: str, stdin: bytes | None) -> SubprocessLine:
        """With any input, if `stdin` is None."""
        runs = [run for run in self._runs if run.command == command and stdin in (None, run.stdin)]
        if not runs:
            self._on_miss(command)
        self._used[command, stdin] += 1
        return runs[min(self._used[command, stdin], len(runs)) - 1]


class _ReplayedChild:
    """A child that seems to run. Which recorded run it is becomes known when its input does."""

    def __init__(self, recorded: _Recorded, args: Any) -> None:
        self._recorded = recorded
        self._began = time.monotonic()
        self._command = command_of(args)
        self._run: SubprocessLine | None = None
        if errno := recorded.find(self._command, None).errno:
            raise OSError(errno, os.strerror(errno), self._command.split()[0])

    def run(self, data: str | bytes | None = None) -> SubprocessLine:
        self._run = self._run or self._recorded.find(self._command, scrubbed(data) or b"")
        return self._run

    def seconds_left(self, data: str | bytes | None = None) -> float:
        return max(0, self._began + self.run(data).seconds - time.monotonic())

    def send_signal(self, number: int) -> None:
        if self.seconds_left():
            self._run = self.run().model_copy(update={"exit": -number, "seconds": 0})


class _AsyncProcess:
    """Stands for `asyncio.subprocess.Process`."""

    pid, stdin, stdout, stderr = _NO_SUCH_PID, None, None, None

    def __init__(self, child: _ReplayedChild) -> None:
        self._child = child
        self.returncode: int | None = None
        self.send_signal = child.send_signal
        self.kill = lambda: child.send_signal(signal.SIGKILL)
        self.terminate = lambda: child.send_signal(signal.SIGTERM)

    async def wait(self) -> int:
        await asyncio.sleep(self._child.seconds_left())
        self.returncode = self._child.run().exit
        return self.returncode

    async def communicate(self, input: bytes | None = None) -> tuple[bytes | None, bytes | None]:
        run = self._child.run(input)
        await self.wait()
        return run.stdout, run.stderr


@contextmanager
def replayed_subprocesses(runs: Sequence[SubprocessLine], on_miss: Callable[[str], NoReturn]) -> Iterator[None]:
    """Covers `subprocess`, `os.system` and asyncio's subprocesses. `on_miss` gets a command that was not recorded."""
    recorded = _Recorded(runs, on_miss)

    def start(_: Any, process: Any, args: Any, *more: Any, **options: Any) -> None:
        vars(process).update(args=args, pid=_NO_SUCH_PID, returncode=None, stdin=None, stdout=None, stderr=None)
        process.text_mode = any(map(options.get, ("text", "encoding", "errors", "universal_newlines")))
        process.replayed = _ReplayedChild(recorded, list(args) if isinstance(args, Iterator) else args)

    def wait(_: Any, process: Any, timeout: float | None = None) -> int:
        seconds = process.replayed.seconds_left()
        if timeout is not None and timeout < seconds:
            time.sleep(timeout)
            raise subprocess.TimeoutExpired(process.args, timeout)
        time.sleep(seconds)
        process.returncode = process.replayed.run().exit
        return int(process.returncode)

    def poll(_: Any, process: Any) -> int | None:
        return None if process.replayed.seconds_left() else int(process.wait())

    def communicate(_: Any, process: Any, input: Any = None, timeout: float | None = None) -> tuple[Any, ...]:
        run = process.replayed.run(input)
        process.wait(timeout)
        return tuple(
            os.fsdecode(data) if process.text_mode and data is not None else data for data in (run.stdout, run.stderr)
        )

    def send_signal(_: Any, process: Any, number: int) -> None:
        process.replayed.send_signal(number)

    def system(_: Any, command: Any) -> int:
        child = _ReplayedChild(recorded, command)
        time.sleep(child.seconds_left())
        return child.run().exit

    async def start_async(_: Any, *args: Any, **options: Any) -> _AsyncProcess:
        return _AsyncProcess(_ReplayedChild(recorded, args or options["cmd"]))

    methods: list[Callable[..., Any]] = [wait, poll, communicate, send_signal]
    with ExitStack() as undo:
        undo.callback(around(subprocess.Popen, "__init__")(start))
        for method in methods:
            undo.callback(around(subprocess.Popen, method.__name__)(method))
        undo.callback(around(os, "system")(system))
        for owner, name in ASYNC_STARTS:
            undo.callback(around(owner, name)(start_async))
        yield
