"""The built-in policies: the engine's own, one that also counts the cost, and three baselines to measure it against."""

import sys
from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial
from typing import Any

from relevo.agents.policy.rules import RULES, apply_rules
from relevo.agents.user_code import blamed, is_reference, load_object
from relevo.schemas.decision import (
    DEFAULT_CACHE,
    DEFAULT_MAX_AGE_S,
    DEFAULT_MAX_CONTEXT_TOKENS,
    Decision,
    FlagKind,
    Limits,
    Policy,
    Reason,
    Signals,
)
from relevo.schemas.errors import InputError, unknown
from relevo.schemas.validation import explained

_BLIND_TO_CONTENT = [rule for rule in RULES if rule.code in ("too_old", "alternatives")]


def _always_resume(signals: Signals, limits: Limits) -> Decision:
    return Decision(action="resume", reasons=[Reason(code="always_resume", detail="this policy looks at nothing")])


def _always_fresh(signals: Signals, limits: Limits) -> Decision:
    return Decision(
        action="fresh_summary", reasons=[Reason(code="always_fresh", detail="this policy keeps no session")]
    )


def _age_only(signals: Signals, limits: Limits) -> Decision:
    return apply_rules(signals, limits, _BLIND_TO_CONTENT)


def _cost_aware(signals: Signals, limits: Limits) -> Decision:
    """Validity comes first, as by default. A valid session is given up too if a fresh one would cost less."""
    decision = apply_rules(signals, limits)
    if decision.action == "fresh_summary":
        return decision
    is_warm = signals.age <= DEFAULT_CACHE.lifetime if signals.cache_warm is None else signals.cache_warm
    later_reads = (limits.requests_ahead - 1) * signals.cache_read
    tokens = min(signals.context_tokens, sys.maxsize)
    going_on = tokens * ((signals.cache_read if is_warm else signals.cache_write) + later_reads)
    afresh = limits.restart_tokens * (signals.cache_write + later_reads)
    detail = (
        f"{tokens:,} tokens with a {'warm' if is_warm else 'cold'} cache would cost about {going_on:,.0f}, "
        f"and a fresh start about {afresh:,.0f}"
    )
    if going_on <= afresh:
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


def resolve_policy(policy: str | Policy, limits: Limits) -> Policy:
    """The callable behind a built-in policy's name or `file.py:name`."""
    if isinstance(policy, str) and policy in POLICIES:
        return partial(POLICIES[policy], limits=limits)  # type: ignore[call-arg]
    if isinstance(policy, str) and not is_reference(policy):
        raise InputError(unknown("policy", policy, [*POLICIES, "file.py:name"]))
    found: Policy = load_object(policy) if isinstance(policy, str) else policy
    if not callable(found):
        raise InputError(f"{policy} is not a policy; write a function that takes Signals and returns a Decision")
    return found


def ask(policy: Policy, signals: Signals) -> Decision:
    """A policy's decision. A policy that fails is bad input, and no agent's fault."""
    try:
        answer = policy(signals)
    except (Exception, SystemExit):
        with blamed("policy", "the policy failed"):
            raise
    if not isinstance(answer, Decision):
        raise InputError(f"the policy returned {repr(answer)[:80]}; return a relevo.Decision(action=...) instead")
    return answer


def policy_name(policy: str | Policy) -> str:
    return policy if isinstance(policy, str) else getattr(policy, "__name__", type(policy).__name__)


def decide(
    signals: Signals | None = None,
    /,
    *,
    age: float | str | timedelta = 0,
    flags: Iterable[FlagKind] = (),
    context_tokens: int = 0,
    overflowed: bool = False,
    alternatives: int = 0,
    policy: str | Policy = "default",
    max_age: float | str | timedelta = DEFAULT_MAX_AGE_S,
    max_context_tokens: int = DEFAULT_MAX_CONTEXT_TOKENS,
) -> Decision:
    """Resume, fork or fresh summary, for a session described by keywords or by its `Signals`."""
    given: tuple[Any, ...] = (age, flags, context_tokens, overflowed, alternatives)
    names = ("age", "flags", "context_tokens", "overflowed", "alternatives")
    with explained(Limits):
        limits = Limits(max_age=max_age, max_context_tokens=max_context_tokens)
        signals = signals or Signals(**dict(zip(names, given, strict=True)))
    return ask(resolve_policy(policy, limits), signals)
