"""What each agent has in its context, and the three ways for it to go on."""

from collections.abc import Sequence

from relevo.agents.state.copies import detached
from relevo.agents.state.journal import Journal
from relevo.agents.state.ledger import Ledger
from relevo.agents.state.provenance import Groups, is_claim, is_evidence, search, unpack
from relevo.agents.state.records import Briefed, Claim, Entry, Group, Remembered, Returned, Session
from relevo.schemas.decision import DEFAULT_CACHE, Cache, Signals

_MAX_LOOSE_ENTRIES = 8


class Sessions:
    def __init__(self, journal: Journal, ledger: Ledger, groups: Groups) -> None:
        self.by_name: dict[str, Session] = {}
        self._journal = journal
        self._ledger = ledger
        self._groups = groups
        self._prefixes: dict[Session, tuple[Group, int]] = {}
        journal.on(Session, self._on_session)
        journal.on(Briefed, self._on_briefed)
        journal.on(Returned, self._on_returned)
        journal.on(Claim, self._on_claim)
        journal.on(Remembered, lambda record: record.session.history.append(record.item))

    def open(self, name: str) -> Session:
        """An empty session."""
        return self._journal.write(Session(name))

    def fork(self, parent: Session, name: str) -> Session:
        """A session that shares all that `parent` holds now, poison included, and nothing after."""
        session = self._journal.write(Session(name, parent))
        self.brief(session, [self._prefix(parent)])
        return session

    def refresh(self, old: Session) -> Session:
        """A session in the place of `old`, with its valid claims and none of its tool output or history."""
        claims = self.valid_claims(old)
        session = self.open(old.name)
        self.brief(session, claims)
        return session

    def brief(self, session: Session, entries: Sequence[Entry]) -> None:
        if entries:
            self._journal.write(Briefed(session, self._groups.of(entries)))

    def valid_claims(self, session: Session) -> list[Entry]:
        """The session's valid claims, packed for handing on."""
        return self._groups.sift([self._prefix(session)], is_claim) if session.entries else []

    def evidence(self, session: Session) -> list[Entry]:
        """What a claim rests on unless it says otherwise: the session's valid observations and findings."""
        entries = self._packed(session)
        if len(entries) > _MAX_LOOSE_ENTRIES:
            entries = [self._prefix(session)]
        return self._groups.sift(entries, is_evidence)

    def find(self, session: Session, key: str) -> Claim | None:
        """The claim that the session holds under `key`. A retracted one only if it holds no valid one."""
        found = session.claims.get(key)
        if (found is None or found.retractions) and (known := self._ledger.claims.get(key)):
            for briefing in reversed(session.briefings):
                if briefing.id < known[0].id:
                    break
                if claim := search(briefing.group, key, known[0].id):
                    if not claim.retractions:
                        return claim
                    found = found or claim
        return found

    def signals(self, session: Session | None, alternatives: int = 0, cache: Cache = DEFAULT_CACHE) -> Signals:
        """What a policy is told of a session, which may be yet to begin."""
        if session is None:
            return Signals(alternatives=alternatives)
        return Signals(
            age=max(0.0, self._journal.now() - session.active_at),
            flags=tuple(dict.fromkeys([flag.kind for flag in session.retractions])),
            context_tokens=session.tokens,
            overflowed=session.overflowed,
            alternatives=alternatives,
            cache_warm=self._journal.now() - session.cached_at <= cache.lifetime,
            cache_write=cache.write,
            cache_read=cache.read,
        )

    def _packed(self, session: Session) -> list[Entry]:
        if session not in self._prefixes:
            return session.entries[:]
        prefix, length = self._prefixes[session]
        return [prefix, *session.entries[length:]]

    def _prefix(self, session: Session) -> Group:
        prefix = self._groups.of(self._packed(session))
        self._prefixes[session] = prefix, len(session.entries)
        return prefix

    def _hold(self, session: Session, entry: Entry) -> None:
        session.entries.append(entry)
        if self._ledger.has_flags:
            self._ledger.link(session, (entry,))

    def _on_session(self, session: Session) -> None:
        self.by_name[session.name] = session
        session.active_at = session.t
        if parent := session.parent:
            session.history = [detached(item) for item in parent.history]
            session.tokens, session.cached_at, session.overflowed = parent.tokens, parent.cached_at, parent.overflowed

    def _on_briefed(self, briefing: Briefed) -> None:
        briefing.session.briefings.append(briefing)
        self._hold(briefing.session, briefing.group)

    def _on_returned(self, returned: Returned) -> None:
        call = returned.call
        if call.source is not None and returned.error is None:
            call.session.observations[call.source] = call
            self._hold(call.session, call)

    def _on_claim(self, claim: Claim) -> None:
        if session := claim.session:
            session.active_at = claim.t
            session.claims[claim.key] = claim
            self._hold(session, claim)


def claims_in(session: Session) -> list[Claim]:
    """Every claim in a session's context, retracted or not, oldest first."""
    return sorted((entry for entry in unpack(session.entries) if isinstance(entry, Claim)), key=lambda c: c.id)
