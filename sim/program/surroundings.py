"""What a real run takes from its process, apart from requests: its input, its variables and its new files."""

import builtins
import getpass
import io
import os
import re
import sys
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from relevo.agents.recording.scrubbing import scrub_bytes
from relevo.agents.wire import Request
from relevo.agents.wire.patching import around
from relevo.schemas.secrets import REDACTED, is_secret, placeholders, scrub_text
from relevo.sim import audit

_SWITCH = re.compile(r"\d{1,3}(\.\d+)?|true|false|yes|no|on|off", re.IGNORECASE)
_OF_THIS_MACHINE = re.compile(r"(PYTHON|LC_|XDG_).*|LANG(UAGE)?|TERM|COLUMNS|LINES|SHLVL|.*_PROXY", re.IGNORECASE)
_SERVER = re.compile(r"https?://(?:[^/@]*@)?([^/?#]+)")


class StandardInput(io.RawIOBase):
    """Takes the place of `sys.stdin`, and keeps what is read. It reads no earlier than the program does."""

    name = "<stdin>"

    def __init__(self) -> None:
        self._read = bytearray()
        self._passwords: list[bytes] = []
        if sys.stdin is None:
            return
        sys.stdin = io.TextIOWrapper(io.BufferedReader(self), sys.stdin.encoding, sys.stdin.errors, newline="\n")
        around(builtins, "input")(self._typed)

        @around(getpass, "getpass")
        def ask(original: Any, *args: Any, **kwargs: Any) -> str:
            password = self._typed(original, *args, **kwargs)
            self._passwords += [os.fsencode(password)] if password else []
            return password

    def _typed(self, ask: Any, /, *args: Any, **kwargs: Any) -> str:
        """At a terminal, Python reads a line without `sys.stdin`."""
        before = len(self._read)
        line: str = ask(*args, **kwargs)
        if self.isatty() and len(self._read) == before:
            self._read += os.fsencode(line) + b"\n"
        return line

    def lines(self) -> list[str]:
        return os.fsdecode(bytes(self._read)).splitlines()

    def scrubbed(self) -> bytes:
        lines = bytes(self._read).split(b"\n")
        return scrub_bytes(b"\n".join(REDACTED.encode() if line in self._passwords else line for line in lines))

    def readinto(self, buffer: Any) -> int:
        size = os.readv(0, [buffer])
        self._read += buffer[:size]
        return size

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def isatty(self) -> bool:
        return os.isatty(0)


class Variables:
    """Notes which environment variables are asked for by name."""

    def __init__(self) -> None:
        self._at_start = dict(os.environ)
        self._keys = placeholders()
        self._asked: set[str] = set()

        @around(type(os.environ), "__getitem__")
        def get(original: Any, environ: Any, name: Any) -> Any:
            if sys._getframe(2).f_code.co_name not in ("__iter__", "copy", "update"):
                self._asked.add(name)
            return original(environ, name)

    def for_replay(self, requests: Sequence[Request], typed: Sequence[str]) -> dict[str, str]:
        """A value is kept only if it is a switch, or if the scrubbed requests show it anyway. It may be a secret."""
        servers = {urlsplit(request.url).netloc.rpartition("@")[2] for request in requests}
        kept = {}
        for name, value in (dict(os.environ.items()) | self._at_start).items():
            is_asked = name in self._asked and not _OF_THIS_MACHINE.fullmatch(name) and not os.path.isabs(value)
            if (server := _SERVER.match(value)) and server[1] in servers:
                kept[name] = scrub_text(value)
            elif is_asked and _SWITCH.fullmatch(value) and not is_secret(name, value):
                kept[name] = value
            elif value and is_secret(name, value.ljust(len(REDACTED) * 2)):
                kept[name] = REDACTED
            elif is_asked and value and any(value in each.url or os.fsencode(value) in each.body for each in requests):
                kept[name] = value
        kept |= placeholders() | self._keys
        # A program that asks for a missing key must ask again in a replay, or it would read the wrong lines after that.
        return {name: kept[name] for name in sorted(kept) if name in self._at_start or os.getenv(name) not in typed}


class WrittenFiles:
    """Those that Python writes. What a child process makes is left out: a replay needs it, and does not make it."""

    def __init__(self) -> None:
        self._folder = os.path.join(os.getcwd(), "")
        self._is_new: dict[str, bool] = {}
        self._read: set[str] = set()
        sys.addaudithook(self._audit)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event in audit.EVENTS:
            for path in map(os.path.abspath, audit.written(event, args)):
                self._is_new.setdefault(path, not os.path.lexists(path))
        if event == "open" and not isinstance(args[0], int) and args[2] & os.O_ACCMODE != os.O_WRONLY:
            self._read.add(os.path.abspath(os.fsdecode(args[0])))

    def consumed(self) -> list[str]:
        old = [path for path, is_new in list(self._is_new.items()) if not is_new and path in self._read]
        return [path.removeprefix(self._folder) for path in old if path.startswith(self._folder) and ".pyc" not in path]

    def created(self) -> list[str]:
        """A new folder stands for all that is in it."""
        new = {path for path, is_new in list(self._is_new.items()) if is_new and os.path.lexists(path)}
        home = os.path.expanduser("~/")
        return sorted(
            path.removeprefix(self._folder)
            if path.startswith(self._folder)
            else re.sub(f"^{re.escape(home)}", "~/", path)
            for path in new
            if os.path.dirname(path) not in new and "__pycache__" not in path
        )
