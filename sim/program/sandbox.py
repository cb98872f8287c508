"""Running a program again and again, contained: it connects to nothing, starts no process and changes no file."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe
from typing import Any, Self

from relevo.schemas.errors import InputError
from relevo.sim.program import confinement
from relevo.sim.program.execution import Execution, Hook, Program

_SERVE = "from relevo.sim.program.warm import serve; serve()"


class Sandbox:
    """Owns a warm process, which starts at the first run. A pickled copy, as a worker gets, starts its own."""

    def __init__(self, program: Program, hook: Hook, shared: str | None = None) -> None:
        _check_containable(program)
        target = program.target if program.is_module else os.path.abspath(program.target)
        self._program = replace(program, target=target, folder=os.path.realpath(program.folder))
        self._hook = hook
        self._lock = threading.Lock()
        self._warm: Connection | None = None
        self._cleanup = ExitStack()
        weakref.finalize(self, self._cleanup.close)
        # Workers are killed with no time to tidy up. So they use the first sandbox's folder, if it is on their machine.
        self._shared = shared if shared and os.path.isdir(shared) else self._make_folder(None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Sandbox, (self._program, self._hook, self._shared)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._warm = None
        self._cleanup.close()

    def replace_hook(self, hook: Hook) -> None:
        """Later runs use `hook`. The libraries stay imported."""
        with self._lock:
            self._hook = hook
            if self._warm:
                self._warm.send(pickle.dumps(hook))

    def run(self, trial: object, cpu_limit: float = 30) -> Execution:
        """Runs the program once, after `hook(trial)`. It is stopped as a spin after `cpu_limit` seconds of CPU."""
        with self._lock:
            try:
                self._warm = self._warm or self._start()
                self._warm.send((trial, cpu_limit))
                result: Execution | str = self._warm.recv()
            except (EOFError, ConnectionError):
                self.close()
                fix = "check that it runs with plain Python, and that there is enough memory"
                raise InputError(f"{self._program.target}: the process that replays it died; {fix}") from None
            except BaseException:
                self.close()
                raise
        if isinstance(result, str):
            self.close()
            raise RuntimeError(f"a replay failed:\n{result}")
        return result

    def _start(self) -> Connection:
        scratch = self._make_folder(self._shared if os.path.isdir(self._shared) else None)
        ours, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _SERVE, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env={**os.environ, **self._program.env, "PYTHONHASHSEED": "0", "PYTHONIOENCODING": "utf-8"},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._cleanup.callback(_kill, process, ours)
        ours.send((self._program, pickle.dumps(self._hook), scratch))
        return ours

    def _make_folder(self, parent: str | None) -> str:
        folder = os.path.realpath(tempfile.mkdtemp(prefix="relevo-", dir=parent))
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder


def _kill(process: subprocess.Popen[bytes], connection: Connection) -> None:
    connection.close()
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _check_containable(program: Program) -> None:
    if not hasattr(os, "fork"):
        raise InputError(f"{program.target}: a replay cannot be contained on this platform; use Linux, WSL or macOS")
    if not os.path.isdir(program.folder):
        raise InputError(f"{program.folder}: no such folder; each worker needs the program's files at the same path")
    if program.connection and confinement.landlock_version() < confinement.LANDLOCK_STOPS_CONNECTIONS:
        raise InputError(
            f"{program.connection}: the program opens a connection of its own, and this system cannot keep a replay "
            "from using it; give the program a fake for it and record again, or use a newer Linux with Landlock"
        )
