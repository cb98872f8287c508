"""HTTP traffic below the clients: seeing it, answering it, and reading it in the model providers' formats."""

from relevo.agents.wire.exchange import Chunk, Exchange, Frame, Origin, Request, Response
from relevo.agents.wire.providers.conversation import Conversation, Reply, ToolCall, Turn, Usage

__all__ = [
    "Chunk",
    "Conversation",
    "Exchange",
    "Frame",
    "Origin",
    "Reply",
    "Request",
    "Response",
    "ToolCall",
    "Turn",
    "Usage",
]
