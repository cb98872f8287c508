"""Bringing a stored run back: what both a coordinator and a reader do with a store's rows."""

import json
import time
from collections.abc import Iterator
from typing import NamedTuple

from relevo.agents.session.handover import hand_up
from relevo.agents.state.effects import Effect
from relevo.agents.state.records import Noted, Resolved
from relevo.agents.state.state import State
from relevo.agents.store.database import Database, Row, Tables
from relevo.agents.store.format import decode
from relevo.schemas.decision import Limits


class Host(NamedTuple):
    """What a reader must know of a coordinator to judge its sessions as it would."""

    simulated: bool
    max_age: float
    max_context_tokens: int
    folder: str | None = None
    """Where it looked for `file:` sources, if it hashed them."""
    store: str | None = None
    """Where the store was then."""

    @property
    def limits(self) -> Limits:
        return Limits(max_age=self.max_age, max_context_tokens=self.max_context_tokens)


class Stored(NamedTuple):
    database: Database
    tables: Tables

    @property
    def host(self) -> Host | None:
        """The latest coordinator's."""
        try:
            return Host(**json.loads(self.tables.hosts[-1][1])) if self.tables.hosts else None
        except (ValueError, TypeError):
            raise self.database.damaged("its last coordinator's settings cannot be read") from None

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

    def notes(self, event: str) -> Iterator[Noted]:
        """The notes of one event, for what must be known before there is a state to restore."""
        for _, t, _, _, kind, data in self.tables.records:
            if kind == "note" and isinstance(note := decode(kind, data, ()), Noted) and note.event == event:
                note.t = t
                yield note

    def restore(self, state: State) -> None:
        """Replays the records into a new state."""
        journal = state.journal
        for id, t, _, _, kind, data in self.tables.records:
            try:
                journal.restore(decode(kind, data, journal.records), t)
            except Exception as error:
                raise self.database.damaged(f"record {id} does not fit those before it") from error
        for job in state.progress.jobs.values():
            if job.running:  # A parent hears from its subtasks when it stops waiting, which a killed one never did.
                hand_up(state, job.running, job.children)


def take_request(state: State, request: Row) -> None:
    """Writes what someone has asked for, unless it answers a question that is no longer open."""
    _, _, seen, kind, data = request
    record = decode(kind, data, ())
    if isinstance(record, Resolved):
        effect = state.effects.by_key[record.effect]
        if effect.call.id >= seen or not is_unsettled(effect):
            return  # Two people answered at once. The second must not make the effect run a third time.
    state.journal.write(record)


def is_unsettled(effect: Effect) -> bool:
    """Whether it needs a person: nobody knows if it happened, or it was done on a premise that has fallen."""
    return effect.status == "unknown" or (effect.status == "done" and effect.fallen_premise() is not None)
