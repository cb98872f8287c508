"""Relevo's exceptions, and telling what kind of failure any exception is."""

from relevo.agents.errors.diagnosis import classify
from relevo.agents.errors.exceptions import EarlyReturn, Halted, ToolError, attribute, is_cancellation, is_pause, leaves
from relevo.agents.errors.statuses import HOPELESS_STATUSES, kind_of_status, kind_of_text, refuses_history

__all__ = [
    "HOPELESS_STATUSES",
    "EarlyReturn",
    "Halted",
    "ToolError",
    "attribute",
    "classify",
    "is_cancellation",
    "is_pause",
    "kind_of_status",
    "kind_of_text",
    "leaves",
    "refuses_history",
]
