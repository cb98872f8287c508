"""How a session begins: empty, as a fork, or from a fresh summary. Resuming one needs nothing done."""

from collections.abc import Iterable, Sequence

from relevo.agents.state import (
    Briefed,
    Constraint,
    Entry,
    Group,
    Packer,
    RunBegan,
    SessionOpened,
    SessionState,
    State,
    is_claim,
    is_evidence,
)

_MAX_LOOSE_ENTRIES = 8


def begin_run(state: State, began: RunBegan, constraints: Iterable[str]) -> None:
    """Writes what a run is, and the constraints that its journal does not have yet."""
    state.write(began)
    for text in constraints:
        if text not in state.ledger.constraints:
            state.write(Constraint(text))


class Lifecycle:
    """Opens sessions, and passes entries from one to another."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.packer = Packer(state.write, state.ledger.retractions)
        self._prefixes: dict[SessionState, tuple[Group, int]] = {}
        """A group of a session's first entries, and how many those are. The next group need hold only the rest."""

    def open(self, name: str, parent: SessionState | None = None) -> SessionState:
        record = self.state.write(SessionOpened(name, parent.record if parent else None))
        return self.state.sessions.by_record[record]

    def fork(self, parent: SessionState, name: str) -> SessionState:
        """A session that shares all that `parent` holds now, valid or not, and nothing after."""
        session = self.open(name, parent)
        self.add_to_context(session, [self._pack(parent)])
        return session

    def refresh(self, old: SessionState) -> SessionState:
        """A session in the place of `old`, with its valid claims and none of its tool output or history."""
        claims = self.valid_claims(old)
        session = self.open(old.name)
        self.add_to_context(session, claims)
        return session

    def add_to_context(self, session: SessionState, entries: Sequence[Entry]) -> None:
        if entries:
            self.state.write(Briefed(session.record, self.packer.pack(entries)))

    def valid_claims(self, session: SessionState) -> list[Entry]:
        """The session's valid claims, packed for handing on."""
        if not session.entries:
            return []
        return self.packer.filter_valid([self._pack(session)], is_claim)

    def evidence(self, session: SessionState) -> list[Entry]:
        """What a claim rests on unless it says otherwise: the session's valid observations and findings."""
        entries = self._entries(session)
        if len(entries) > _MAX_LOOSE_ENTRIES:
            entries = [self._pack(session)]
        return self.packer.filter_valid(entries, is_evidence)

    def _entries(self, session: SessionState) -> list[Entry]:
        if session not in self._prefixes:
            return session.entries[:]
        prefix, length = self._prefixes[session]
        return [prefix, *session.entries[length:]]

    def _pack(self, session: SessionState) -> Group:
        prefix = self.packer.pack(self._entries(session))
        self._prefixes[session] = prefix, len(session.entries)
        return prefix
