"""The built-in policies: the engine's own, one that also counts the cost, and three baselines to measure it against."""

import sys
from collections.abc import Callable

from relevo.agents.policy.rules import RULES, apply_rules
from relevo.schemas.decision import (
    DEFAULT_CACHE,
    Decision,
    Limits,
    Reason,
    Signals,
)

_AGE_RULES = [rule for rule in RULES if rule.code in ("too_old", "alternatives")]


def _always_resume(signals: Signals, limits: Limits) -> Decision:
    return Decision(action="resume", reasons=[Reason(code="always_resume", detail="this policy looks at nothing")])


def _always_fresh(signals: Signals, limits: Limits) -> Decision:
    return Decision(
        action="fresh_summary", reasons=[Reason(code="always_fresh", detail="this policy keeps no session")]
    )


def _age_only(signals: Signals, limits: Limits) -> Decision:
    return apply_rules(signals, limits, _AGE_RULES)


def _cost_aware(signals: Signals, limits: Limits) -> Decision:
    """Validity comes first, as by default. A valid session is given up too if a fresh one would cost less."""
    decision = apply_rules(signals, limits)
    if decision.action == "fresh_summary":
        return decision
    is_warm = signals.age <= DEFAULT_CACHE.lifetime if signals.cache_warm is None else signals.cache_warm
    later_reads = (limits.requests_ahead - 1) * signals.cache_read
    tokens = min(signals.context_tokens, sys.maxsize)
    cost_kept = tokens * ((signals.cache_read if is_warm else signals.cache_write) + later_reads)
    cost_fresh = limits.restart_tokens * (signals.cache_write + later_reads)
    detail = (
        f"{tokens:,} tokens with a {'warm' if is_warm else 'cold'} cache would cost about {cost_kept:,.0f}, "
        f"and a fresh start about {cost_fresh:,.0f}"
    )
    if cost_kept <= cost_fresh:
        return Decision(action=decision.action, reasons=[*decision.reasons, Reason(code="cheaper_kept", detail=detail)])
    others = [reason for reason in decision.reasons if reason.code != "context_valid"]
    return Decision(action="fresh_summary", reasons=[Reason(code="cheaper_fresh", detail=detail), *others])


POLICIES: dict[str, Callable[[Signals, Limits], Decision]] = {
    "default": apply_rules,
    "cost-aware": _cost_aware,
    "always-resume": _always_resume,
    "always-fresh": _always_fresh,
    "age-only": _age_only,
}
