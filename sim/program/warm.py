"""The warm process: a fresh Python that imports the program's libraries once, and forks for each run.

It is fresh because the caller may have threads, which a fork would lose, and real locks and clocks in its modules.
"""

import gc
import os
import pickle
import select
import signal
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import IO

import psutil

from relevo.sim.program.contained import EXTRA_CPU_S, ContainedProcess, Report
from relevo.sim.program.execution import Execution, Program
from relevo.sim.program.mirror import MAX_REPORTED_BYTES, Mirror

_PATIENCE_S = 5
"""Real seconds, for a run that uses no CPU. Also CPU seconds, for one that ignores its limit."""


def serve() -> None:
    """Answers each (trial, CPU limit) with an `Execution`, or with the traceback of a fault of Relevo's own."""
    owner = Connection(int(sys.argv[1]))
    try:
        program, hook, scratch = owner.recv()
        warm = _WarmProcess(owner, program, hook, scratch)
        while _has_work(owner, scratch):
            match owner.recv():
                case bytes(hook):
                    warm.load(hook)
                case trial, cpu_limit:
                    owner.send(warm.run(trial, cpu_limit))
    except (EOFError, BrokenPipeError):
        pass
    except Exception:
        owner.send(traceback.format_exc())


def _has_work(owner: Connection, scratch: str) -> bool:
    """A cluster's worker is never told that a search is over. Then only the removal of the folder shows it."""
    while not select.select([owner], [], [], _PATIENCE_S)[0]:
        if not os.path.isdir(scratch):
            return False
    return True


class _WarmProcess:
    def __init__(self, owner: Connection, program: Program, hook: bytes, scratch: str) -> None:
        self._owner = owner
        self._program = program
        absent = [os.path.normpath(os.path.join(program.folder, os.path.expanduser(path))) for path in program.created]
        self._mirror = mirror = Mirror(os.path.join(scratch, "root"), absent)
        mirror.copy_small_files(program.folder)
        os.chdir(mirror.own(mirror.root + program.folder))
        for name, real in [("HOME", os.path.expanduser("~")), ("TMPDIR", tempfile.gettempdir())]:
            os.environ[name] = mirror.own(mirror.root + os.path.abspath(real))
            os.makedirs(os.environ[name], exist_ok=True)
        tempfile.tempdir = os.environ["TMPDIR"]
        for descriptor, name in enumerate(["stdin", "stdout", "stderr"]):
            os.dup2(os.open(os.path.join(scratch, name), os.O_RDWR | os.O_CREAT | os.O_APPEND), descriptor)
        os.write(0, program.stdin)
        sys.dont_write_bytecode = True
        self._process = ContainedProcess(program, mirror)
        self.load(hook)

    def load(self, hook: bytes) -> None:
        with self._warming_up():
            self._hook = pickle.loads(hook)

    def run(self, trial: object, cpu_limit: float) -> Execution | str:
        """A run that had to import something is thrown away, so that all runs that count are alike."""
        while True:
            os.lseek(0, 0, os.SEEK_SET)
            os.ftruncate(1, 0)
            os.ftruncate(2, 0)
            report, cpu_seconds = self._fork(trial, cpu_limit)
            written = self._mirror.reset()
            if isinstance(report, str):
                return report
            if not report.imports.modules:
                break
            with self._warming_up():
                self._process.preloader.load(report.imports)
        if report.cache_misses:
            with self._warming_up():
                self._process.caches.fill(report.cache_misses)
        execution = report.execution
        root, folder = os.fsencode(self._mirror.root), self._program.folder + os.sep
        execution.cpu_seconds = cpu_seconds
        execution.files = {path.removeprefix(folder): data.replace(root, b"") for path, data in sorted(written.items())}
        execution.stdout, execution.stderr = (
            _output(each).replace(root, b"").decode(errors="replace") for each in (1, 2)
        )
        return execution

    @contextmanager
    def _warming_up(self) -> Iterator[None]:
        gc.disable()
        with self._process.redirect.switched(True):
            yield
            getattr(self._hook, "prepare", lambda: None)()
        self._mirror.keep()
        sys.stdout.flush()
        sys.stderr.flush()
        gc.freeze()  # Otherwise a fork's collector would touch every page, and so copy it.
        gc.enable()

    def _fork(self, trial: object, cpu_limit: float) -> tuple[Report | str, float]:
        reader, writer = os.pipe()
        pid = os.fork()
        if not pid:
            self._owner.close()
            self._process.run(self._hook, trial, cpu_limit, os.fdopen(writer, "wb"))
        os.close(writer)
        with os.fdopen(reader, "rb") as pipe:
            killed = _watch(pid, pipe, cpu_limit)
            report = pipe.read()
        _, status, usage = os.wait4(pid, 0)
        ending = killed or Execution("exited", "it crashed", exit=os.waitstatus_to_exitcode(status))
        return pickle.loads(report) if report and not killed else Report(ending), usage.ru_utime + usage.ru_stime


def _watch(pid: int, pipe: IO[bytes], cpu_limit: float) -> Execution | None:
    """Waits until the run reports. One that is deep in C code cannot stop itself: then this kills it, and says why."""
    used, was_asked = 0.0, False
    while not select.select([pipe], [], [], _PATIENCE_S)[0]:
        before, used = used, sum(psutil.Process(pid).cpu_times()[:2])
        if used > cpu_limit + EXTRA_CPU_S + _PATIENCE_S:
            os.kill(pid, signal.SIGKILL)
            return Execution("spun", f"it was still running after {used:.3g} s of CPU time")
        if used == before:
            os.kill(pid, signal.SIGKILL if was_asked else signal.SIGPROF)
            if was_asked:
                return Execution("refused", "it waits for something that is not on the virtual clock")
            was_asked = True
    return None


def _output(descriptor: int) -> bytes:
    return os.pread(descriptor, min(os.fstat(descriptor).st_size, MAX_REPORTED_BYTES), 0)
