"""Reading a trace while it is being written."""

import os

from relevo.agents.tracing.reader import MAX_LINE_BYTES, Event, check_line_length, opened_trace, parse_event

_BATCH_BYTES = 2**20


class TraceTail:
    """Gives the events of the lines that have been finished since it was last asked."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.warnings: list[str] = []
        self.has_more = False
        self._path = os.fspath(path)
        self._offset = 0
        self._lines = 0
        self._last_line = b""

    def read(self) -> list[Event] | None:
        """The next batch of new events. None if the file has been replaced.

        A new run keeps the inode, so the last line read is looked for.
        """
        if not os.path.exists(self._path):
            return None
        events: list[Event] = []
        with opened_trace(self._path) as file:
            file.seek(self._offset - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:
                return None
            stop = self._offset + _BATCH_BYTES
            while self._offset < stop:
                line = file.readline(MAX_LINE_BYTES)
                check_line_length(len(line), self._path, self._lines + 1)
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                self._lines += 1
                self._last_line = line
                if event := parse_event(line.decode(errors="replace")):
                    events.append(event)
                elif line.strip():
                    self.warnings.append(f"{self._path}:{self._lines}: not an event; skipped")
            self.has_more = self._offset >= stop
        return events
