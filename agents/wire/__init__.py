"""HTTP traffic below the clients: seeing it, answering it, and reading it in the model providers' formats."""

from relevo.agents.wire.exchange import Chunk, Exchange, Frame, Origin, Request, Response
from relevo.agents.wire.faults import WIRE_FAULTS, WireFault, refusal_of, shortened, strike
from relevo.agents.wire.interception import intercept, intercept_here, prepare
from relevo.agents.wire.origin import current_origin, trace_tasks
from relevo.agents.wire.providers.conversation import Conversation, Reply, ToolCall, Turn, Usage
from relevo.agents.wire.providers.reading import conversation_of, history_error, reply_from, reply_of
from relevo.agents.wire.providers.services import is_service, is_telemetry
from relevo.agents.wire.providers.stops import why_unfinished
from relevo.agents.wire.transfer import Answer, Handler, Interception, virtual_sleep

__all__ = [
    "WIRE_FAULTS",
    "Answer",
    "Chunk",
    "Conversation",
    "Exchange",
    "Frame",
    "Handler",
    "Interception",
    "Origin",
    "Reply",
    "Request",
    "Response",
    "ToolCall",
    "Turn",
    "Usage",
    "WireFault",
    "conversation_of",
    "current_origin",
    "history_error",
    "intercept",
    "intercept_here",
    "is_service",
    "is_telemetry",
    "prepare",
    "refusal_of",
    "reply_from",
    "reply_of",
    "shortened",
    "strike",
    "trace_tasks",
    "virtual_sleep",
    "why_unfinished",
]
