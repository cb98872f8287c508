"""Reading a LangChain message that the wire has not seen."""

from langchain_core.messages import AIMessage

from relevo.adapters._shared.replies import reply_without_http
from relevo.agents.wire import Reply, Usage

_STOP_FIELDS = ("stop_reason", "stopReason", "finish_reason", "done_reason")


def read_message(message: object) -> Reply | None:
    if not isinstance(message, AIMessage):
        return None
    metadata, usage = message.response_metadata, Usage()
    if used := message.usage_metadata:
        cached = used.get("input_token_details", {})
        usage = Usage(used["input_tokens"], used["output_tokens"], cached.get("cache_read") or 0)
    stop = next((str(metadata[field]) for field in _STOP_FIELDS if metadata.get(field)), None)
    return reply_without_http(str(message.text), stop, usage, metadata.get("model_name"))
