"""Bringing a stored run back: what both a coordinator and a reader do with a store's rows."""

import json
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from relevo.agents.session import Lifecycle, hand_up
from relevo.agents.state import Record, Reopened, Resolved, State
from relevo.agents.store.database import Database
from relevo.agents.store.format import decode
from relevo.agents.store.tables import Row, Tables
from relevo.schemas.decision import Limits


class Setup(NamedTuple):
    """What a reader must know of a coordinator to judge its sessions as it would."""

    simulated: bool
    max_age: float
    max_context_tokens: int
    folder: str | None = None
    """Where it looked for `file:` sources, if it hashed them."""
    store: str | None = None
    """Where the store was then."""
    own_files: Sequence[str] = ()
    """The other files that it wrote, which are no part of a folder's version."""

    @property
    def limits(self) -> Limits:
        return Limits(max_age=self.max_age, max_context_tokens=self.max_context_tokens)


class StoredRun(NamedTuple):
    """A store's rows, as they were when it was read."""

    database: Database
    tables: Tables

    @property
    def setups(self) -> list[Setup]:
        """Each writer's, the latest first."""
        try:
            return [Setup(**json.loads(data)) for _, data in reversed(self.tables.hosts)]
        except (ValueError, TypeError):
            raise self.database.damaged("a coordinator's settings cannot be read") from None

    @property
    def setup(self) -> Setup | None:
        return next(iter(self.setups), None)

    @property
    def hashing_setup(self) -> Setup | None:
        """That of the latest writer which hashed files."""
        return next((setup for setup in self.setups if setup.folder is not None), None)

    @property
    def taken(self) -> int:
        """How many requests have been dealt with."""
        return self.tables.records[-1][3] if self.tables.records else 0

    @property
    def last_time(self) -> float:
        return self.tables.records[-1][1] if self.tables.records else 0.0

    def time_now(self) -> float:
        """The run's clock, had it gone on with the wall's since it last moved."""
        last, now = self.last_time, time.time()
        moved_at: float = next((row[2] for row in self.tables.records if row[1] == last), now)
        return last + max(0.0, now - moved_at)

    def notes(self) -> Iterator[Record]:
        """For what must be known before there is a state to restore."""
        for _, t, _, _, kind, data in self.tables.records:
            if kind == "note":
                note = decode(kind, data, ())
                note.t = t
                yield note

    def restore(self, state: State) -> None:
        """Applies the records to a new state."""
        for row in self.tables.records:
            self.restore_row(state, row)
        lifecycle = Lifecycle(state)
        for task in state.tasks.by_path.values():
            if task.running:  # A parent hears from its subtasks when it stops waiting, which a killed one never did.
                hand_up(lifecycle, task.running, task.children)

    def restore_row(self, state: State, row: Row) -> Record:
        id, t, _, _, kind, data = row
        try:
            record = decode(kind, data, state.journal.records)
            state.write(record, t)
        except Exception as error:
            raise self.database.damaged(f"record {id} does not fit those before it") from error
        return record


def apply_request(state: State, request: Row) -> None:
    """Writes what someone has asked for, unless it answers a question that is no longer open."""
    _, _, seen, kind, data = request
    record = decode(kind, data, ())
    if isinstance(record, Resolved):
        effect = state.effects.by_key[record.effect]
        if effect.call.id >= seen or not state.effects.is_unsettled(effect):
            return  # Two people answered at once. The second must not make the effect run a third time.
    if isinstance(record, Reopened):
        task = state.tasks.by_path[record.task]
        if task.running or task.ended_in >= seen:
            return  # It has gone again since.
    state.write(record)
