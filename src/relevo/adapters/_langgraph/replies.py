"""Reading a LangChain message that the wire has not seen."""

from langchain_core.messages import AIMessage

from relevo.adapters._shared.replies import reply_without_http
from relevo.agents.wire import Reply

_STOP_FIELDS = ("stop_reason", "stopReason", "finish_reason", "done_reason")


def read_message(message: object) -> Reply | None:
    if not isinstance(message, AIMessage):
        return None
    metadata = message.response_metadata
    stop = next((str(metadata[field]) for field in _STOP_FIELDS if metadata.get(field)), None)
    return reply_without_http(str(message.text), stop, message, metadata.get("model_name"))
