"""Which of Python's audit events reach outside the process: connections, other processes, and changes to files.

An audit hook hears of each before it happens. It does not hear what C code does by itself.
"""

import _posixsubprocess
import os
import platform
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from relevo.schemas.text import one_line

_CONNECTIONS = {
    "socket.connect": 1,
    "socket.sendto": 1,
    "socket.sendmsg": 1,
    "socket.getaddrinfo": 0,
    "socket.gethostbyname": 0,
    "socket.gethostbyaddr": 0,
}
"""For each event, the place of the address among its arguments. The next two tables are alike."""
_PROCESSES = {"subprocess.Popen": 0, "os.system": 0, "os.exec": 0, "os.posix_spawn": 0, "os.spawn": 1}
_WRITES = dict.fromkeys(["os.mkdir", "os.remove", "os.rmdir", "os.truncate", "os.utime", "os.chmod", "os.chown"], (0,))
_WRITES |= {"os.setxattr": (0,), "os.removexattr": (0,), "os.symlink": (1,)}
_MOVES = {"os.rename", "os.link"}
_FORKS = {"os.fork", "os.forkpty", "_posixsubprocess.fork_exec"}
_SIGNALS = {"os.kill", "os.killpg"}
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_HARMLESS = ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty", "/dev/fd/")

EVENTS = frozenset([*_CONNECTIONS, *_PROCESSES, *_WRITES, *_MOVES, *_FORKS, *_SIGNALS, "open", "sqlite3.connect"])


def add_hook(hook: Callable[[str, tuple[Any, ...]], None]) -> None:
    """Adds an audit hook, which can never be removed."""
    platform.platform()  # Model clients ask for this. The first time, it starts a process.
    fork_exec = _posixsubprocess.fork_exec

    def audited(*args: Any) -> int:  # multiprocessing starts processes with it. It has an event only since Python 3.14.
        sys.audit("_posixsubprocess.fork_exec")
        return fork_exec(*args)

    _posixsubprocess.fork_exec = audited
    sys.addaudithook(hook)


def contact(event: str, args: tuple[Any, ...]) -> str | None:
    """What the event would do to a host or another process, such as "connect to example.com"."""
    if event in _CONNECTIONS and (address := args[_CONNECTIONS[event]]):
        return f"connect to {_shown(address[0] if isinstance(address, tuple) else address)}"
    if event in _PROCESSES:  # Only the first word, since the rest may hold a secret.
        return f"start the process {_shown(args[_PROCESSES[event]]).partition(' ')[0]}"
    if event in _FORKS:
        return "start a process"
    if event in _SIGNALS and args[1] and args[0] != os.getpid():
        return "signal another process"
    return None


def written(event: str, args: tuple[Any, ...]) -> list[str]:
    """The paths that the event would change, as they were given."""
    paths: list[Any] = []
    if event == "open" and args[2] & _WRITE_FLAGS:
        paths = [args[0]]
    elif event == "sqlite3.connect":
        paths = _database_files(os.fsdecode(args[0]))
    elif event in _MOVES:
        paths = [args[0], args[1]]
    elif event in _WRITES:
        paths = [args[place] for place in _WRITES[event]]
    names = [os.fsdecode(path) for path in paths if not isinstance(path, int)]
    return [name for name in names if not name.startswith(_HARMLESS)]


def _database_files(database: str) -> list[str]:
    if database.startswith("file:"):
        uri = urlsplit(database)
        database = "" if parse_qs(uri.query).get("mode") in (["ro"], ["memory"]) else unquote(uri.path)
    return [] if database in ("", ":memory:") else [database]


def _shown(value: object) -> str:
    return one_line(os.fsdecode(value) if isinstance(value, bytes) else str(value), 200)
