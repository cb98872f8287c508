"""What a session's next attempts are likely to do, judged by its earlier ones.

It uses only what a real run shows: requests and their sizes, reads, and the premises that an agent names. It follows
the journal when it is asked, so a run that decides nothing pays nothing, and a later process gets the same answers.

An attempt *needs* a source if it builds on a claim that was drawn from that source, or reads it again because its
context has lost it. An agent that names no premises is taken to need all that it has read.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from relevo.agents.state.journal import Journal
from relevo.agents.state.prices import PriceList, Prices
from relevo.agents.state.reads import Reads
from relevo.agents.state.records import (
    Call,
    ClaimRecord,
    Declared,
    Ended,
    Entry,
    Flag,
    Record,
    Returned,
    SessionOpened,
    Spent,
)
from relevo.schemas.decision import Forecast

_FADING = 0.7
"""How much an attempt counts, beside the one after it."""


@dataclass(slots=True)
class _Ratio:
    part: float = 0
    whole: float = 0

    def add(self, part: float, whole: float, fading: float = 1) -> None:
        self.part = self.part * fading + part
        self.whole = self.whole * fading + whole

    def value(self) -> float | None:
        return self.part / self.whole if self.whole else None


class _AttemptFigures:
    """What a session does from one ending to the next. `held` is what it had read before, even if it is dropped."""

    def __init__(self, after: Record, held: Reads) -> None:
        self.after, self.held = after, held
        self.held_reads, self.held_tokens = len(held.latest), held.tokens
        self.requests = self.tokens = 0
        self.needed: set[str] = set()
        self.fetched: set[str] = set()
        """The sources that it read while its context lacked them."""
        self.names_premises = False


@dataclass(slots=True)
class Track:
    """The measurements of one session, through all its contexts."""

    reads: Reads
    attempt: _AttemptFigures
    has_done_a_task: bool = False
    has_history: bool = False
    """A model or a user's code has worked in this context. A scripted agent knows nothing but its claims."""
    opening_tokens: int = 0
    """The smallest request that began one of its contexts: the system prompt, the tools and a first message."""
    is_empty: bool = True
    """No request has been made in this context."""
    summary_tokens: int | None = None
    writes_cache: bool | None = None
    """Whether its provider has ever reported a write to the cache. None if it has reported nothing."""
    last_size: int = 0
    """The input of its last request, which the cache should hold."""
    last_sent_at: float = -math.inf
    requests: _Ratio = field(default_factory=_Ratio)
    requests_per_key: _Ratio = field(default_factory=_Ratio)
    new_tokens: _Ratio = field(default_factory=_Ratio)
    needed_reads: _Ratio = field(default_factory=_Ratio)
    needed_tokens: _Ratio = field(default_factory=_Ratio)
    output: _Ratio = field(default_factory=_Ratio)
    misses: _Ratio = field(default_factory=_Ratio)
    read_anyway: set[str] = field(default_factory=set)
    """The sources that it has read again though it held them. To keep those saves nothing."""


