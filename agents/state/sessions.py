"""What each agent has in its context, and what its model requests have cost."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from typing import Any, TypeGuard

from relevo.agents.state.forecast import Forecaster
from relevo.agents.state.journal import Journal
from relevo.agents.state.ledger import Ledger
from relevo.agents.state.prices import PriceList, Prices
from relevo.agents.state.provenance import KeyIndex, newest_first, unpack
from relevo.agents.state.records import (
    Briefed,
    Call,
    ClaimRecord,
    Ended,
    Entry,
    Flag,
    Record,
    Remembered,
    Returned,
    SessionOpened,
    Spent,
    Started,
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
    active_at: float
    log: list[Record] = field(default_factory=list)
    """The records of all that has entered it, starting with what it has of its parent's. See `turns.py`."""
    entries: list[Entry] = field(default_factory=list)
    """Its observations, its claims and the groups that it was handed, in order."""
    claims: dict[str, ClaimRecord] = field(default_factory=dict)
    """The latest under each key, among those that were made in it."""
    observations: dict[str, Call] = field(default_factory=dict)
    """The latest of each source."""
    caught_up: dict[str, int] = field(default_factory=dict)
    """The record in which it last read each source, or flagged it itself. It knows of every change before that."""
    edited_since: dict[str, Call] = field(default_factory=dict)
    """Those of `observations` that its own edit has outdated, with nothing in their place. A folder's may be so."""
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
    def has_lost_history(self) -> bool:
        """Whether the history has an item that the store could not keep."""
        return any(isinstance(item, Lost) for item in self.history)

    def latest_claims(self, limit: int) -> list[ClaimRecord]:
        """The last of `all_claims`. It does not look at the others, which may be a whole run's."""
        return sorted(islice(filter(_is_claim, newest_first(self.entries)), limit), key=attrgetter("id"))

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
        cut = self.last_valid_point(session)
        return Signals(
            age=max(0.0, now - session.active_at),
            flags=tuple(dict.fromkeys([flag.kind for flag in self._ledger.retractions.get(session.record, ())])),
            context_tokens=session.tokens,
            overflowed=session.overflowed,
            alternatives=alternatives,
            cache_warm=now - session.cached_at <= session.prices.lifetime_s,
            rewind_tokens=_tokens_in(session.log[:cut]) if cut else None,
            **(self._measurements(session, task, cut) if measure else {}),
        )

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

    def contents(self) -> Iterator[tuple[SessionOpened, list[Entry]]]:
        return ((record, session.entries) for record, session in self.by_record.items())

    # The methods below are the steps of `State.apply`.

    def open(self, record: SessionOpened) -> None:
        parent = self.by_record[record.parent] if record.parent else None
        session = SessionState(record, record.name, parent, self._prices[record.name], active_at=record.t)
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
            for call in record.carried:
                self._hold(session, call)
                if call.source is not None:
                    session.observations[call.source] = call

    def brief(self, briefing: Briefed) -> None:
        session = self.by_record[briefing.session]
        session.briefings.append(briefing)
        session.log.append(briefing)
        self._hold(session, briefing.group)

    def start_attempt(self, started: Started) -> None:
        session = self.by_record[started.session]
        session.active_at = started.t
        session.log.append(started)

    def end_attempt(self, started: Started, ended: Ended) -> None:
        session, error = self.by_record[started.session], ended.outcome.error
        session.log.append(ended)
        if ended.interrupted:
            return
        session.active_at, session.replaces = ended.t, None
        session.history_refused, session.awaits_answer = ended.history_refused, ended.awaits_answer
        if error and error.kind == "overflow" and error.where.task == started.task:
            session.overflowed = True

    def begin_call(self, call: Call) -> None:
        session = self.by_record[call.session]
        session.active_at = call.t
        session.log.append(call)

    def end_call(self, returned: Returned) -> None:
        call = returned.call
        session = self.by_record[call.session]
        session.log.append(returned)
        if returned.excerpt is not None:
            session.kept.append(call)
        if call.source is not None and (returned.error is None or returned.found_no_file):
            session.observations[call.source] = call
            if call.effect is None:  # An edit does not show what else is in its source.
                session.caught_up[call.source] = max(call.id, session.caught_up.get(call.source, 0))
            if call.source in session.edited_since:
                del session.edited_since[call.source]
            self._hold(session, call)

    def note_change(self, flag: Flag, raised_in: str | None) -> None:
        """`raised_in` names the session of the task that raised the flag, if one did."""
        if raised_in in self.by_name:
            self.by_name[raised_in].caught_up[flag.target] = flag.id
        if flag.edit:
            session = self.by_record[flag.edit.session]
            if flag.target in session.observations:
                session.edited_since[flag.target] = session.observations[flag.target]

    def add_claim(self, claim: ClaimRecord) -> None:
        if claim.session:
            session = self.by_record[claim.session]
            session.active_at = claim.t
            session.claims[claim.key] = claim
            session.log.append(claim)
            self._hold(session, claim)

    def remember(self, record: Remembered) -> None:
        session = self.by_record[record.session]
        session.history.append(record.item)
        session.log.append(record)

    def reprice(self, prices: PriceList) -> None:
        self._prices = prices
        for session in self.by_name.values():
            session.prices = prices[session.name]

    def spend(self, spent: Spent) -> None:
        session, usage = self.by_record[spent.session], spent.usage
        session.log.append(spent)
        if usage:
            self.cost += session.prices.of_usage(usage)
            self.tokens_used += usage.input + usage.output
        else:
            self.cost += _modelled_cost(session, spent)
            self.tokens_used += spent.tokens if spent.used is None else spent.used
        self.tokens += spent.tokens + (spent.apart or 0)
        session.tokens += spent.tokens
        session.active_at = spent.t
        if not spent.is_inner and spent.kind != "refresh":
            session.cached_at = max(session.cached_at, spent.sent_at)
            session.holds_prefix |= usage is not None
            if spent.kind != "summary":
                session.prefix_cached_at = session.cached_at

    def _hold(self, session: SessionState, entry: Entry) -> None:
        session.entries.append(entry)
        if self._ledger.has_flags:
            self._ledger.link(session.record, (entry,))


def _modelled_cost(session: SessionState, spent: Spent) -> float:
    prices, sent_at = session.prices, spent.sent_at
    if spent.kind == "refresh":  # It takes no request of its own.
        return spent.tokens * prices.write
    cost = prices.of_context(session.tokens, sent_at - session.cached_at <= prices.lifetime_s)
    if prices.prefix_tokens and spent.kind != "summary" and not session.holds_prefix:
        cost += prices.of_prefix(sent_at - session.prefix_cached_at <= prices.lifetime_s)
    return cost + (spent.tokens + (spent.apart or 0)) * prices.write + (spent.output or 0) * prices.output


def _is_claim(entry: Entry) -> TypeGuard[ClaimRecord]:
    return isinstance(entry, ClaimRecord)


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
        if parent.edited_since.get(source) is call:
            session.edited_since[source] = call


def _tokens_in(log: Sequence[Record]) -> int:
    return sum(record.tokens for record in log if isinstance(record, Spent))
