"""A process that is contained and on virtual time, and one run of the program in a fork of it."""

import atexit
import os
import pickle
import random
import signal
import ssl
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import IO, Any, NamedTuple, NoReturn

from relevo.agents.user_code import describe, is_users
from relevo.agents.wire import Frame
from relevo.sim import audit
from relevo.sim.clock.patches import VirtualProcess, replace_everywhere
from relevo.sim.clock.scheduler import ThreadScheduler
from relevo.sim.program.caches import Caches
from relevo.sim.program.confinement import confine, unknown_c_code
from relevo.sim.program.execution import Ending, Execution, Hook, Program, Raised
from relevo.sim.program.main import run_as_main
from relevo.sim.program.mirror import Mirror
from relevo.sim.program.preload import Imports, Preloader
from relevo.sim.program.redirect import Redirect

_ACTS_ON_THE_LINK = {"os.remove", "os.symlink", "os.mkdir"}
EXTRA_CPU_S = 10
"""For a run whose virtual time is passing, such as one that draws a spinner through an hour of back-off."""
_EXTRA_STEP_S = 0.2
_process: "ContainedProcess"


def stop(reason: str) -> NoReturn:
    """Ends this run at once, from any thread. The program cannot catch it."""
    _process.end_here("stopped", reason)


class Report(NamedTuple):
    """What a run sends to the warm process."""

    execution: Execution
    imports: Imports = Imports([], {})
    cache_misses: Sequence[bytes] = ()


