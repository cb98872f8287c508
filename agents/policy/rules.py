"""The table of rules behind the default policy.

The first rule that matches picks the action, and the decision lists every rule that matched. Validity comes before
convenience: a fork inherits its parent's poison, so each rule for a fresh summary stands above the rule for a fork.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from relevo.schemas.decision import REWOUND, Action, Decision, FlagKind, Limits, Reason, Signals
from relevo.schemas.duration import format_duration


class Rule(NamedTuple):
    """One row of the table."""

    code: str
    action: Action
    when: str
    """The rule in words, for the manual."""
    match: Callable[[Signals, Limits], str | None]
    """The detail of the reason, if the rule matches."""


def _holds_retracted(flag: FlagKind, what: str) -> Rule:
    when = f"the session holds {what}"
    return Rule(flag, "fresh_summary", when, lambda signals, _: when if flag in signals.flags else None)


def _too_old(signals: Signals, limits: Limits) -> str | None:
    if signals.age > limits.max_age:
        return f"idle for {format_duration(signals.age)}, over the limit of {format_duration(limits.max_age)}"
    return None


def _too_large(signals: Signals, limits: Limits) -> str | None:
    if signals.context_tokens > limits.max_context_tokens:
        return f"{signals.context_tokens:,} tokens, over the limit of {limits.max_context_tokens:,}"
    return "the context overflowed" if signals.overflowed else None


def _alternatives(signals: Signals, _: Limits) -> str | None:
    return f"{signals.alternatives} approaches to try apart" if signals.alternatives >= 2 else None


RULES = (
    _holds_retracted("file_changed", "what it saw of a source that has changed"),
    _holds_retracted("hypothesis_refuted", "a refuted claim, or one that rests on it"),
    _holds_retracted("decision_reverted", "a reverted decision, or a claim that rests on it"),
    Rule("too_old", "fresh_summary", "it has been idle for longer than `max_age`", _too_old),
    Rule("too_large", "fresh_summary", "its context is above `max_context_tokens`, or overflowed", _too_large),
    Rule("alternatives", "fork", "the task has two or more alternatives", _alternatives),
)


def apply_rules(signals: Signals, limits: Limits, rules: Iterable[Rule] = RULES) -> Decision:
    """The decision that `rules` come to. If none matches, the context is valid and the session resumes."""
    actions, reasons = [], []
    for rule in rules:
        detail = rule.match(signals, limits)
        if detail:
            actions.append(rule.action)
            reasons.append(Reason(code=rule.code, detail=detail))
    if not actions:
        detail = f"nothing against it; idle for {format_duration(signals.age)}, {signals.context_tokens:,} tokens"
        return Decision(action="resume", reasons=[Reason(code="context_valid", detail=detail)], branches=[])
    return Decision(action=actions[0], reasons=reasons, branches=[])


def can_rewind(signals: Signals, limits: Limits) -> bool:
    """True if a session holds something retracted, and no rule is against what a rewind would keep of it."""
    if not signals.flags or signals.rewind_tokens is None or signals.overflowed:
        return False
    return signals.age <= limits.max_age and signals.rewind_tokens <= limits.max_context_tokens


def as_rewind(decision: Decision, signals: Signals) -> Decision:
    """A rewind in place of a decision to start afresh, with the same reasons."""
    detail = "it goes back to its last valid point"
    if signals.context_tokens:
        detail += f", and keeps {signals.rewind_tokens:,} of {signals.context_tokens:,} tokens"
    return Decision(action="fork", reasons=[*decision.reasons, Reason(code=REWOUND, detail=detail)])
