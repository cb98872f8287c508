"""Reading a store's records as they come, without changing it."""

import os
from contextlib import suppress

from relevo.agents.state import State
from relevo.agents.store import lock
from relevo.agents.store.database import Database, StorePath
from relevo.agents.store.recovery import StoredRun
from relevo.agents.store.tables import Row


class StoreTail:
    """Restores a store's records into `state`, and passes them to its sinks, as their writer once did."""

    def __init__(self, path: StorePath, state: State) -> None:
        self.is_running = False
        self.written_at = 0.0
        """The wall time of the last record, in seconds since 1970."""
        self._database = Database(path)
        self._state = state
        self._last_row: Row | None = None
        self._stamp: list[tuple[int, int, int]] = []

    def catch_up(self) -> bool:
        """Applies the new records. Returns False, and applies none, if another store has taken this one's place."""
        self.is_running = lock.is_held(self._database.path)  # Asked first, so that no last record is missed.
        stamp = self._stamp_now()
        if stamp == self._stamp and self.is_running:
            return True
        self._stamp = stamp
        stored = StoredRun(self._database, self._database.read())
        rows, seen = stored.tables.records, len(self._state.journal.records)
        if seen and rows[seen - 1 : seen] != [self._last_row]:
            return False
        for row in rows[seen:]:
            record = stored.restore_row(self._state, row)
            for sink in self._state.sinks:
                sink.write(record)
            self._last_row, self.written_at = row, row[2]
        return True

    def _stamp_now(self) -> list[tuple[int, int, int]]:
        """Changes with each commit, so that an idle store is not read again."""
        stamp = []
        for path in (self._database.path, f"{self._database.path}-wal"):
            with suppress(OSError):
                status = os.stat(path)
                stamp.append((status.st_ino, status.st_size, status.st_mtime_ns))
        return stamp
