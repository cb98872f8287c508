"""Keeping a run's journal in its store, as it is written.

A process can die after any commit, so each commit must leave a state that a later one can go on from. Two rules see to
that. Records wait in a batch until one comes that must survive. And no batch is committed inside a transaction of
the state, which is how the rest of Relevo marks the records that belong together.

A commit survives a kill at once, and a power cut once it is synced. A sync covers every commit before it.

| Record                                    | Synced                                                       |
|-------------------------------------------|--------------------------------------------------------------|
| a claim, a flag, a remembered item        | before its verb returns, on the caller's thread              |
| an effect's start and result, an outcome  | when the runtime awaits `sync`, off the event loop, in groups |
| a plain call's start, and all the rest    | with the next of those                                       |

Once a write has failed or a transaction has been interrupted, nothing more is stored. The file is then as if the
process had been killed.
"""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

import anyio
import anyio.to_thread

from relevo.agents.state import Call, ClaimRecord, Ended, Flag, Record, Remembered, Returned, RoundBegan, Started, State
from relevo.agents.store import lock
from relevo.agents.store.database import Database, StorePath
from relevo.agents.store.format import encode
from relevo.agents.store.outcome_changes import LastOutcomes
from relevo.agents.store.recovery import Setup, StoredRun, apply_request
from relevo.agents.store.stalls import Stalls
from relevo.agents.store.tables import Row
from relevo.agents.store.wal import WriteAheadLog
from relevo.schemas.decision import Limits
from relevo.schemas.errors import InputError
from relevo.schemas.file_kinds import STORE_SUFFIXES


class _Unwritten(BaseException):
    """Stops an agent whose record could not be stored. No `except Exception` may go on as if it had been."""


class StoreWriter:
    """The sink that stores records."""

    def __init__(self, stored: StoredRun, setup: Setup) -> None:
        self.stored = stored
        self.failure: BaseException | None = None
        self._database = stored.database
        self._setup = setup
        self._log: WriteAheadLog | None = None
        """None until the first commit."""
        self.is_unused = not stored.tables.records
        self._sync_queue: anyio.Lock | None = None
        self._stalls = Stalls()
        self._batch: list[Row] = []
        self._must_commit = False
        self._must_sync = False
        self._count = len(stored.tables.records)
        self._requests_taken = stored.taken
        self._lost_types: set[str] = set()

    def attach(self, state: State, halt: Callable[[BaseException], None] | None) -> None:
        """Brings the stored run back into a new state, and from then on stores what is written to it.

        A failure to store is passed to a coordinator's `halt`. Without a coordinator it is raised as it is, and every
        record is synced at once, since no later one is sure to come.
        """
        self._state, self._halt = state, halt
        self.stored.restore(state)
        self._outcomes = LastOutcomes(state.journal.of(Ended))
        for record in state.journal.records[self._count :]:
            self.write(record)
        state.sinks.append(self)

    def apply_requests(self) -> None:
        """Writes the flags and resolutions that have been asked for from outside the run."""
        with self._state.transaction.lock:
            with self._halting(), self._database.explained():
                first = self._requests_taken
                requests = self._log.requests(first) if self._log else self.stored.tables.requests[first:]
            for request in requests:
                self._requests_taken += 1
                apply_request(self._state, request)

    def warnings(self) -> list[str]:
        if not self._lost_types:
            return []
        return [
            f"{self._database.name} cannot keep a value of type {', '.join(sorted(self._lost_types))}, so a later "
            "process cannot have it back; return and remember plain data, dataclasses or pydantic models"
        ]

    def write(self, record: Record) -> None:
        with self._halting():
            if record.id != self._count:  # Ctrl-C came between the journal and here.
                raise self._database.error("the run was interrupted while it wrote a record; run it again to go on")
            kind, data = encode(record, self._lost_types, self._outcomes)
            self._batch.append((record.id, float(record.t), time.time(), self._requests_taken, kind, data))
            self._count += 1
            if self._halt is None or isinstance(record, ClaimRecord | Flag | Remembered):
                self._must_commit = self._must_sync = True
            elif isinstance(record, Ended) or _is_effect_result(record):
                self._must_commit = True
                self._must_sync = False  # The sync that is awaited next also covers a flag in the same transaction.
            elif isinstance(record, Call | Started | RoundBegan) or (isinstance(record, Returned) and record.excerpt):
                self._must_commit = True

    def commit(self) -> None:
        if self._must_commit:
            self.flush()

    async def sync(self) -> None:
        """Waits until every commit so far is on disk, and lets other tasks run meanwhile.

        Tasks queue for their turn to sync. Most find that an earlier sync has covered them, so many share a few.
        """
        if self._log is None:
            return
        log, wanted = self._log, self._log.commits
        self._sync_queue = self._sync_queue or anyio.Lock(fast_acquire=True)
        try:
            if log.synced_commits < wanted:
                async with self._sync_queue:
                    if log.synced_commits < wanted:
                        with self._database.explained():
                            # With the default limiter, it would queue behind the agents' blocking tools.
                            await anyio.to_thread.run_sync(log.sync, limiter=anyio.CapacityLimiter(1))
        except InputError as error:
            self.abort(error)
        with self._halting():
            pass  # It raises if the store has failed, here or while we waited.

    def not_counted_in(self, limit: anyio.CancelScope) -> AbstractContextManager[None]:
        return self._stalls.excused_from(limit)

    def abort(self, error: BaseException) -> None:
        self.failure = self.failure or error

    def flush(self) -> None:
        with self._halting(), self._database.explained(), self._stalls.measured():
            if self._log is None:
                self._log = WriteAheadLog(self._database.path, wait_for_disk=not self._setup.simulated)
                self._log.commit(hosts=[(None, json.dumps(self._setup._asdict()))], records=self._batch)
                self.is_unused = False
            elif self._batch:
                self._log.commit(records=self._batch)
            if self._must_sync or self._setup.simulated:  # A simulation's sync only counts the records.
                self._log.sync()
            self._batch = []
            self._must_commit = self._must_sync = False

    def close(self) -> None:
        """Makes the store one file again. If that fails, the log stays beside it, as after a kill."""
        log, self._log = self._log, None
        if log is not None:
            with self._database.explained():
                log.close()

    @contextmanager
    def _halting(self) -> Iterator[None]:
        """A failure here ends the run. It is no agent's failure, and no agent can catch it and carry on."""
        try:
            if self.failure:
                raise self.failure
            yield
        except BaseException as error:
            self.failure = self.failure or error
            if self._halt is None:
                raise
            self._halt(self.failure)
            raise _Unwritten from None


