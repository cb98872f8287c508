"""The one pipeline that every tool call and model request goes through."""

from relevo.agents.calls.call_log import CallLog, is_being_cancelled
from relevo.agents.calls.captures import Capture, capture, digests, first_difference
from relevo.agents.calls.disk import Disk
from relevo.agents.calls.faults import FaultInjector, glob, strike
from relevo.agents.calls.fingerprint import bound_arguments, short_hash
from relevo.agents.calls.pending_call import PendingCall, Stage, StageFactory, enclosing_call
from relevo.agents.calls.pipeline import Pipeline
from relevo.agents.calls.repeats import SharedCalls
from relevo.agents.calls.replies import error_in
from relevo.agents.calls.returned import given_arguments, shown_result
from relevo.agents.calls.scope import AttemptScope, EventLoop
from relevo.agents.calls.sources import OnVersion, SourceWatcher
from relevo.agents.calls.tokens import Budget

__all__ = [
    "AttemptScope",
    "Budget",
    "CallLog",
    "Capture",
    "Disk",
    "EventLoop",
    "FaultInjector",
    "OnVersion",
    "PendingCall",
    "Pipeline",
    "SharedCalls",
    "SourceWatcher",
    "Stage",
    "StageFactory",
    "bound_arguments",
    "capture",
    "digests",
    "enclosing_call",
    "error_in",
    "first_difference",
    "given_arguments",
    "glob",
    "is_being_cancelled",
    "short_hash",
    "shown_result",
    "strike",
]
