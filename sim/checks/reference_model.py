"""Which entries have fallen, worked out from the journal alone.

The invariants and the world's truth both judge the ledger, so this repeats its rules on purpose and reads none of its
conclusions.
"""

from collections import defaultdict
from collections.abc import Iterable

from relevo.agents.state.records import Briefed, Call, Claim, Entry, Flag, Group, Record, Returned, Settled


class Fallout:
    """Shown records in order, it keeps in `fallen` the source or key that first brought each entry down."""

    def __init__(self) -> None:
        self.fallen: dict[Entry, str] = {}
        self._spared: defaultdict[Entry, set[str | None]] = defaultdict(set)
        self._above: defaultdict[Entry, list[Entry]] = defaultdict(list)
        self._readers: defaultdict[str, list[Entry]] = defaultdict(list)
        self._claims: defaultdict[str, list[Claim]] = defaultdict(list)
        self._latest: dict[tuple[str, str], Claim] = {}
        self._refuted: defaultdict[str, set[str]] = defaultdict(set)
        self._joined: dict[str, str] = {}
        self._keys_refuted_on: defaultdict[str, list[str]] = defaultdict(list)

    def follow(self, record: Record) -> None:
        match record:
            case Call(source=str(source)):
                self._readers[source].append(record)
            case Returned(error=None) if record.call.source:
                self._rest(record.call.session, [record.call])
            case Claim():
                self._add_claim(record)
            case Group():
                self._rest(record, record.because)
            case Briefed():
                self._rest(record.session, [record.group])
            case Flag(kind="file_changed"):
                self.change(record.target, record.spares)
            case Flag():
                self.fell([record], record.target)
                self.refute(record.target, record.line)
            case Settled():
                self._joined[record.winner] = record.line
                for key in self._keys_refuted_on.pop(record.winner, ()):
                    self.refute(key, record.line)

    def change(self, source: str, spares: str | None = None) -> None:
        self.fell(self._readers[source] if spares else self._readers.pop(source, []), source, spares)

    def refute(self, key: str, line: str = "") -> None:
        line = self._home(line)
        self._refuted[key].add(line)
        self._keys_refuted_on[line].append(key)
        self.fell([claim for claim in self._claims[key] if _is_under(claim.task, line)], key)

    def fell(self, entries: Iterable[Entry], cause: str, spares: str | None = None) -> None:
        """Brings down entries and all that rests on them, except what belongs to the task that is spared."""
        stack = list(entries)
        while stack:
            entry = stack.pop()
            if (spares and getattr(entry, "task", None) == spares) or self._spared[entry] & {None, spares}:
                continue
            self._spared[entry].add(spares)
            self.fallen.setdefault(entry, cause)
            stack += self._above.get(entry, ())

    def has_fallen_for(self, entry: Entry, task: str) -> bool:
        """Whether an entry has fallen by anything but the task's own edits."""
        return entry in self.fallen and self._spared[entry] != {task}

    def _home(self, line: str) -> str:
        while line in self._joined:
            line = self._joined[line]
        return line

    def _add_claim(self, claim: Claim) -> None:
        self._claims[claim.key].append(claim)
        self._rest(claim, claim.because)
        if any(_is_under(claim.task, line) for line in self._refuted.get(claim.key, ())):
            self.fell([claim], claim.key)
        if claim.session:
            self._rest(claim.session, [claim])
        superseded = self._latest.get((claim.task, claim.key))
        if superseded and superseded not in self.fallen:
            self._rest(superseded, [claim])
        self._latest[claim.task, claim.key] = claim

    def _rest(self, entry: Entry, premises: Iterable[Entry]) -> None:
        for premise in premises:
            self._above[premise].append(entry)
            if premise in self.fallen:
                for spares in list(self._spared[premise]):
                    self.fell([entry], self.fallen[premise], spares)


def _is_under(task: str, line: str) -> bool:
    return not line or task == line or task.startswith(line + "/")
