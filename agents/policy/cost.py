"""The policy `cost-aware`: of the valid ways to go on, the one that looks cheapest for the work that is left.

A way keeps some of the context. Each request pays for what is kept, so a long context is dear over many requests. What
is dropped may be read again, which costs its tokens and a request of its own. The prices, and how the session behaves,
come from the signals.

The session can start afresh at any later decision too. So a way is priced at its best: the mean cost of an attempt, if
the next fresh start comes when that mean is lowest.
"""

import sys
from typing import NamedTuple

from relevo.agents.policy.rules import apply_rules, as_rewind, can_rewind
from relevo.schemas.decision import DEFAULT_CACHE, REWOUND, Decision, Forecast, Limits, Reason, Signals

# What is assumed until the run has shown better. `scripts/bench/workloads.py` says what these were tuned on.
_REQUESTS = 3
_SUMMARY_TOKENS = 600
_FIRST_REREAD_SHARES = 0.5, 0.25
"""By number and by tokens, until a session has shown what it needs. Small sources are taken to be needed most."""
_BLIND_RESTART_TOKENS = 10_000
"""What a fresh start takes in, for a session of which only the size is known."""
_CAUTION = 4
"""With this many tasks left, a missing source is taken to have an even chance of being read again."""

_MAX_ATTEMPTS_AHEAD = 8
_HISTORY_WORTH = 20_000
"""A history is given up only to save this much on each attempt, and half of the attempt's cost."""
_NO_FORECAST = Forecast()


class _Way(NamedTuple):
    """What a way to go on keeps and takes in, and the share of the session's sources that it drops."""

    kept_tokens: int
    new_tokens: float = 0
    dropped: float = 0


def cost_aware(signals: Signals, limits: Limits) -> Decision:
    decision = apply_rules(signals, limits)
    if decision.action != "fresh_summary":
        kept = _Way(signals.context_tokens)
    elif can_rewind(signals, limits):
        kept = _restart(signals, limits, signals.rewind_tokens or 0, signals.rewind_read_tokens)
        decision = as_rewind(decision, signals)
    else:
        return decision
    fresh = _restart(signals, limits, signals.opening_tokens, 0)
    cost_kept, cost_fresh = _cost(kept, signals, limits), _cost(fresh, signals, limits)
    detail = (
        f"{kept.kept_tokens:,} tokens with a {'warm' if _is_warm(signals) else 'cold'} cache would cost about "
        f"{cost_kept:,.0f} an attempt, and a fresh start about {cost_fresh:,.0f}"
    )
    if cost_kept <= cost_fresh:
        reason = Reason(code="cheaper_kept", detail=detail)
    elif signals.has_history and not signals.claims:
        reason = Reason(code="history_kept", detail=f"{detail}, but no claim would carry its history into a summary")
    elif signals.has_history and cost_kept - cost_fresh < max(_HISTORY_WORTH, cost_kept / 2):
        reason = Reason(code="history_kept", detail=f"{detail}, which saves too little to give up its history")
    else:
        others = [reason for reason in decision.reasons if reason.code not in ("context_valid", REWOUND)]
        return Decision(action="fresh_summary", reasons=[Reason(code="cheaper_fresh", detail=detail), *others])
    return Decision(action=decision.action, reasons=[*decision.reasons, reason])


def _restart(signals: Signals, limits: Limits, kept_tokens: int, kept_read_tokens: int) -> _Way:
    """A fresh start, or a rewind that keeps so many tokens, of which so many are sources."""
    dropped = 1 - kept_read_tokens / signals.read_tokens if signals.read_tokens else 1
    if limits.restart_tokens is not None:
        return _Way(kept_tokens, limits.restart_tokens * dropped)
    if signals.read_tokens is None and signals.forecast is None:
        return _Way(kept_tokens, _BLIND_RESTART_TOKENS)
    summary_tokens = (signals.forecast or _NO_FORECAST).summary_tokens
    return _Way(kept_tokens, _SUMMARY_TOKENS if summary_tokens is None else summary_tokens, dropped)


def _reread_shares(forecast: Forecast, limits: Limits) -> tuple[float, float]:
    """The share of the dropped sources that one attempt reads again: by their number, and by their tokens."""
    if limits.reread is not None:
        return limits.reread, limits.reread
    if forecast.needed_reads is None or forecast.needed_tokens is None:
        (by_number, by_tokens), guess = _FIRST_REREAD_SHARES, 1.0
    else:
        by_number, by_tokens = forecast.needed_reads, forecast.needed_tokens
        # Only a fresh start shows whether a summary is enough. With more tasks left, that is worth more to know.
        guess = _CAUTION / (_CAUTION + forecast.tasks_left)
    chance = (forecast.rereads + guess) / (forecast.missing_reads + 1)
    return chance * by_number, chance * by_tokens


def _cost(way: _Way, signals: Signals, limits: Limits) -> float:
    forecast = signals.forecast or _NO_FORECAST
    requests = limits.requests_ahead or forecast.requests or _REQUESTS
    write = signals.cache_write
    read = signals.cache_read + forecast.cache_miss * (write - signals.cache_read)
    by_number, by_tokens = _reread_shares(forecast, limits)
    missing_reads, missing_tokens = way.dropped * signals.reads, way.dropped * (signals.read_tokens or 0)

    # Every request pays the read price for all of its tokens. A token that is not in the cache pays the rest on top.
    size = signals.prefix_tokens + min(way.kept_tokens, sys.maxsize) + way.new_tokens
    total = way.new_tokens * (write - read) if _is_warm(signals) else 0
    means = []
    for attempts in range(1, min(forecast.tasks_left, _MAX_ATTEMPTS_AHEAD) + 1):
        rereads, reread_tokens = by_number * missing_reads, by_tokens * missing_tokens
        growth = requests * forecast.new_tokens + reread_tokens
        if not _is_warm(signals):  # The later pauses are taken to be like this one.
            total += size * (write - read)
        total += (requests + rereads) * ((size + growth / 2) * read + forecast.output_cost)
        total += growth * (write - read / 2)
        means.append(total / attempts)
        size += growth
        missing_reads -= rereads
        missing_tokens -= reread_tokens
    return min(means)


def _is_warm(signals: Signals) -> bool:
    if signals.cache_warm is None:
        return signals.age <= DEFAULT_CACHE.lifetime
    return signals.cache_warm
