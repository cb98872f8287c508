"""The policy `cost-aware`: of the valid ways to go on, the one that looks cheapest over the next few requests.

Each way keeps some of the context, and takes in the rest anew. Kept tokens cost the cache's read price while it is
warm. New ones cost its write price: a summary, and a share of the sources that were dropped. Each source that is read
again also takes a request of its own.
"""

import sys
from typing import NamedTuple

from relevo.agents.policy.rules import apply_rules, as_rewind, can_rewind
from relevo.schemas.decision import DEFAULT_CACHE, Decision, Limits, Reason, Signals

_SUMMARY_TOKENS = 600
_BLIND_RESTART_TOKENS = 10_000
"""The guess for a session whose reads are not known."""


class _Way(NamedTuple):
    """What a way to go on would keep, take in, and ask for."""

    kept_tokens: int
    new_tokens: float = 0
    rereads: float = 0


def cost_aware(signals: Signals, limits: Limits) -> Decision:
    decision = apply_rules(signals, limits)
    if decision.action != "fresh_summary":
        kept = _Way(signals.context_tokens)
    elif can_rewind(signals, limits):
        kept = _restart(signals, limits, signals.rewind_tokens or 0, signals.rewind_read_tokens)
    else:
        return decision
    cost_kept, cost_fresh = _cost(kept, signals, limits), _cost(_restart(signals, limits, 0, 0), signals, limits)
    detail = (
        f"{kept.kept_tokens:,} tokens with a {'warm' if _is_warm(signals) else 'cold'} cache would cost about "
        f"{cost_kept:,.0f}, and a fresh start about {cost_fresh:,.0f}"
    )
    if cost_kept > cost_fresh:
        others = [reason for reason in decision.reasons if reason.code != "context_valid"]
        return Decision(action="fresh_summary", reasons=[Reason(code="cheaper_fresh", detail=detail), *others])
    if decision.action == "fresh_summary":
        decision = as_rewind(decision, signals)
    return Decision(action=decision.action, reasons=[*decision.reasons, Reason(code="cheaper_kept", detail=detail)])


def _restart(signals: Signals, limits: Limits, kept_tokens: int, kept_read_tokens: int) -> _Way:
    """A fresh start, or a rewind that keeps so many tokens, of which so many are sources."""
    dropped = 1 - kept_read_tokens / signals.read_tokens if signals.read_tokens else 1
    if limits.restart_tokens is not None:
        return _Way(kept_tokens, limits.restart_tokens * dropped)
    if signals.read_tokens is None:
        return _Way(kept_tokens, _BLIND_RESTART_TOKENS)
    share = limits.reread * dropped
    return _Way(kept_tokens, _SUMMARY_TOKENS + share * signals.read_tokens, share * signals.reads)


def _cost(way: _Way, signals: Signals, limits: Limits) -> float:
    kept = min(way.kept_tokens, sys.maxsize)
    first = kept * (signals.cache_read if _is_warm(signals) else signals.cache_write)
    later = (limits.requests_ahead - 1 + way.rereads) * (kept + way.new_tokens) + way.rereads * signals.prefix_tokens
    return first + way.new_tokens * signals.cache_write + later * signals.cache_read


def _is_warm(signals: Signals) -> bool:
    if signals.cache_warm is None:
        return signals.age <= DEFAULT_CACHE.lifetime
    return signals.cache_warm