@contextmanager
def open_writer(
    path: StorePath, limits: Limits, *, simulated: bool, hashes_files: bool = False, trace: object = None
) -> Iterator[StoreWriter]:
    """Opens or creates a store for its one writer. Nothing is written to it until the run is under way."""
    database = Database(path)
    own_files = [os.path.realpath(trace)] if isinstance(trace, str | os.PathLike) else []
    if any(database.path + suffix in own_files for suffix in STORE_SUFFIXES):
        raise database.error("the trace would overwrite the store; give each its own file")
    with ExitStack() as stack:
        with database.explained():
            places = (os.getcwd(), database.path, own_files) if hashes_files else ()
            setup = Setup(simulated, limits.max_age, limits.max_context_tokens, *places)
            is_new = database.create(wait_for_disk=not simulated)
            stack.enter_context(lock.hold(database.path))
            if is_new:  # SQLite would apply the log that a deleted store has left behind.
                database.remove_files(STORE_SUFFIXES[1:])
            stored = StoredRun(database, database.read())
            _check_same_world(stored, simulated)
        writer = StoreWriter(stored, setup)
        owner = os.getpid()
        try:
            yield writer
            if os.getpid() == owner:  # A forked process must leave its parent's log alone.
                writer.flush()
                writer.close()
        except BaseException as error:
            if os.getpid() == owner:
                with suppress(InputError):  # The first error is the one to report.
                    writer.close()
            if writer.failure is None:
                raise
            ctrl_c = [each for each in (error, error.__context__) if isinstance(each, KeyboardInterrupt)]
            raise (ctrl_c[0] if ctrl_c else writer.failure) from None
        finally:
            if is_new and writer.is_unused and os.getpid() == owner:
                with suppress(OSError):
                    database.remove_files(STORE_SUFFIXES)


def _is_effect_result(record: Record) -> bool:
    return isinstance(record, Returned) and record.call.effect is not None and not record.call.replayed


def _check_same_world(stored: StoredRun, simulated: bool) -> None:
    """A simulated effect must never pass for a real one, nor an injected fault get into a real run's record."""
    setup = stored.setup
    if setup and setup.simulated != simulated:
        was, now = ("real", "simulated") if simulated else ("simulated", "real")
        raise stored.database.error(f"the store holds a {was} run; give this {now} one a store of its own")
