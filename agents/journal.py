"""The append-only list of all that has happened in a run.

Every other piece of state is built by following it. So nothing waits for a return value, and a store brings a run
back by writing the same records again.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from relevo.agents.records import Record

R = TypeVar("R", bound=Record)


class Journal:
    """Numbers and dates each record, and shows it to its followers in the order that they signed up."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.now = now
        self.records: list[Record] = []
        self._followers: defaultdict[type, list[Callable[[Any], object]]] = defaultdict(list)

    def on(self, kind: type[R], follower: Callable[[R], object]) -> None:
        """Has `follower` called with each new record of a kind. It must not write records itself."""
        self._followers[kind].append(follower)

    def seal(self) -> None:
        """Ends the run. What is written by agents that could not be stopped goes nowhere."""
        self.records = []
        self._followers.clear()

    def restore(self, record: Record, t: float) -> None:
        """Writes a record again, under the date that it had."""
        now, self.now = self.now, lambda: t
        try:
            self.write(record)
        finally:
            self.now = now

    def write(self, record: R) -> R:
        record.id = len(self.records)
        record.t = self.now()
        self.records.append(record)
        for follower in self._followers[type(record)]:
            follower(record)
        return record
