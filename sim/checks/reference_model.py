"""Which entries are invalid, worked out from the journal alone.

The invariants and the world's truth both judge the ledger, so this repeats its rules on purpose and reads none of its
conclusions.
"""

from collections import defaultdict
from collections.abc import Iterable

from relevo.agents.state import Briefed, Call, ClaimRecord, Entry, Flag, Group, Record, Returned, Settled


class ReferenceModel:
    """Shown records in order, it keeps in `invalid` the source or key that first invalidated each entry."""

    def __init__(self) -> None:
        self.invalid: dict[Entry, str] = {}
        self._exempt: defaultdict[Entry, set[str | None]] = defaultdict(set)
        self._dependents: defaultdict[Entry, list[Entry]] = defaultdict(list)
        self._readers: defaultdict[str, list[Entry]] = defaultdict(list)
        self._claims: defaultdict[str, list[ClaimRecord]] = defaultdict(list)
        self._latest: dict[tuple[str, str], ClaimRecord] = {}
        self._refuted: defaultdict[str, set[str]] = defaultdict(set)
        self._joined: dict[str, str] = {}
        self._keys_refuted_on: defaultdict[str, list[str]] = defaultdict(list)

    def apply(self, record: Record) -> None:
        match record:
            case Call(source=str(source)):
                self._readers[source].append(record)
            case Returned(error=None) if record.call.source:
                self._link(record.call.session, [record.call])
            case ClaimRecord():
                self._add_claim(record)
            case Group():
                self._link(record, record.because)
            case Briefed():
                self._link(record.session, [record.group])
            case Flag(kind="file_changed"):
                self.change(record.target, record.exempt_task)
            case Flag():
                self.invalidate([record], record.target)
                self.refute(record.target, record.branch_path)
            case Settled():
                self._joined[record.winner] = record.branch_path
                for key in self._keys_refuted_on.pop(record.winner, ()):
                    self.refute(key, record.branch_path)

    def change(self, source: str, exempt_task: str | None = None) -> None:
        self.invalidate(self._readers[source] if exempt_task else self._readers.pop(source, []), source, exempt_task)

    def refute(self, key: str, branch_path: str = "") -> None:
        branch_path = self._home(branch_path)
        self._refuted[key].add(branch_path)
        self._keys_refuted_on[branch_path].append(key)
        self.invalidate([claim for claim in self._claims[key] if _is_under(claim.task, branch_path)], key)

    def invalidate(self, entries: Iterable[Entry], cause: str, exempt_task: str | None = None) -> None:
        """Invalidates entries and all that rests on them, except what belongs to the exempt task."""
        stack = list(entries)
        while stack:
            entry = stack.pop()
            if (exempt_task and getattr(entry, "task", None) == exempt_task) or self._exempt[entry] & {
                None,
                exempt_task,
            }:
                continue
            self._exempt[entry].add(exempt_task)
            self.invalid.setdefault(entry, cause)
            stack += self._dependents.get(entry, ())

    def is_invalid_for(self, entry: Entry, task: str) -> bool:
        """Whether an entry is invalid because of anything but the task's own edits."""
        return entry in self.invalid and self._exempt[entry] != {task}

    def _home(self, branch_path: str) -> str:
        while branch_path in self._joined:
            branch_path = self._joined[branch_path]
        return branch_path

    def _add_claim(self, claim: ClaimRecord) -> None:
        self._claims[claim.key].append(claim)
        self._link(claim, claim.because)
        if any(_is_under(claim.task, branch_path) for branch_path in self._refuted.get(claim.key, ())):
            self.invalidate([claim], claim.key)
        if claim.session:
            self._link(claim.session, [claim])
        superseded = self._latest.get((claim.task, claim.key))
        if superseded and superseded not in self.invalid:
            self._link(superseded, [claim])
        self._latest[claim.task, claim.key] = claim

    def _link(self, entry: Entry, premises: Iterable[Entry]) -> None:
        for premise in premises:
            self._dependents[premise].append(entry)
            if premise in self.invalid:
                for exempt_task in list(self._exempt[premise]):
                    self.invalidate([entry], self.invalid[premise], exempt_task)


def _is_under(task: str, branch_path: str) -> bool:
    return not branch_path or task == branch_path or task.startswith(branch_path + "/")
