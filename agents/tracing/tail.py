"""Reading a trace while it is being written."""

import os

from relevo.agents.tracing.reader import Event, parse_event
from relevo.schemas.errors import InputError


class TraceTail:
    """Gives the events of the lines that have been finished since it was last asked."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.warnings: list[str] = []
        self._path = os.fspath(path)
        self._offset = 0
        self._lines = 0
        self._last_line = b""

    def read(self) -> list[Event] | None:
        """None if the file has been replaced. A new run keeps the inode, so the last line read is looked for."""
        try:
            with open(self._path, "rb") as file:
                file.seek(self._offset - len(self._last_line))
                if file.read(len(self._last_line)) != self._last_line:
                    return None
                lines = [line for line in file.readlines() if line.endswith(b"\n")]
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"{self._path}: cannot read it ({error.strerror}); check the path") from None
        events = []
        for line in lines:
            self._offset += len(line)
            self._lines += 1
            self._last_line = line
            event = parse_event(line.decode(errors="replace"))
            if event:
                events.append(event)
            elif line.strip():
                self.warnings.append(f"{self._path}:{self._lines}: not an event; skipped")
        return events
