"""What each agent has in its context, and what its model requests have cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from typing import Any

from relevo.agents.state.forecast import Forecaster
from relevo.agents.state.journal import Journal
from relevo.agents.state.ledger import Ledger
from relevo.agents.state.prices import PriceList, Prices
from relevo.agents.state.provenance import KeyIndex, is_claim, newest_first, unpack
from relevo.agents.state.records import (
    Briefed,
    Call,
    ClaimRecord,
    Entry,
    Record,
    Remembered,
    Returned,
    SessionOpened,
    Spent,
)
from relevo.agents.state.turns import entries_in, last_valid_point
from relevo.agents.values import Lost, detached
from relevo.schemas.decision import Signals


@dataclass(slots=True, eq=False)
class SessionState:
    """One context. A fresh summary puts a new one in its place, under the same name."""

    record: SessionOpened
    name: str
    parent: "SessionState | None"
    prices: Prices
    log: list[Record] = field(default_factory=list)
    """The records of all that has entered it, starting with what it has of its parent's. See `turns.py`."""
    entries: list[Entry] = field(default_factory=list)
    """Its observations, its claims and the groups that it was handed, in order."""
    claims: dict[str, ClaimRecord] = field(default_factory=dict)
    """The latest under each key, among those that were made in it."""
    observations: dict[str, Call] = field(default_factory=dict)
    """The latest of each source."""
    caught_up: dict[str, int] = field(default_factory=dict)
    """The record in which it last read each source, or flagged it itself. It knows of every change before that.

    Reads from before the run's first flag are left out, since every change is later than those.
    """
    read_before_edit: dict[str, Call] = field(default_factory=dict)
    """For each source that it has edited, what it had last seen of it before."""
    kept: list[Call] = field(default_factory=list)
    """Its calls whose results were kept, which a fresh session may be given."""
    carried: Sequence[Call] = ()
    """Those of them that it was given, and so are not in its history."""
    replaces: "SessionState | None" = None
    """The context that a fresh summary or a rewind has dropped for this one, until an attempt has ended here."""
    briefings: list[Briefed] = field(default_factory=list)
    history: list[Any] = field(default_factory=list)
    tokens: int = 0
    holds_prefix: bool = False
    """Whether `tokens` includes the system prompt and tools, as a provider's count does."""
    overflowed: bool = False
    history_refused: bool = False
    awaits_answer: bool = False
    """These two are as in its last `Ended`."""
    cached_at: float = 0.0
    prefix_cached_at: float = -math.inf
    """When the system prompt and tools were last sent, by it or by a session that it came from."""

    @property
    def active_at(self) -> float:
        """When an agent last worked in it. An attempt that was interrupted may have been dead for days."""
        for record in reversed(self.log):
            if not isinstance(record, Returned | Remembered | Briefed) and not getattr(record, "interrupted", False):
                return record.t
        return self.record.t

    @property
    def has_lost_history(self) -> bool:
        """Whether the history has an item that the store could not keep."""
        return Lost in map(type, self.history)

    def modelled_cost(self, spent: Spent, sent_at: float) -> float:
        """The price of a request that no provider has reported on. See `prices.py`."""
        prices = self.prices
        if spent.kind == "refresh":  # It takes no request of its own.
            return spent.tokens * prices.write
        cost = self.tokens * (prices.warm_token if sent_at - self.cached_at <= prices.lifetime_s else prices.write)
        if prices.prefix_tokens and spent.kind != "summary" and not self.holds_prefix:
            cost += prices.warm_prefix if sent_at - self.prefix_cached_at <= prices.lifetime_s else prices.cold_prefix
        return cost + (spent.tokens + (spent.apart or 0)) * prices.write + (spent.output or 0) * prices.output

    def latest_claims(self, limit: int) -> list[ClaimRecord]:
        """The last of `all_claims`. It does not look at the others, which may be a whole run's."""
        return sorted(islice(filter(is_claim, newest_first(self.entries)), limit), key=attrgetter("id"))

    def all_claims(self) -> list[ClaimRecord]:
        """Every claim in the context, retracted or not, oldest first."""
        claims = [entry for entry in unpack(self.entries) if isinstance(entry, ClaimRecord)]
        return sorted(claims, key=attrgetter("id"))


