"""Running a program for real, in this process, and recording it."""

import atexit
import importlib.machinery
import importlib.util
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal

from relevo.agents.recording.file import RecordingFile
from relevo.agents.recording.lines import EndLine, HeaderLine, HttpLine, Line, SubprocessLine, UnreplayableLine
from relevo.agents.recording.loading import why_unusable
from relevo.agents.recording.scrubbing import ExchangeScrubber
from relevo.agents.recording.subprocesses import SubprocessRecorder
from relevo.agents.wire import Exchange, Frame, intercept
from relevo.agents.wire.patching import around
from relevo.schemas.errors import InputError
from relevo.schemas.secrets import scrub_text
from relevo.sim.program.connections import ConnectionWatch
from relevo.sim.program.main import run_as_main
from relevo.sim.program.surroundings import StandardInput, Variables, WrittenFiles


def record_program(
    program: str,
    is_module: bool,
    arguments: Sequence[str],
    path: str,
    warn: Callable[[str], None],
    on_recorded: Callable[[int], None],
) -> int:
    """Runs it as `python` would, and returns its exit status. The caller must then exit.

    The recording is finished as this process ends, after the program's threads and exit handlers. If it can be
    replayed, `on_recorded` then gets the number of requests.
    """
    sys.argv = [program, *arguments]
    sys.path[: 0 if sys.flags.safe_path else 1] = [
        os.getcwd() if is_module else os.path.dirname(os.path.realpath(program))
    ]
    source = _find(program, is_module)
    header = HeaderLine(
        program=program if is_module else os.path.basename(program),
        is_module=is_module,
        arguments=_scrub_arguments(arguments),
        started_at=time.time(),
        seed=random.SystemRandom().getrandbits(64),
    )
    recorder = _ProgramRecorder(RecordingFile(path), header, warn, on_recorded)
    atexit.register(recorder.finish)

    @around(os, "_exit")
    def exit_at_once(original: Any, status: int) -> None:
        recorder.status = status
        recorder.finish()
        original(status)

    random.seed(header.seed)
    recorder.status, _ = run_as_main(program, source)
    return recorder.status


def _find(program: str, is_module: bool) -> bytes | None:
    """A script's source. None for a module."""
    if is_module:
        package = program.partition(".")[0]
        if not package or not importlib.util.find_spec(package):
            raise InputError(f"-m {program}: no such module; check the name, and run this from the folder that has it")
        return None
    try:
        with open(program, "rb") as file:
            return file.read()
    except OSError as error:
        raise InputError(f"{program}: cannot read it ({error.strerror}); give the path of a Python script") from None


def _scrub_arguments(arguments: Sequence[str]) -> list[str]:
    """The value in `--password x` is known as a secret only by the option before it."""
    scrubbed = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        option = f"{before} " if before.startswith("--") and "=" not in before and argument[:2] != "--" else ""
        scrubbed.append(scrub_text(option + argument).removeprefix(option))
    return scrubbed


class _ProgramRecorder:
    """Lets every request through, and writes it down."""

    def __init__(
        self,
        file: RecordingFile,
        header: HeaderLine,
        warn: Callable[[str], None],
        on_recorded: Callable[[int], None],
    ) -> None:
        self.status = 1
        self._file, self._program, self._warn, self._on_recorded = file, str(header.program), warn, on_recorded
        self._pid: int | None = os.getpid()
        self._lock = threading.RLock()  # The garbage collector may end an exchange in the middle of a write.
        self._scrubber = ExchangeScrubber()
        self._exchanges: list[Exchange] = []
        file.open()
        self._write(header)
        self._named: set[tuple[str, str]] = set()
        self._stdin, self._variables, self._files = StandardInput(), Variables(), WrittenFiles()
        self._watches = ExitStack()
        self._watches.enter_context(intercept(self))
        self._watches.callback(ConnectionWatch(self._name).finish)
        self._children: list[SubprocessLine] = []
        children = SubprocessRecorder(self._children.append, partial(self._name, "process"))
        self._watches.callback(children.finish)

    def answer(self, exchange: Exchange) -> None:
        if exchange.request.headers.get("upgrade", "").lower() == "websocket":
            self._name("socket", f"a websocket, to {exchange.request.url.partition('?')[0]}", exchange.origin.stack)

    def ended(self, exchange: Exchange) -> None:
        if not self._file.warnings:  # Once the file has stopped growing, so must the memory.
            with self._lock:
                scrubbed = self._scrubber.scrub(exchange)
                self._exchanges.append(scrubbed)
                self._write(HttpLine.of(scrubbed))

    def finish(self) -> None:
        if self._pid != os.getpid():
            return
        self._watches.close()
        for child in self._children:  # Written last, as a later request may show that a child printed a credential.
            child.stdin = self._scrubber.without_seen(child.stdin)
            child.stdout = child.stdout and self._scrubber.without_seen(child.stdout)
            child.stderr = child.stderr and self._scrubber.without_seen(child.stderr)
            self._write(child)
        environment = self._variables.for_replay([each.request for each in self._exchanges], self._stdin.lines())
        stdin = self._scrubber.without_seen(self._stdin.scrubbed())
        created, consumed = self._files.created(), self._files.consumed()
        self._write(EndLine(exit=self.status, stdin=stdin, environment=environment, created=created, consumed=consumed))
        self._pid = None
        why = why_unusable(self.status, self._exchanges)
        self._file.close(succeeded=not why)
        problems = [f"{why}, then record again"] if why else []
        for problem in problems + self._file.warnings:
            self._warn(problem)
        if not (why or self._file.warnings):
            self._on_recorded(len(self._exchanges))

    def _name(self, kind: Literal["socket", "process"], what: str, stack: Sequence[Frame]) -> None:
        what, where = scrub_text(what), str(stack[0]) if stack else self._program
        if (what, where) not in self._named and self._pid == os.getpid():
            self._named.add((what, where))
            self._write(UnreplayableLine(kind=kind, what=what, where=where))
            self._warn(f"{where}: Relevo cannot record {what}, so a replay stops there; use HTTP or a stand-in for it")

    def _write(self, line: Line) -> None:
        if self._pid == os.getpid():  # A fork of the program has a copy of this object.
            with self._lock:
                self._file.write(line)
