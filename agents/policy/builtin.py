"""The built-in policies: the default rules, two that build on them, and three baselines to measure those against."""

from collections.abc import Callable

from relevo.agents.policy.cost import cost_aware
from relevo.agents.policy.rules import RULES, apply_rules, as_rewind, can_rewind
from relevo.schemas.decision import (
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


def _rewind(signals: Signals, limits: Limits) -> Decision:
    decision = apply_rules(signals, limits)
    return as_rewind(decision, signals) if can_rewind(signals, limits) else decision


POLICIES: dict[str, Callable[[Signals, Limits], Decision]] = {
    "default": apply_rules,
    "cost-aware": cost_aware,
    "rewind": _rewind,
    "always-resume": _always_resume,
    "always-fresh": _always_fresh,
    "age-only": _age_only,
}
RULE_BASED = POLICIES.keys() - {"cost-aware"}
"""The names of the policies that read no prices and no forecast."""
