"""The lifecycle engine: signals in, decision out."""

from relevo.agents.policy.builtin import POLICIES
from relevo.agents.policy.rules import RULES

__all__ = ["POLICIES", "RULES"]
