"""Sharing entries without copying them.

A task is handed the claims of all the tasks before it, and a claim rests by default on all that its session has seen.
As lists, both would grow with the square of a run's length. So entries are packed in groups, which hold earlier groups,
and grow in step with the run. A group is retracted as soon as any member is, so a valid one needs no inspection.

Groups nest as deep as a run is long, so nothing here recurses. The two classes hold caches only.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import TypeGuard

from relevo.agents.state.records import Call, ClaimRecord, Entry, Group

Predicate = Callable[[Entry], bool]

_MANY_SUBGROUPS = 8


def is_anything(entry: Entry) -> bool:
    return True


def is_claim(entry: Entry) -> TypeGuard[ClaimRecord]:
    return isinstance(entry, ClaimRecord)


def is_evidence(entry: Entry) -> bool:
    return isinstance(entry, Call) or (isinstance(entry, ClaimRecord) and entry.kind == "finding")


def unpack(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Each claim and observation among `entries`, at any depth, once."""
    queue = list(entries)
    seen: set[Entry] = set()
    for entry in queue:
        if entry not in seen:
            seen.add(entry)
            if isinstance(entry, Group):
                queue += entry.because
            else:
                yield entry


def newest_first(entries: Sequence[Entry]) -> Iterator[Entry]:
    """As `unpack`, but it starts from the end, and goes no further than it is asked."""
    stack, seen = [reversed(entries)], set()
    while stack:
        entry = next(stack[-1], None)
        if entry is None:
            stack.pop()
        elif entry not in seen:
            seen.add(entry)
            if isinstance(entry, Group):
                stack.append(reversed(entry.because))
            else:
                yield entry


class Packer:
    """Makes groups, which it writes with `write`, and filters them without unpacking what has not changed."""

    def __init__(self, write: Callable[[Group], Group], retracted: Container[Entry]) -> None:
        self._write = write
        self._retracted = retracted
        self._filtered: dict[Predicate, dict[Group, Group]] = defaultdict(dict)

    def pack(self, entries: Sequence[Entry]) -> Group:
        if len(entries) == 1 and isinstance(entries[0], Group):
            return entries[0]
        return self._write(Group(entries))

    def filter_valid(self, entries: Iterable[Entry], wanted: Predicate) -> list[Entry]:
        """The entries that are valid and wanted. A group stays whole if all of it is."""
        kept: list[Entry] = []
        for entry in entries:
            if isinstance(entry, Group):
                filtered = self._filter_group(entry, wanted)
                if filtered.because:
                    kept.append(filtered)
            elif entry not in self._retracted and wanted(entry):
                kept.append(entry)
        return kept

    def filter_once(self, entries: Iterable[Entry], wanted: Predicate) -> list[Entry]:
        """As `filter_valid`, for a predicate that will not be used again."""
        kept = self.filter_valid(entries, wanted)
        self._filtered.pop(wanted, None)
        return kept

    def _filter_group(self, root: Group, wanted: Predicate) -> Group:
        """Works from the innermost groups out. A cached result holds until something in it is retracted."""
        cache = self._filtered[wanted]

        def is_cached(group: Group) -> bool:
            return group in cache and cache[group] not in self._retracted

        stack = [root]
        while stack:
            group = stack[-1]
            if is_cached(group):
                stack.pop()
                continue
            waiting = [part for part in group.because if isinstance(part, Group) and not is_cached(part)]
            if waiting:
                stack += waiting
                continue
            kept = self.filter_valid(group.because, wanted)
            cache[group] = group if kept == list(group.because) else self.pack(kept)
        return cache[root]


class KeyIndex:
    """Finds a claim by its key in nested groups. It remembers each answer, a miss too, in the group that was asked."""

    def __init__(self) -> None:
        self._indexes: dict[Group, dict[str, ClaimRecord | None]] = {}

    def find(self, root: Group, key: str, oldest: int) -> ClaimRecord | None:
        """The nearest claim under `key`. No such claim was written before the record numbered `oldest`."""
        found = None
        queue, seen = [root], {root}
        for group in queue:
            index = self._index(group)
            found = index.get(key)
            if found:
                break
            if key not in index:
                below = [part for part in _subgroups(group) if part.id > oldest and part not in seen]
                seen.update(below)
                queue += below
        self._index(root)[key] = found
        return found

    def _index(self, group: Group) -> dict[str, ClaimRecord | None]:
        if group not in self._indexes:
            entries = list(group.because)
            subgroups = _subgroups(group)
            if len(subgroups) > _MANY_SUBGROUPS:  # A task that gathers from many others would visit all for each key.
                entries[:0] = [entry for part in subgroups for entry in part.because]
            self._indexes[group] = {entry.key: entry for entry in entries if isinstance(entry, ClaimRecord)}
        return self._indexes[group]


def _subgroups(group: Group) -> list[Group]:
    return [part for part in group.because if isinstance(part, Group)]
