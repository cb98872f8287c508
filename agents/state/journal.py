"""The append-only list of all that has happened in a run, and the sinks that copy it elsewhere."""

import threading
from collections import defaultdict
from itertools import chain
from operator import attrgetter
from typing import Any, Protocol, TypeVar

from relevo.agents.state.records import Record

R = TypeVar("R", bound=Record)


class Journal:
    """Records in the order written, and by kind. Only `State.write` adds to these lists."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self._by_kind: defaultdict[type, list[Any]] = defaultdict(list)

    def of(self, kind: type[R]) -> list[R]:
        return self._by_kind[kind]

    def of_any(self, *kinds: type[Record]) -> list[Record]:
        return sorted(chain.from_iterable(map(self.of, kinds)), key=attrgetter("id"))


class Sink(Protocol):
    """Where records go once they have been applied: a store or a trace. A sink writes no records itself."""

    def write(self, record: Record) -> None:
        """Takes the next record."""

    def commit(self) -> None:
        """The records so far make whole steps, so a later process could go on from them."""

    def abort(self, error: BaseException) -> None:
        """The records since the last commit are half a step, which `error` has interrupted."""


class Transaction:
    """A block whose records are committed together, or not at all. It may be nested, and keeps other threads out."""

    def __init__(self, sinks: list[Sink]) -> None:
        self.lock = threading.RLock()
        self.depth = 0
        self._sinks = sinks

    def __enter__(self) -> None:
        self.lock.acquire()
        self.depth += 1

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        try:
            self.depth -= 1
            if error is not None:
                self.abort(error)
            elif self.depth == 0:
                for sink in self._sinks:
                    sink.commit()
        finally:
            self.lock.release()

    def abort(self, error: BaseException) -> None:
        for sink in self._sinks:
            sink.abort(error)
