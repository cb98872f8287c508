"""The append-only list of all that has happened in a run.

Every other piece of state is built by following it. So nothing waits for a return value, and a store brings a run
back by writing the same records again.
"""

from collections import defaultdict
from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeVar

from relevo.agents.state.records import Record

R = TypeVar("R", bound=Record)


class History:
    """Records in the order written, and by kind."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.by_kind: defaultdict[type, list[Any]] = defaultdict(list)

    def of(self, kind: type[R]) -> list[R]:
        return self.by_kind[kind]

    def of_any(self, *kinds: type[Record]) -> list[Record]:
        records = [record for kind in kinds for record in self.by_kind[kind]]
        return sorted(records, key=attrgetter("id"))


class Journal:
    """Numbers and dates each record, and shows it to its followers in the order that they signed up."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.now = now
        self.history = History()
        self.records = self.history.records
        self._by_kind = self.history.by_kind
        self._followers: defaultdict[type, list[Callable[[Any], object]]] = defaultdict(list)

    def on(self, kind: type[R], follower: Callable[[R], object]) -> None:
        """Has `follower` called with each new record of a kind. It must not write records itself."""
        self._followers[kind].append(follower)

    def write(self, record: R) -> R:
        kind, records = type(record), self.records
        record.id = len(records)
        record.t = self.now()
        records.append(record)
        self._by_kind[kind].append(record)
        for follower in self._followers[kind]:
            follower(record)
        return record

    def restore(self, record: Record, t: float) -> None:
        """Writes a record again, under the date that it had."""
        now, self.now = self.now, lambda: t
        try:
            self.write(record)
        finally:
            self.now = now

    def seal(self) -> None:
        """Ends the run. What is written by agents that could not be stopped goes nowhere."""
        self.records, self._by_kind = [], defaultdict(list)
        self._followers.clear()