class Sessions:
    """Every session of a run."""

    def __init__(self, journal: Journal, ledger: Ledger, prices: PriceList) -> None:
        self.by_name: dict[str, SessionState] = {}
        self.by_record: dict[SessionOpened, SessionState] = {}
        self.tokens = 0
        self.tokens_used = 0
        """What counts against a budget: each request in full, though most of it was sent before."""
        self.cost = 0.0
        self._ledger = ledger
        self._prices = prices
        self._index = KeyIndex()
        self._forecaster = Forecaster(journal)

    def find(self, session: SessionState, key: str) -> ClaimRecord | None:
        """The claim that the session holds under `key`. A retracted one only if it holds no valid one."""
        if key not in self._ledger.claims:
            return None
        retracted = self._ledger.retractions
        found = session.claims.get(key)
        if found and found not in retracted:
            return found
        oldest = self._ledger.claims[key][0].id
        for briefing in reversed(session.briefings):
            if briefing.id < oldest:
                break
            claim = self._index.find(briefing.group, key, oldest)
            if claim and claim not in retracted:
                return claim
            found = found or claim
        if found and self._is_shared(key):  # The index has only one task's claim under a key.
            return next((claim for claim in self.find_all(session, key) if claim not in retracted), found)
        return found

    def find_all(self, session: SessionState, key: str) -> list[ClaimRecord]:
        """Each task's latest claim under `key` that the session holds, retracted or not."""
        return list({claim.task: claim for claim in session.all_claims() if claim.key == key}.values())

    def meant_by(self, session: SessionState, key: str) -> list[ClaimRecord]:
        """The claims that the agent means by `key`: its own, or else all that it was handed, the valid ones if any."""
        found = self.find(session, key)
        if found is None:
            return []
        is_own = found.session is not None and found.session.name == session.name
        if is_own or found in self._ledger.retractions or not self._is_shared(key):
            return [found]
        return [claim for claim in self.find_all(session, key) if claim not in self._ledger.retractions]

    def _is_shared(self, key: str) -> bool:
        claims = self._ledger.claims[key]
        return any(claim.task != claims[0].task for claim in reversed(claims))

    def signals(
        self, session: SessionState, now: float, alternatives: int = 0, task: str | None = None, *, measure: bool = True
    ) -> Signals:
        """What a policy is told of a session, in which `task` is about to start.

        To `measure` what it has read and is likely to do takes a tenth of a run's time, and the rules need none of it.
        """
        flags = self._ledger.retractions.get(session.record)
        cut = self.last_valid_point(session) if flags else None
        known: dict[str, Any] = {
            "age": max(0.0, now - session.active_at),
            "flags": tuple(dict.fromkeys([flag.kind for flag in flags])) if flags else (),
            "context_tokens": session.tokens,
            "overflowed": session.overflowed,
            "alternatives": alternatives,
            "cache_warm": now - session.cached_at <= session.prices.lifetime_s,
            "rewind_tokens": _tokens_in(session.log[:cut]) if cut else None,
        }
        if measure:
            return Signals(**known, **self._measurements(session, task, cut))
        signals = object.__new__(Signals)  # Validation is for users' values, and would cost more than all the rest.
        vars(signals).update(known)
        return signals

    def _measurements(self, session: SessionState, task: str | None, cut: int | None) -> dict[str, Any]:
        retractions = self._ledger.retractions
        track = self._forecaster.track(session.record, self._prices)
        reads, read_tokens, rewind_read_tokens = len(track.reads.latest), track.reads.tokens, 0
        if session.record in retractions:
            valid = [(call, tokens) for call, tokens in track.reads.latest.values() if call not in retractions]
            reads, read_tokens = len(valid), sum(tokens for _, tokens in valid)
            if cut:
                rewind_read_tokens = sum(tokens for call, tokens in valid if call.id < session.log[cut].id)
        return {
            "cache_write": 1 if track.writes_cache is False else session.prices.write,
            "cache_read": session.prices.read,
            "prefix_tokens": 0 if session.holds_prefix else session.prices.prefix_tokens,
            "reads": reads,
            "read_tokens": read_tokens if self._ledger.sources else None,
            "rewind_read_tokens": rewind_read_tokens,
            "opening_tokens": min(track.opening_tokens, session.tokens),
            "has_history": track.has_history or bool(session.history),
            "claims": len(session.claims),
            "forecast": self._forecaster.forecast(session.name, task, session.prices),
        }

    def last_valid_point(self, session: SessionState) -> int | None:
        """How much of its log a rewind would keep, if the session needs one and can have one."""
        retractions = self._ledger.retractions
        return last_valid_point(session.log, retractions) if session.record in retractions else None

    # The methods below are steps of `fold.py`.

    def open(self, record: SessionOpened) -> SessionState:
        parent = self.by_record[record.parent] if record.parent else None
        session = SessionState(record, record.name, parent, self._prices[record.name])
        earlier = parent or self.by_name.get(record.name)
        if earlier:
            session.prefix_cached_at = earlier.prefix_cached_at
            session.replaces = parent.replaces if parent and not record.before else earlier
        self.by_name[record.name] = self.by_record[record] = session
        if parent:
            _inherit(session, parent)
        session.log.append(record)
        if record.carried:
            session.kept += record.carried
            session.carried = [*session.carried, *record.carried]
            session.observations |= {call.source: call for call in record.carried if call.source is not None}
        return session

    def reprice(self, prices: PriceList) -> None:
        self._prices = prices
        for session in self.by_name.values():
            session.prices = prices[session.name]


def _inherit(session: SessionState, parent: SessionState) -> None:
    """Gives a fork its parent's context, or the start of it. The entries come after, as a group."""
    session.cached_at, session.holds_prefix = parent.cached_at, parent.holds_prefix
    before = session.record.before
    if before is None:
        session.log = parent.log[:]
        session.kept, session.carried = parent.kept[:], parent.carried
        session.history = [detached(item) for item in parent.history]
        session.observations = parent.observations.copy()
        session.caught_up = parent.caught_up.copy()
        session.tokens = parent.tokens
        session.overflowed, session.history_refused = parent.overflowed, parent.history_refused
        return
    session.log = [record for record in parent.log if record.id < before.id]
    session.tokens = _tokens_in(session.log)
    for record in session.log:
        if isinstance(record, Remembered):
            session.history.append(detached(record.item))
        elif isinstance(record, Returned) and record.excerpt is not None:
            session.kept.append(record.call)
        elif isinstance(record, SessionOpened) and record.carried:
            session.kept += record.carried
            session.carried = [*session.carried, *record.carried]
        for entry in entries_in(record):
            if isinstance(entry, Call) and entry.source is not None:
                session.observations[entry.source] = entry
    for source, call in session.observations.items():
        if call.effect is None:
            session.caught_up[source] = call.id
        if parent.read_before_edit.get(source) is call:
            session.read_before_edit[source] = call


def _tokens_in(log: Sequence[Record]) -> int:
    return sum(record.tokens for record in log if isinstance(record, Spent))
