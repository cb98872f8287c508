"""A finished journal, sorted by kind of record for those who judge it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeVar

from relevo.agents.records import Record

R = TypeVar("R", bound=Record)


class History:
    def __init__(self, records: Sequence[Record]) -> None:
        self.records = records
        by_kind: defaultdict[type, list[Any]] = defaultdict(list)
        for record in records:
            by_kind[type(record)].append(record)
        self._by_kind = by_kind

    def of(self, kind: type[R]) -> list[R]:
        return self._by_kind[kind]

    def of_any(self, *kinds: type[Record]) -> list[Record]:
        """The records of several kinds, in the order written."""
        return sorted([record for kind in kinds for record in self._by_kind[kind]], key=_place)


def _place(record: Record) -> int:
    return record.id