class Forecaster:
    """Measures every session of a run."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._records_seen = 0
        self._lock = threading.Lock()  # Sessions that share a store may ask from any thread.
        self._tracks: dict[str, Track] = {}
        self._reads: dict[SessionOpened, Reads] = {}
        self._session_of: dict[str, str] = {}
        self._open_tasks: defaultdict[str, dict[str, int]] = defaultdict(dict)
        """By session, its tasks that are not complete, and how many expected keys each still lacks."""
        self._changed_in: dict[str, int] = {}
        """By source, the record of its last change."""
        self._rereads = _Ratio()
        """Of the needed sources that a context lacked, those that were read again."""

    def track(self, session: SessionOpened, prices: PriceList) -> Track:
        """A session's measurements, once all the records so far have been followed."""
        with self._lock:
            for record in self._journal.records[self._records_seen :]:
                self._follow(record, prices)
                self._records_seen += 1
        return self._tracks[session.name]

    def forecast(self, name: str, task: str | None, prices: Prices) -> Forecast:
        """Call `track` first. If `task` expects keys, their number says how long it will be."""
        track = self._tracks[name]
        misses, per_key = track.misses.value(), track.requests_per_key.value()
        keys = self._open_tasks[name].get(task or "")
        return Forecast(
            tasks_left=max(1, len(self._open_tasks[name])),
            requests=keys * per_key if keys and per_key else track.requests.value(),
            new_tokens=track.new_tokens.value() or 0,
            output_cost=(track.output.value() or 0) * prices.output,
            cache_miss=prices.miss if misses is None else min(1, misses),
            summary_tokens=track.summary_tokens,
            needed_reads=track.needed_reads.value(),
            needed_tokens=track.needed_tokens.value(),
            missing_reads=int(self._rereads.whole),
            rereads=int(self._rereads.part),
        )

    def _follow(self, record: Record, prices: PriceList) -> None:
        if type(record) is Call:
            if record.premises:
                _build_on(self._tracks[record.session.name].attempt, record.premises)
        elif type(record) is Returned:
            self._end_call(self._tracks[record.call.session.name], record)
        elif type(record) is Spent:
            _spend(self._tracks[record.session.name], record, prices[record.session.name])
        elif type(record) is ClaimRecord:
            if record.session and not record.by_default:
                _build_on(self._tracks[record.session.name].attempt, record.because)
        elif type(record) is SessionOpened:
            self._open(record)
        elif type(record) is Declared:
            self._session_of[record.task] = record.session
            self._open_tasks[record.session][record.task] = len(record.expects)
        elif type(record) is Ended:
            self._end_task(record)
        elif type(record) is Flag and record.kind == "file_changed":
            self._changed_in[record.target] = record.id

    def _open(self, opened: SessionOpened) -> None:
        parent = opened.parent
        reads = self._reads[opened] = self._reads[parent].copy(opened.before) if parent else Reads()
        track = self._tracks.get(opened.name)
        if track is None:
            track = self._tracks[opened.name] = Track(reads, _AttemptFigures(opened, reads))
        elif track.attempt.requests:  # A session without a coordinator need not end its attempts.
            self._end_attempt(track, opened, 0, is_whole=True)
        track.reads, track.last_size = reads, 0
        if parent:
            source = self._tracks[parent.name]
            track.has_history, track.is_empty = source.has_history, source.is_empty
            track.opening_tokens, track.writes_cache = source.opening_tokens, source.writes_cache
        else:
            track.has_history, track.is_empty = False, True

    def _end_call(self, track: Track, returned: Returned) -> None:
        source, attempt = returned.call.source, track.attempt
        if source is not None and not (returned.call.effect or returned.error):
            if self._has_valid(track.reads, source):
                track.read_anyway.add(source)
            else:
                attempt.fetched.add(source)
                if self._has_valid(attempt.held, source):
                    attempt.needed.add(source)
        track.reads.end_call(returned)

    def _has_valid(self, reads: Reads, source: str) -> bool:
        return source in reads.latest and reads.latest[source][0].id > self._changed_in.get(source, -1)

    def _end_task(self, ended: Ended) -> None:
        outcome = ended.outcome
        name = self._session_of[outcome.task]
        open_tasks, is_complete = self._open_tasks[name], outcome.status == "complete"
        keys_before = open_tasks.pop(outcome.task, 0)
        if not is_complete:
            open_tasks[outcome.task] = len(outcome.pending)
        if track := self._tracks.get(name):
            keys_done = keys_before - open_tasks.get(outcome.task, 0)
            self._end_attempt(track, ended, keys_done, is_whole=is_complete and outcome.attempt == 1)
            track.has_done_a_task |= is_complete

    def _end_attempt(self, track: Track, ending: Record, keys_done: int, *, is_whole: bool) -> None:
        attempt, reads = track.attempt, track.reads.latest
        track.attempt = _AttemptFigures(ending, track.reads)
        if not attempt.requests:
            return
        held, needed = attempt.held.latest, attempt.needed - track.read_anyway
        if track.has_history and not attempt.names_premises:
            earlier = (source for source, (call, _) in held.items() if call.id < attempt.after.id)
            needed = {source for source in earlier if self._has_valid(attempt.held, source)} - track.read_anyway
        sizes = [held[source][1] for source in needed if source in held and held[source][0].id < attempt.after.id]
        if attempt.held_reads and (is_whole or sizes):  # A part of a task may just not have come to its needs.
            track.needed_reads.add(len(sizes), attempt.held_reads, _FADING)
            track.needed_tokens.add(min(sum(sizes), attempt.held_tokens), attempt.held_tokens, _FADING)
        rereads = needed & attempt.fetched
        self._rereads.add(len(rereads), len(rereads | needed.difference(reads)))

        # Reading again is the price of a decision. The reading in a session's first task says little of later ones.
        extra = rereads if track.has_done_a_task else attempt.fetched
        if (requests := attempt.requests - len(extra)) > 0:
            extra_tokens = sum(reads[source][1] for source in extra if source in reads)
            track.requests.add(requests, 1, _FADING)
            track.new_tokens.add(max(0, attempt.tokens - extra_tokens), requests, _FADING)
        if keys_done > 0:
            track.requests_per_key.add(max(0, attempt.requests - len(rereads)), keys_done, _FADING)


def _build_on(attempt: _AttemptFigures, premises: Iterable[Entry]) -> None:
    attempt.names_premises = True
    for premise in premises:
        for entry in premise.because if type(premise) is ClaimRecord else (premise,):
            if type(entry) is Call and entry.source is not None and entry.id < attempt.after.id:
                attempt.needed.add(entry.source)


def _spend(track: Track, spent: Spent, prices: Prices) -> None:
    if spent.kind == "summary":
        track.summary_tokens = spent.tokens
        return
    if spent.kind == "refresh":
        track.reads.spend(spent)
        track.attempt.tokens += spent.tokens
        return
    if spent.is_inner:
        return
    attempt, usage, tokens = track.attempt, spent.usage, spent.tokens
    track.has_history |= spent.kind != "step"
    if usage and track.is_empty:
        if track.opening_tokens and usage.input > track.opening_tokens:
            track.summary_tokens = usage.input - track.opening_tokens
        else:
            track.opening_tokens = usage.input
        tokens = usage.output
    track.is_empty = False
    track.reads.spend(spent)
    track.output.add(usage.output if usage else spent.output or 0, 1)

    # A pause between attempts is no miss: a policy is told of that when it decides.
    is_warm = spent.sent_at - track.last_sent_at <= prices.lifetime_s
    if usage:
        track.writes_cache = bool(track.writes_cache or usage.cache_write)
        if track.last_size and (is_warm or attempt.requests):
            track.misses.add(max(0, 1 - usage.cache_read / track.last_size), 1)
        track.last_size = usage.input
    elif attempt.requests:
        track.misses.add(prices.miss if is_warm else 1, 1)
    track.last_sent_at = spent.sent_at
    attempt.requests += 1
    attempt.tokens += tokens
