"""The lifecycle engine: signals in, decision out."""

from relevo.agents.policy.builtin import POLICIES, RULE_BASED
from relevo.agents.policy.rules import RULES

__all__ = ["POLICIES", "RULES", "RULE_BASED"]
