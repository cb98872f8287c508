"""A journal, with everything that follows from it.

`State.write` is the only way in, and `fold.py` says what each record changes. So a store brings a run back by applying
the same records again, and an outcome can be read off the state with no help from the agent, which may be dead.
"""

from collections.abc import Callable
from typing import TypeVar

from relevo.agents.state.fold import FOLD, Facts
from relevo.agents.state.journal import Sink, Transaction
from relevo.agents.state.records import Record
from relevo.schemas.secrets import KnownSecrets
from relevo.schemas.world import DEFAULT_MODEL, Model

R = TypeVar("R", bound=Record)


class State(Facts):
    """A run that one thread writes. `now` gives the seconds since its start."""

    def __init__(self, now: Callable[[], float], model: Model = DEFAULT_MODEL) -> None:
        super().__init__(model)
        self.now = now
        self.secrets = KnownSecrets()
        """The credentials that failed calls were given, since an error may quote its arguments. No record has them."""
        self.sinks: list[Sink] = []
        self.transaction = Transaction(self.sinks)
        self._records = self.journal.records
        self._routes = {kind: (self.journal.of(kind), apply) for kind, apply in FOLD.items()}
        self._is_sealed = False

    def write(self, record: R, t: float | None = None) -> R:
        """Adds a record to the journal, applies it, and passes it to the sinks. `t` is the time of a stored one."""
        if self._is_sealed:
            return record
        records = self._records
        record.id = len(records)
        record.t = self.now() if t is None else t
        of_its_kind, apply = self._routes[type(record)]
        records.append(record)
        of_its_kind.append(record)
        apply(self, record)
        if self.sinks and t is None:
            for sink in self.sinks:
                sink.write(record)
                if self.transaction.depth == 0:
                    sink.commit()
        return record

    def seal(self) -> None:
        """Ends the run. Later writes, by agents that could not be stopped, are ignored."""
        self._is_sealed = True
        self.sinks.clear()


class LockedState(State):
    """A run that any thread may write, as it must be wherever the user's code runs."""

    def write(self, record: R, t: float | None = None) -> R:
        with self.transaction.lock:
            return State.write(self, record, t)
