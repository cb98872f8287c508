"""Which entries are invalid, worked out from the journal alone.

The invariants and the world's truth both judge the ledger, so this repeats its rules on purpose and reads none of its
conclusions.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from relevo.agents.state import (
    Briefed,
    Call,
    ClaimRecord,
    Entry,
    Flag,
    Group,
    Record,
    Returned,
    SessionOpened,
    Settled,
    Started,
)

Editor = str | None
"""The name of the session whose own edit invalidated something, or None for any other cause."""
Sessions = Sequence[str] | None
"""The sessions that a refutation is about, or None for all."""


@dataclass
class _View:
    """Every source as a session last read it."""

    reads: dict[str, Call] = field(default_factory=dict)
    node: Entry | None = None
    """An entry that rests on all those reads. None if it must be built again."""


class ReferenceModel:
    """Shown records in order, it keeps in `invalid` the source or key that first invalidated each entry."""

    def __init__(self) -> None:
        self.invalid: dict[Entry, str] = {}
        self._editors: defaultdict[Entry, set[Editor]] = defaultdict(set)
        self._dependents: defaultdict[Entry, list[Entry]] = defaultdict(list)
        self._readers: defaultdict[str, list[Call]] = defaultdict(list)
        self._reached: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """By source and editor, how many of its readers that editor has invalidated already."""
        self._views: defaultdict[SessionOpened, _View] = defaultdict(_View)
        self._taken_in: defaultdict[SessionOpened, list[tuple[int, Entry]]] = defaultdict(list)
        """What each session has come to hold, with the number of the record by which it did."""
        self._edits: defaultdict[str, list[Flag]] = defaultdict(list)
        self._session_of: dict[str, SessionOpened] = {}
        self._claims: defaultdict[str, list[ClaimRecord]] = defaultdict(list)
        self._latest: dict[tuple[str, str], ClaimRecord] = {}
        self._refuted: defaultdict[str, list[tuple[str, Sessions]]] = defaultdict(list)
        self._joined: dict[str, str] = {}
        self._refuted_in: defaultdict[str, list[tuple[str, int, Sessions]]] = defaultdict(list)

    def apply(self, record: Record) -> None:
        match record:
            case Call():
                self._session_of[record.task] = record.session
                if record.source is not None:
                    self._readers[record.source].append(record)
            case Returned() if record.call.source and (record.error is None or record.found_no_file):
                self._take_in(record.call.session, record.call, record)
                if record.call.effect is None:
                    self._see(record.call.session, record.call.source, record.call)
            case ClaimRecord():
                self._add_claim(record)
            case Group():
                self._link(record, record.because)
            case Briefed():
                self._take_in(record.session, record.group, record)
            case Started():
                self._session_of[record.task] = record.session
            case SessionOpened():
                self._open(record)
            case Flag(kind="file_changed"):
                self._add_change(record)
            case Flag():
                self.invalidate([record], record.target)
                self.refute(record.target, record.id, record.branch_path, record.sessions)
            case Settled():
                self._joined[record.winner] = record.branch_path
                for key, at, sessions in self._refuted_in.pop(record.winner, ()):
                    self.refute(key, at, record.branch_path, sessions)

    def change(self, source: str) -> None:
        self._reached.pop(source, None)
        self.invalidate(self._readers.pop(source, []), source)

    def refute(self, key: str, at: int, branch_path: str = "", sessions: Sessions = None) -> None:
        """`at` is the number of the record that refuted it."""
        while branch_path in self._joined:
            branch_path = self._joined[branch_path]
        self._refuted[key].append((branch_path, sessions))
        self._refuted_in[branch_path].append((key, at, sessions))
        claims = [claim for claim in self._claims[key] if not (claim.replaces and claim.id > at)]
        self.invalidate([claim for claim in claims if _is_within(claim, branch_path, sessions)], key)

    def invalidate(self, entries: Iterable[Entry], cause: str, editor: Editor = None) -> None:
        """Invalidates entries and all that rests on them, except the editor's session and its claims."""
        stack = list(entries)
        while stack:
            entry = stack.pop()
            session = entry.session if isinstance(entry, ClaimRecord) else entry
            is_editors = isinstance(session, SessionOpened) and session.name == editor
            if not is_editors and self._editors[entry].isdisjoint((None, editor)):
                self._editors[entry].add(editor)
                self.invalid.setdefault(entry, cause)
                stack += self._dependents.get(entry, ())

    def is_invalid_for(self, entry: Entry, session: SessionOpened) -> bool:
        """Whether an entry is invalid because of anything but the session's own edits."""
        return entry in self.invalid and self._editors[entry] != {session.name}

    def _open(self, session: SessionOpened) -> None:
        reads, parent = self._views[session].reads, session.parent
        if parent and session.before:
            self._rewind(session, parent, session.before.id)
        elif parent:
            self._taken_in[session] = self._taken_in[parent][:]
            inherited = self._views[parent].reads.items()
            reads |= {source: call for source, call in inherited if self._editors[call] != {parent.name}}
        for call in session.carried or ():
            self._take_in(session, call, session)
            if call.source and not call.effect:
                reads[call.source] = call

    def _rewind(self, session: SessionOpened, parent: SessionOpened, cut: int) -> None:
        """The new session holds all that came before the cut, whatever the coordinator has handed it."""
        kept = self._taken_in[session] = [(at, entry) for at, entry in self._taken_in[parent] if at < cut]
        lineage, ancestor = set(), session.parent
        while ancestor:
            lineage.add(ancestor.name)
            ancestor = ancestor.parent
        for _, entry in kept:
            if entry not in self.invalid or not self._editors[entry] <= lineage:
                self._link(session, [entry])
                if isinstance(entry, Call) and entry.source and not entry.effect:
                    self._views[session].reads[entry.source] = entry
            elif isinstance(entry, Call) and entry.source and any(edit.id > cut for edit in self._edits[entry.source]):
                self.invalidate([session], entry.source)  # It has what was there before an edit, and not the edit.

    def _take_in(self, session: SessionOpened, entry: Entry, by: Record) -> None:
        self._taken_in[session].append((by.id, entry))
        self._link(session, [entry])

    def _add_change(self, flag: Flag) -> None:
        readers = self._readers[flag.target]
        if flag.edit:
            self._edits[flag.target].append(flag)
            editor = flag.edit.session.name
            reached = self._reached[flag.target]
            self.invalidate([c for c in readers[reached[editor] :] if c is not flag.edit], flag.target, editor)
            if readers and readers[-1] is flag.edit:
                reached[editor] = len(readers) - 1
        elif flag.exempt_task:  # From a store of format 1.
            others = [call for call in readers if call.task != flag.exempt_task]
            self.invalidate(others, flag.target, self._session_of[flag.exempt_task].name)
        else:
            self.change(flag.target)
            if flag.by in self._session_of:  # A session knows that what it flags itself is out of date.
                view = self._views[self._session_of[flag.by]]
                view.reads.pop(flag.target, None)
                view.node = None

    def _see(self, session: SessionOpened, source: str, read: Call) -> None:
        view = self._views[session]
        old = view.reads.get(source)
        if old and old.id > read.id:
            return
        view.reads[source] = read
        if old in self.invalid:
            view.node = None
        elif view.node:
            view.node = self._node([view.node, read])

    def _node(self, premises: Iterable[Entry]) -> Entry:
        node = Entry()
        self._link(node, premises)
        return node

    def _add_claim(self, claim: ClaimRecord) -> None:
        self._claims[claim.key].append(claim)
        self._link(claim, claim.because)
        if claim.by_default and claim.session:  # Whatever premises the ledger has given it.
            view = self._views[claim.session]
            view.node = view.node or self._node(view.reads.values())
            self._link(claim, [view.node])
        if not claim.replaces and any(_is_within(claim, *scope) for scope in self._refuted.get(claim.key, ())):
            self.invalidate([claim], claim.key)
        if claim.session:
            self._take_in(claim.session, claim, claim)
        superseded = self._latest.get((claim.task, claim.key))
        if superseded and superseded not in self.invalid:
            self._link(superseded, [claim])
        self._latest[claim.task, claim.key] = claim

    def _link(self, entry: Entry, premises: Iterable[Entry]) -> None:
        for premise in premises:
            self._dependents[premise].append(entry)
            if premise in self.invalid:
                for editor in list(self._editors[premise]):
                    self.invalidate([entry], self.invalid[premise], editor)


def _is_within(claim: ClaimRecord, branch_path: str, sessions: Sessions) -> bool:
    if sessions is not None and (claim.session is None or claim.session.name not in sessions):
        return False
    return not branch_path or claim.task == branch_path or claim.task.startswith(branch_path + "/")
