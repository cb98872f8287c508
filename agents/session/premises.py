"""What a claim rests on when its agent does not say.

An agent concludes from all that is in its context, so the claim rests on all the evidence there: observations and
findings, its own or handed to it. Valid evidence is plain. Stale evidence counts too, and makes the claim stale from
birth, if the agent cannot know that it is stale. It knows once it has read the changed source again, or if it made or
flagged the change itself. A read that is still under way counts as well, since a model may claim in the same turn.
"""

from dataclasses import dataclass, field

from relevo.agents.state import Entry, Flag, SessionState, State, is_evidence, is_exempt, unpack


@dataclass(slots=True)
class _Scan:
    """What a pass over a session's entries has found. It holds until the next flag, and grows with the entries."""

    flags: int
    entries: int = 0
    latest: dict[str, tuple[Flag, Entry]] = field(default_factory=dict)
    """For each source, its last change that made evidence in the session stale, and some of that evidence."""


class StaleEvidence:
    """Finds the stale evidence that sessions still rely on. It holds a cache only."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._scans: dict[SessionState, _Scan] = {}

    def unnoticed(self, session: SessionState) -> list[Entry]:
        """One stale entry for each source whose change the session does not know of."""
        ledger = self._state.ledger
        if session.record not in ledger.retractions:
            return []
        flags = len(self._state.journal.of(Flag))
        scan = self._scans.get(session)
        if scan is None or scan.flags != flags:
            scan = self._scans[session] = _Scan(flags)
        for entry in unpack(session.entries[scan.entries :]):
            if is_evidence(entry) and ledger.is_stale(entry):
                for flag in ledger.retractions[entry]:
                    known = scan.latest.get(flag.target)
                    is_news = flag.kind == "file_changed" and not is_exempt(session.record, flag)
                    if is_news and (known is None or known[0].id < flag.id):
                        scan.latest[flag.target] = flag, entry
        scan.entries = len(session.entries)
        return [entry for flag, entry in scan.latest.values() if flag.id > session.caught_up.get(flag.target, -1)]
