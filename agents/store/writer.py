"""Keeping a run's journal in its store, as it is written.

A process can die after any commit, so each commit must leave a state that a later one can go on from. Two rules see to
that. Records wait in a batch until one comes that must be durable. And no batch is committed inside a transaction of
the state, which is how the rest of Relevo marks the records that belong together.

Once a write has failed or a transaction has been interrupted, nothing more is stored. The file is then as if the
process had been killed.
"""

import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from relevo.agents.state import Call, ClaimRecord, Ended, Flag, Record, Remembered, Returned, RoundBegan, Started, State
from relevo.agents.store import lock
from relevo.agents.store.database import Database, Row, StorePath
from relevo.agents.store.format import encode
from relevo.agents.store.recovery import Setup, StoredRun, apply_request
from relevo.schemas.decision import Limits


class _Unwritten(BaseException):
    """Stops an agent whose record could not be stored. No `except Exception` may go on as if it had been."""


class StoreWriter:
    """The sink that stores records."""

    def __init__(self, stored: StoredRun, connection: sqlite3.Connection, setup: Setup) -> None:
        self.stored = stored
        self.failure: BaseException | None = None
        self._database = stored.database
        self._connection = connection
        self._setups: list[Row] = [(None, json.dumps(setup._asdict()))]
        self._batch: list[Row] = []
        self._must_commit = False
        self._count = len(stored.tables.records)
        self._requests_taken = stored.taken
        self._lost_types: set[str] = set()

    def attach(self, state: State, halt: Callable[[BaseException], None] | None) -> None:
        """Brings the stored run back into a new state, and from then on stores what is written to it.

        A failure to store is passed to a coordinator's `halt`. Without a coordinator it is raised as it is, and every
        record is committed at once, since no later one is sure to come.
        """
        self._state, self._halt = state, halt
        self.stored.restore(state)
        for record in state.journal.records[self._count :]:
            self.write(record)
        state.sinks.append(self)

    def apply_requests(self) -> None:
        """Writes the flags and resolutions that have been asked for from outside the run."""
        if self._setups and not self.stored.tables.hosts:
            return  # The store is new, and has no tables yet.
        with self._state.transaction.lock:
            with self._halting():
                requests = self._database.requests_from(self._connection, self._requests_taken)
            for request in requests:
                self._requests_taken += 1
                apply_request(self._state, request)

    def warnings(self) -> list[str]:
        if not self._lost_types:
            return []
        return [
            f"{self._database.name} cannot keep a value of type {', '.join(sorted(self._lost_types))}, so a later "
            "process gets its repr; return and remember plain data, dataclasses or pydantic models"
        ]

    def write(self, record: Record) -> None:
        with self._halting():
            if record.id != self._count:  # Ctrl-C came between the journal and here.
                raise self._database.error("the run was interrupted while it wrote a record; run it again to go on")
            kind, data = encode(record, self._lost_types)
            self._batch.append((record.id, float(record.t), time.time(), self._requests_taken, kind, data))
            self._count += 1
            if self._halt is None or _must_be_durable(record):
                self._must_commit = True

    def commit(self) -> None:
        if self._must_commit:
            self.flush()

    def abort(self, error: BaseException) -> None:
        self.failure = self.failure or error

    def flush(self) -> None:
        with self._halting():
            self._database.append(self._connection, hosts=self._setups, records=self._batch)
            self._setups, self._batch = [], []
            self._must_commit = False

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
    if isinstance(trace, str | os.PathLike) and os.path.realpath(trace) == database.path:
        raise database.error("the trace would overwrite the store; give each its own file")
    with ExitStack() as stack:
        with database.explained():
            own_files = [os.path.realpath(trace)] if isinstance(trace, str | os.PathLike) else []
            places = (os.getcwd(), database.path, own_files) if hashes_files else ()
            setup = Setup(simulated, limits.max_age, limits.max_context_tokens, *places)
            was_there = os.path.exists(database.path)
            stack.enter_context(lock.hold(database.path))
            if not was_there:
                stack.callback(_remove_if_empty, database.path)
            stored = StoredRun(database, database.read())
            _check_same_world(stored, simulated)
            writer = StoreWriter(stored, stack.enter_context(database.connect(wait_for_disk=not simulated)), setup)
        try:
            yield writer
            writer.flush()
        except BaseException as error:
            if writer.failure is None:
                raise
            ctrl_c = [each for each in (error, error.__context__) if isinstance(each, KeyboardInterrupt)]
            raise (ctrl_c[0] if ctrl_c else writer.failure) from None


def _must_be_durable(record: Record) -> bool:
    if isinstance(record, Returned):
        return record.call.effect is not None and not record.call.replayed
    return isinstance(record, Call | ClaimRecord | Flag | Remembered | Started | Ended | RoundBegan)


def _check_same_world(stored: StoredRun, simulated: bool) -> None:
    """A simulated effect must never pass for a real one, nor an injected fault get into a real run's record."""
    setup = stored.setup
    if setup and setup.simulated != simulated:
        was, now = ("real", "simulated") if simulated else ("simulated", "real")
        raise stored.database.error(f"the store holds a {was} run; give this {now} one a store of its own")


def _remove_if_empty(path: str) -> None:
    with suppress(OSError):
        if not os.path.getsize(path):
            os.remove(path)
