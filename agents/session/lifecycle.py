"""How a session begins: empty, as a fork, rewound, or from a fresh summary. Resuming one needs nothing done."""

from collections.abc import Sequence

from relevo.agents.session.observations import within_budget
from relevo.agents.session.premises import StaleEvidence
from relevo.agents.session.summary import Summarizer
from relevo.agents.state import (
    Briefed,
    Call,
    Constraint,
    Entry,
    Group,
    Packer,
    Returned,
    SessionOpened,
    SessionState,
    State,
    TaskState,
    entries_in,
    is_anything,
    is_claim,
    is_evidence,
    is_exempt,
)
from relevo.schemas.decision import Move

_MAX_LOOSE_ENTRIES = 8


def set_constraints(state: State, constraints: Sequence[str]) -> None:
    """Puts these in the place of those that the same giver gave before. With none, those stay."""
    giver = state.giver
    given = [text for text, givers in state.constraints.items() if giver in givers]
    with state.transaction:
        for text in given:
            if constraints and text not in constraints:
                state.write(Constraint(text, withdrawn=True, by=giver))
        for text in constraints:
            if text not in given:
                state.write(Constraint(text))


class Lifecycle:
    """Opens sessions, and passes entries from one to another."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.packer = Packer(state.write, state.ledger.retractions)
        self.summarizer = Summarizer(state)
        self._stale_evidence = StaleEvidence(state)
        self._prefixes: dict[SessionState, tuple[Group, int]] = {}
        """A group of a session's first entries, and how many those are. The next group need hold only the rest."""

    def open(self, name: str, parent: SessionState | None = None) -> SessionState:
        record = self.state.write(SessionOpened(name, parent.record if parent else None))
        return self.state.sessions.by_record[record]

    def fork(self, parent: SessionState, name: str) -> SessionState:
        """A session that shares all that `parent` holds now, valid or not, and nothing after."""
        session = self.open(name, parent)
        entries: list[Entry] = [self._pack(parent)]
        retracted = self.state.ledger.retractions
        if entries[0] in retracted and parent.record not in retracted:
            # Only the parent's own edits have outdated these, and the fork has seen those edits too.
            entries = self.packer.filter_valid(entries, is_anything)
        self.add_to_context(session, entries)
        return session

    def refresh(self, old: SessionState) -> SessionState:
        """A session in the place of `old`, with its valid claims, some of its valid observations, and no history."""
        state, claims = self.state, self.valid_claims(old)
        carried = state.observations.with_reads_inside(within_budget(state, old.kept))
        session = state.sessions.by_record[state.write(SessionOpened(old.name, carried=carried or None))]
        self.add_to_context(session, claims)
        return session

    def rewind(self, old: SessionState) -> SessionState:
        """A session in the place of `old`, from its last valid point, and told what it has validly learnt since.

        It is from a fresh summary if there is no such point, and a plain fork if nothing in `old` is retracted.
        """
        state = self.state
        if old.record not in state.ledger.retractions:
            return self.fork(old, old.name)
        cut = state.sessions.last_valid_point(old)
        if cut is None:
            return self.refresh(old)
        prefix, before = old.log[:cut], old.log[cut]
        entries = self.packer.filter_valid([entry for record in prefix for entry in entries_in(record)], is_anything)
        entries += self.valid_claims(old)
        seen = {record.call for record in prefix if isinstance(record, Returned)}.union(entries)
        carried = state.observations.with_reads_inside(within_budget(state, [c for c in old.kept if c not in seen]))
        session = state.sessions.by_record[state.write(SessionOpened(old.name, old.record, carried or None, before))]
        self.add_to_context(session, entries)
        return session

    def follow(self, session: SessionState, move: Move | None) -> SessionState:
        """The session to go on in: a fresh one, a rewound one, or else this very one."""
        if move == "fresh_summary":
            return self.refresh(session)
        return self.rewind(session) if move == "rewind" else session

    def add_to_context(self, session: SessionState, entries: Sequence[Entry]) -> None:
        if entries:
            self.state.write(Briefed(session.record, self.packer.pack(entries)))

    def valid_claims(self, session: SessionState) -> list[Entry]:
        """The session's valid claims, packed for handing on."""
        if not session.entries:
            return []
        return self.packer.filter_valid([self._pack(session)], is_claim)

    def evidence(self, session: SessionState, task: TaskState) -> list[Entry]:
        """What a task's claim rests on unless it says otherwise. See `premises.py`."""
        entries = self._entries(session)
        if len(entries) > _MAX_LOOSE_ENTRIES:
            entries = [self._pack(session)]
        return [
            *self.packer.filter_valid(entries, is_evidence),
            *self._stale_evidence.unnoticed(session),
            *(call for call in session.read_before_edit.values() if self._is_outdated_only_by(session, call)),
            *(call for call in task.in_flight if call.source is not None and call.effect is None),
        ]

    def _is_outdated_only_by(self, session: SessionState, read: Call) -> bool:
        """Whether only the session's own edits have outdated a read, and it has nothing newer, as of a folder."""
        flags = self.state.ledger.retractions.get(read, ())
        is_latest = session.observations[read.source or ""] is read
        return is_latest and all(is_exempt(session.record, flag) for flag in flags)

    def _entries(self, session: SessionState) -> list[Entry]:
        if session not in self._prefixes:
            return session.entries[:]
        prefix, length = self._prefixes[session]
        return [prefix, *session.entries[length:]]

    def _pack(self, session: SessionState) -> Group:
        prefix = self.packer.pack(self._entries(session))
        self._prefixes[session] = prefix, len(session.entries)
        return prefix
