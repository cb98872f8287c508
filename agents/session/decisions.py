"""Asking a policy about a session."""

from collections.abc import Iterable
from datetime import timedelta
from functools import partial
from typing import Any

from relevo.agents.policy import POLICIES
from relevo.agents.state import SessionState, State, explain
from relevo.agents.user_code import blamed, is_reference, load_object
from relevo.schemas.decision import (
    DEFAULT_MAX_AGE_S,
    DEFAULT_MAX_CONTEXT_TOKENS,
    REWOUND,
    Decision,
    FlagKind,
    Limits,
    Policy,
    Reason,
    Signals,
)
from relevo.schemas.errors import InputError, unknown
from relevo.schemas.text import encodable
from relevo.schemas.validation import explained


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
    if isinstance(policy, str):
        return policy
    name: str = getattr(policy, "__name__", type(policy).__name__)
    return f"own {name}" if name in POLICIES else name


def as_possible(answer: Decision, signals: Signals, session: SessionState | None) -> Decision:
    """A policy's answer, changed if it cannot work. For example, it resumes a history that the provider refuses."""
    if answer.action != "fresh_summary" and session and session.has_lost_history:
        why = Reason(code="history_lost", detail="the store could not keep all of its history")
        return Decision(action="fresh_summary", reasons=[why])
    if answer.action != "fresh_summary" and session and session.history_refused:
        why = Reason(code="history_refused", detail="the model's provider has refused its history")
        return Decision(action="fresh_summary", reasons=[why])
    if session and session.awaits_answer and [reason.code for reason in answer.reasons] == ["too_old"]:
        why = Reason(code="awaits_answer", detail="it is old only because it has waited for a person's answer")
        return Decision(action="resume", reasons=[why])
    if answer.move != "rewind" or signals.rewind_tokens is not None:
        return answer
    reasons = [reason for reason in answer.reasons if reason.code != REWOUND]
    if not signals.flags:
        return Decision(action="fork", reasons=reasons)
    why = Reason(code="no_valid_point", detail="nothing valid came before what is retracted, so it cannot rewind")
    return Decision(action="fresh_summary", reasons=[*reasons, why])


def with_causes(reasons: Iterable[Reason], state: State, session: SessionState | None) -> list[Reason]:
    """Reasons that say which source changed or which claim was refuted, where a policy knew only that one was."""
    flags = state.ledger.retractions.get(session.record, ()) if session else ()
    causes: dict[str, str] = {flag.kind: explain(flag) for flag in reversed(flags)}
    explained_reasons = []
    for reason in reasons:
        detail = causes.get(reason.code) or encodable(reason.detail)
        explained_reasons.append(reason if detail == reason.detail else Reason(code=reason.code, detail=detail))
    return explained_reasons


def decide_on(state: State, session: SessionState, policy: Policy, alternatives: int = 0) -> Decision:
    """How a session should go on now, for someone who asks from outside a round."""
    with explained(Signals):
        signals = state.sessions.signals(session, state.now(), alternatives)
    answer = as_possible(ask(policy, signals), signals, session)
    return Decision(task=session.name, action=answer.action, reasons=with_causes(answer.reasons, state, session))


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