class ContainedProcess:
    """Making one contains this process for good. Do that before it imports the program's libraries."""

    def __init__(self, program: Program, mirror: Mirror) -> None:
        global _process
        _process = self
        self._program = program
        self._report: IO[bytes] | None = None
        """Where a fork writes its result. None in the warm process."""
        self._finish_hook: Callable[[], Any] = lambda: None
        self._exit = os._exit
        self._slept = 0.0
        self.scheduler = ThreadScheduler(self._on_stuck, lambda: not self._frames(_stack(sys._getframe())))
        self.redirect = Redirect(mirror)
        audit.add_hook(self._audit)
        self._is_confined = confine(os.path.dirname(mirror.root))
        self._virtual = VirtualProcess(self.scheduler, program.started_at)
        replace_everywhere({os._exit: lambda status: self._end(Execution("exited", exit=status))})
        for name in ("load_verify_locations", "load_default_certs", "set_default_verify_paths"):
            setattr(ssl.SSLContext, name, lambda *args, **options: None)  # Each takes 30 ms, and nothing connects.
        ssl.create_default_context()  # OpenSSL sets itself up for the first one.
        self.caches = Caches()
        self.preloader = Preloader()

    def run(self, hook: Hook, trial: object, cpu_limit: float, report: IO[bytes]) -> NoReturn:
        """Call this in a fork."""
        self._report, self._cpu_limit = report, cpu_limit
        try:
            self.redirect.is_on = True
            signal.signal(signal.SIGPROF, self._on_overdue)
            signal.setitimer(signal.ITIMER_PROF, cpu_limit)
            self._virtual.begin()
            self._finish_hook = hook(trial)
            execution = self._run_main()
            self._virtual.end_main_thread()
            atexit._run_exitfuncs()
            self._end(execution)
        finally:
            self._fail()

    def _run_main(self) -> Execution:
        program = self._program
        sys.argv = [program.target, *program.args]
        sys.path.insert(0, program.folder if program.is_module else os.path.dirname(os.path.realpath(program.target)))
        with self.redirect.switched(False):
            source = None if program.is_module else Path(program.target).read_bytes()
        random.seed(program.seed)
        status, error = run_as_main(program.target, source)
        if error is None:
            return Execution("exited", exit=status)
        name, frames = type(error).__name__, self._frames(traceback.walk_tb(error.__traceback__))
        message = describe(error).removeprefix(name).removeprefix(": ")
        return Execution("exited", exit=status, error=Raised(name, message, frames))

    # The ways in which a run ends early.

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if not self.redirect.is_on:
            return
        if event in audit.EVENTS:
            if action := audit.contact(event, args):
                self._refuse(action)
            for path in audit.written(event, args):
                cpu_left = signal.setitimer(signal.ITIMER_PROF, 0)[0]  # Copying a large file is no spin.
                is_emptied = event == "open" and bool(args[2] & os.O_TRUNC)
                if not self.redirect.prepare_to_write(path, event not in _ACTS_ON_THE_LINK, is_emptied):
                    self._refuse(f"write {path} in a way that cannot be undone")
                signal.setitimer(signal.ITIMER_PROF, cpu_left)
        elif event == "os.chdir" and not isinstance(args[0], int):
            self.redirect.prepare_to_write(os.fsdecode(args[0]))
        elif not self._is_confined and (code := unknown_c_code(event, args)):
            self._refuse(f"load {code}, whose writes only Linux with Landlock or macOS can contain")
        elif event == "import" and self._report and self.preloader.is_new_package(args[0]):
            self._end(Execution("stopped"), args[0])  # The warm process imports it, and runs the trial again.

    def _refuse(self, action: str) -> NoReturn:
        if self._report is None:
            raise PermissionError(f"a replay may not {action}")
        self.end_here("refused", f"it tried to {action}")

    def _on_stuck(self) -> NoReturn:
        if self._report is None:
            self.scheduler.waiting.clear()
            raise RuntimeError("an import waits for a thread")
        tops = sys._current_frames()
        main = self._frames(_stack(tops[threading.main_thread().ident or 0]))
        others = [_stack(tops.get(each.ident or 0)) for each in threading.enumerate()[1:] if not each.daemon]
        others += [list(_awaits(task.get_coro())) for task in self._virtual.tasks.values() if not task.done()]
        newest = next(filter(None, map(self._frames, reversed(others))), ())
        self._end(Execution("stuck", "it waits, and nothing can wake it", main + newest))

    def _on_overdue(self, number: int, main: FrameType | None) -> None:
        """The CPU timer sends the signal. So does the warm process, if the run uses no CPU at all."""
        frames = self._frames(_stack(sys._current_frames().get(self.scheduler.current.thread.ident or 0)))
        if signal.getitimer(signal.ITIMER_PROF)[0]:
            self._end(Execution("refused", "it waits for something that is not on the virtual clock", frames))
        if self.scheduler.slept > self._slept + 1 and time.process_time() < self._cpu_limit + EXTRA_CPU_S:
            self._slept = self.scheduler.slept
            signal.setitimer(signal.ITIMER_PROF, _EXTRA_STEP_S)
            return
        self._end(Execution("spun", f"it was still running after {time.process_time():.2g} s of CPU time", frames))

    def end_here(self, ended: Ending, detail: str) -> NoReturn:
        self._end(Execution(ended, detail, self._frames(_stack(sys._getframe()))))

    def _end(self, execution: Execution, *packages: str) -> NoReturn:
        report, self._report = self._report, None
        try:
            assert report
            signal.setitimer(signal.ITIMER_PROF, 0)
            self.redirect.flush()
            for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
                with suppress(Exception):  # The program may have closed or replaced it.
                    stream.flush()  # type: ignore[union-attr]
            execution.seconds = self.scheduler.now
            execution.data = None if packages else self._finish_hook()
            pickle.dump(Report(execution, self.preloader.wanted(*packages), self.caches.missed()), report)
            report.flush()
            self._exit(0)
        finally:
            self._report = report
            self._fail()

    def _fail(self) -> NoReturn:
        """Reports the exception in hand as a fault of Relevo's own."""
        try:
            assert self._report
            pickle.dump(traceback.format_exc(), self._report)
            self._report.flush()
        finally:
            self._exit(1)

    def _frames(self, stack: Iterable[tuple[FrameType, int]]) -> tuple[Frame, ...]:
        home = self._program.folder + os.sep
        return tuple(
            Frame(frame.f_code.co_filename.removeprefix(home), line, frame.f_code.co_name)
            for frame, line in stack
            if is_users(frame)
        )


def _stack(top: FrameType | None) -> list[tuple[FrameType, int]]:
    return list(traceback.walk_stack(top))[::-1] if top else []


def _awaits(coroutine: Any) -> Iterator[tuple[FrameType, int]]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame, frame.f_lineno
        coroutine = coroutine.cr_await
