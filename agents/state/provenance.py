"""Sharing entries without copying them.

A task is handed the claims of all the tasks before it, and a claim rests by default on all that its session has seen.
As lists, both would grow with the square of a run's length. As groups that hold earlier groups, they grow in step
with it. Groups nest as deep as a run is long, so nothing here recurses.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from relevo.agents.state.journal import Journal
from relevo.agents.state.records import Call, Claim, Entry, Group

Sieve = Callable[[Entry], bool]

_WIDE = 8


def is_claim(entry: Entry) -> bool:
    return isinstance(entry, Claim)


def is_evidence(entry: Entry) -> bool:
    return isinstance(entry, Call) or (isinstance(entry, Claim) and entry.kind == "finding")


class Groups:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._sifted: dict[Sieve, dict[Group, Group]] = {is_claim: {}, is_evidence: {}}

    def of(self, entries: Sequence[Entry]) -> Group:
        if len(entries) == 1 and isinstance(entries[0], Group):
            return entries[0]
        return self._journal.write(Group(entries))

    def sift(self, entries: Iterable[Entry], sieve: Sieve) -> list[Entry]:
        """The valid entries that pass the sieve. A group stays whole if all of it passes."""
        kept: list[Entry] = []
        for entry in entries:
            if isinstance(entry, Group):
                if (sifted := self._sift_group(entry, sieve)).because:
                    kept.append(sifted)
            elif not entry.retractions and sieve(entry):
                kept.append(entry)
        return kept

    def _sift_group(self, root: Group, sieve: Sieve) -> Group:
        done = self._sifted[sieve]

        def is_due(group: Group) -> bool:
            return group not in done or bool(done[group].retractions)

        stack = [root]
        while stack:
            group = stack[-1]
            if not is_due(group):
                stack.pop()
            elif below := [part for part in group.because if isinstance(part, Group) and is_due(part)]:
                stack += below
            else:
                kept = self.sift(group.because, sieve)
                done[group] = group if kept == list(group.because) else self.of(kept)
        return done[root]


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


def search(root: Group, key: str, oldest: int) -> Claim | None:
    """The nearest claim under `key` in a group. None of them was written before the record numbered `oldest`."""
    found, queue, seen = None, [root], {root}
    for group in queue:
        index = _index(group)
        if found := index.get(key):
            break
        if key not in index:
            below = [g for g in group.because if isinstance(g, Group) and g.id > oldest and g not in seen]
            seen.update(below)
            queue += below
    _index(root)[key] = found  # The next task along a chain stops here.
    return found


def _index(group: Group) -> dict[str, Claim | None]:
    if group.index is None:
        below = [part for part in group.because if isinstance(part, Group)]
        # A task that gathers from many others would otherwise visit them all for each key.
        near = [entry for part in below for entry in part.because] if len(below) > _WIDE else []
        group.index = {entry.key: entry for entry in (*near, *group.because) if isinstance(entry, Claim)}
    return group.index
