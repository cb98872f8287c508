"""A run's state, as a fold over its records. Nothing here has a clock of its own, does I/O or awaits."""

from relevo.agents.state.effects import NEVER_RAN, EffectState
from relevo.agents.state.journal import Journal, Sink
from relevo.agents.state.ledger import Ledger, explain
from relevo.agents.state.provenance import Packer, is_claim, is_evidence
from relevo.agents.state.records import (
    Briefed,
    Call,
    ClaimRecord,
    Constraint,
    Decided,
    Declared,
    Ended,
    Entry,
    Flag,
    Group,
    Noted,
    Record,
    Remembered,
    Reopened,
    Resolved,
    Returned,
    RoundBegan,
    RunBegan,
    Scored,
    SessionOpened,
    Settled,
    Spent,
    Started,
)
from relevo.agents.state.sessions import SessionState
from relevo.agents.state.state import State
from relevo.agents.state.tasks import TaskState

__all__ = [
    "NEVER_RAN",
    "Briefed",
    "Call",
    "ClaimRecord",
    "Constraint",
    "Decided",
    "Declared",
    "EffectState",
    "Ended",
    "Entry",
    "Flag",
    "Group",
    "Journal",
    "Ledger",
    "Noted",
    "Packer",
    "Record",
    "Remembered",
    "Reopened",
    "Resolved",
    "Returned",
    "RoundBegan",
    "RunBegan",
    "Scored",
    "SessionOpened",
    "SessionState",
    "Settled",
    "Sink",
    "Spent",
    "Started",
    "State",
    "TaskState",
    "explain",
    "is_claim",
    "is_evidence",
]
