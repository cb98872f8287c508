"""Keeping a running coordinator's journal in its store.

A process can die after any commit, so each commit must leave a state that a coordinator can go on from. Records
therefore wait in a batch until one comes that must be durable, and none of those falls in the middle of a step:

- a decision, a new session and its briefing go with the start of their attempt;
- a settled fork goes with its task's outcome, and an effect's own flag with its result;
- all that recovery writes goes together, as does each request with the count that marks it taken.

Once a write has failed nothing more is stored, so the file is as if the process had been killed.
"""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from relevo.agents.session.summary import summarize_run
from relevo.agents.state.records import (
    Call,
    Claim,
    Ended,
    Flag,
    Record,
    Remembered,
    Returned,
    RoundBegan,
    Session,
    Started,
)
from relevo.agents.state.state import State
from relevo.agents.store import lock
from relevo.agents.store.database import Database, Row, StorePath
from relevo.agents.store.format import KINDS, encode
from relevo.agents.store.recovery import Host, Stored, take_request
from relevo.schemas.decision import Limits
from relevo.schemas.run import Run


class _Unwritten(BaseException):
    """Stops whoever wrote a record that could not be stored. No `except Exception` may go on as if it had been."""


class Keeper:
    def __init__(self, stored: Stored, connection: sqlite3.Connection, host: Host) -> None:
        self.stored = stored
        self.failure: BaseException | None = None
        self._database = stored.database
        self._connection = connection
        self._hosts: list[Row] = [(None, json.dumps(host._asdict()))]
        self._batch: list[Row] = []
        self._count = len(stored.tables.records)
        self._taken = stored.taken
        self._is_holding_back = True
        """Until the first `catch_up`, by when the attempts that were killed have all been ended."""
        self._is_briefing = False
        self._lost_types: set[str] = set()
        self._mutex = threading.Lock()  # A tool in a worker thread may confirm a claim.

    def take_up(self, state: State, halt: Callable[[BaseException], None]) -> None:
        """Brings the stored run back into a new state, and from then on stores what is written to it."""
        self._state, self._halt = state, halt
        self.stored.restore(state)
        for record in state.journal.records[self._count :]:
            self._follow(record)
        for kind, _ in KINDS.values():
            state.journal.on(kind, self._follow)

    def catch_up(self) -> None:
        """Writes the flags and resolutions that have been asked for from outside the run."""
        with self._mutex, self._halting():
            is_new = self._hosts and not self.stored.tables.hosts
            requests = [] if is_new else self._database.requests_from(self._connection, self._taken)
        for request in requests:
            self._is_holding_back = True
            self._taken += 1
            take_request(self._state, request)
        self._is_holding_back = False

    def complete(self, run: Run) -> None:
        """Adds what only the store knows to a result: the work of earlier tasks, and the values that it lacks."""
        run.summary = summarize_run(self._state, [j for j in self._state.progress.jobs.values() if not j.parent])
        if self._lost_types:
            run.warnings.append(
                f"{self._database.name} cannot keep a value of type {', '.join(sorted(self._lost_types))}, so a later "
                "process gets its repr; return and remember plain data, dataclasses or pydantic models"
            )

    def commit(self) -> None:
        with self._halting():
            self._database.append(self._connection, hosts=self._hosts, records=self._batch)
            self._hosts, self._batch = [], []

    def _follow(self, record: Record) -> None:
        with self._mutex, self._halting():
            self._is_briefing = isinstance(record, Session) or (self._is_briefing and not isinstance(record, Started))
            if self._follows_half_a_step(record):
                raise self._database.error("the run was interrupted while it wrote a record; run it again to go on")
            row = (record.id, float(record.t), time.time(), self._taken, *encode(record, self._lost_types))
            self._batch.append(row)
            self._count += 1
            if _must_be_durable(record) and not self._is_holding_back:
                self.commit()

    def _follows_half_a_step(self, record: Record) -> bool:
        """Ctrl-C can land between any two lines, and the run then winds down from there. That must not be kept."""
        if isinstance(record, Ended):
            job = self._state.progress.jobs[record.outcome.task]
            if job.in_flight or any(child.running for child in job.children):
                return True
        return record.id != self._count or (self._is_briefing and _must_be_durable(record))

    @contextmanager
    def _halting(self) -> Iterator[None]:
        """A failure here ends the run. It is no agent's failure, and no agent can catch it and carry on."""
        if self.failure:
            raise _Unwritten
        try:
            yield
        except BaseException as error:
            self.failure = self.failure or error
            self._halt(self.failure)
            raise _Unwritten from None


@contextmanager
def keeping(
    path: StorePath, limits: Limits, *, simulated: bool, hashes_files: bool = False, trace: object = None
) -> Iterator[Keeper]:
    """Opens or creates a store for one coordinator. Nothing is written to it until the run is under way."""
    database = Database(path)
    if isinstance(trace, str | os.PathLike) and os.path.realpath(trace) == database.path:
        raise database.error("the trace would overwrite the store; give each its own file")
    with ExitStack() as stack:
        with database.explained():
            places = (os.getcwd(), database.path) if hashes_files else ()
            host = Host(simulated, limits.max_age, limits.max_context_tokens, *places)
            was_there = os.path.exists(database.path)
            stack.enter_context(lock.hold(database.path))
            if not was_there:
                stack.callback(_remove_if_empty, database.path)
            stored = Stored(database, database.read())
            _check_same_world(stored, simulated)
            keeper = Keeper(stored, stack.enter_context(database.connect(wait_for_disk=not simulated)), host)
        try:
            yield keeper
            keeper.commit()
        except BaseException as error:
            if keeper.failure is None:
                raise
            ctrl_c = [each for each in (error, error.__context__) if isinstance(each, KeyboardInterrupt)]
            raise (ctrl_c[0] if ctrl_c else keeper.failure) from None


def _must_be_durable(record: Record) -> bool:
    if isinstance(record, Returned):
        return record.call.effect is not None and not record.call.replayed
    if isinstance(record, Flag):
        return record.spares is None
    return isinstance(record, Call | Claim | Remembered | Started | Ended | RoundBegan)


def _check_same_world(stored: Stored, simulated: bool) -> None:
    """A simulated effect must never pass for a real one, nor an injected fault get into a real run's record."""
    if (host := stored.host) and host.simulated != simulated:
        was, now = ("simulated", "real") if host.simulated else ("real", "simulated")
        raise stored.database.error(f"the store holds a {was} run; give this {now} one a store of its own")


def _remove_if_empty(path: str) -> None:
    with suppress(OSError):
        if not os.path.getsize(path):
            os.remove(path)
