"""Writing to a store, in SQLite's WAL mode.

SQLite adds each commit to its log, `run.db-wal`. From then on the commit survives a kill. It survives a power cut after
`sync`. We sync the log ourselves, so that another thread can do it, for many commits at once.

If the log is lost or damaged, SQLite drops its commits without a word, and their effects would run again. So each sync
also writes the number of records into the store's header, in bytes that SQLite does not use. A store with fewer records
is refused. SQLite may put an older number back, but only when it has moved the whole log into the store.
"""

import os
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

from relevo.agents.store import lock
from relevo.agents.store.migration import upgrade
from relevo.agents.store.tables import Row, connect, insert, select

SYNCED_RECORDS = slice(72, 80)
"""Where the header has that number."""


class WriteAheadLog:
    """A connection that writes to a store. Any thread may use it. Without `wait_for_disk`, it syncs nothing."""

    def __init__(self, path: str, wait_for_disk: bool) -> None:
        self.commits = self.synced_commits = self._records = 0
        self._wait_for_disk = wait_for_disk
        self._in_use, self._syncing = threading.Lock(), threading.Lock()
        self._sync_error: OSError | None = None
        with ExitStack() as files, ExitStack() as undo:
            self._store = files.enter_context(lock.opened(path, os.O_RDWR))
            lock.take(self._store, lock.TURN, exclusive=True)
            self._connection = connection = undo.enter_context(closing(connect(path)))
            connection.execute("PRAGMA fullfsync = ON")  # Only macOS needs it, and others ignore it.
            connection.execute(f"PRAGMA synchronous = {'EXTRA' if wait_for_disk else 'OFF'}")
            upgrade(connection, path)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute(
                "PRAGMA wal_autocheckpoint = 500"
            )  # A log that is reused syncs sooner than one that grows.
            connection.execute(f"PRAGMA synchronous = {'NORMAL' if wait_for_disk else 'OFF'}")
            connection.execute("PRAGMA user_version").fetchall()  # The first read makes the log and its index.
            self._log = files.enter_context(lock.opened(f"{path}-wal", os.O_RDWR))
            self._index = files.enter_context(lock.opened(f"{path}-shm", os.O_RDONLY))
            lock.take(self._index, lock.INDEX_IN_USE)
            lock.take(self._store, lock.CONNECTED)
            lock.release(self._store, lock.TURN)
            self._found = {name: os.stat(name) for name in (path, f"{path}-wal", f"{path}-shm")}
            self._files = files.pop_all()
            undo.pop_all()
        _open_logs.add(self)

    def commit(self, **tables: Sequence[Row]) -> None:
        """Adds rows to tables, all or none."""
        with self._turn(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            for table, rows in tables.items():
                insert(self._connection, table, rows)
        if tables.get("records"):
            self._records = tables["records"][-1][0] + 1
        self.commits += 1

    def requests(self, first: int) -> list[Row]:
        with self._turn():
            return select(self._connection, "requests", first)

    def sync(self) -> None:
        """Waits until every commit so far is on disk. FileNotFoundError if no later process would find them."""
        for name, original in self._found.items():
            if not os.path.samestat(os.stat(name), original):
                raise FileNotFoundError
        with self._syncing:
            if self._sync_error:  # The system reports a lost write only once.
                raise self._sync_error
            commits, records = self.commits, self._records
            if self.synced_commits == commits:
                return
            try:
                if self._wait_for_disk:
                    _sync_file(self._log)
            except OSError as error:
                self._sync_error = error
                raise
            if records:
                os.pwrite(self._store, records.to_bytes(8), SYNCED_RECORDS.start)
            self.synced_commits = commits

    def close(self) -> None:
        """If nobody else has the store open, SQLite moves the log into it, and it is one file again."""
        _open_logs.discard(self)
        with self._syncing, self._files, closing(self._connection), self._turn():
            lock.release(self._store, lock.CONNECTED)
            lock.release(self._index, lock.INDEX_IN_USE)  # A recent SQLite would take it for another process's.
            self._connection.close()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._in_use:
            try:
                lock.take(self._store, lock.TURN, exclusive=True)
                yield
            finally:
                lock.release(self._store, lock.TURN)


def _sync_file(descriptor: int) -> None:
    if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
        import fcntl

        with suppress(OSError):  # Some file systems refuse a full sync.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    getattr(os, "fdatasync", os.fsync)(descriptor)


def _disconnect_in_child() -> None:
    """A forked worker must not close its parent's connection later, when the log may be another run's."""
    while _open_logs:
        log = _open_logs.pop()
        if not log._in_use.locked():  # Closing would roll back another thread's commit, in memory that both share.
            log._connection.close()


_open_logs: weakref.WeakSet[WriteAheadLog] = weakref.WeakSet()
if lock.IS_AVAILABLE:
    os.register_at_fork(after_in_child=_disconnect_in_child)
