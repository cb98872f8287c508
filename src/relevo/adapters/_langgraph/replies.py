"""Telling a LangChain model's reply that is no success, from the provider's stop reason."""

from langchain_core.messages import AIMessage

from relevo import ToolError
from relevo.schemas.outcome import ErrorKind

_FIELDS = ("stop_reason", "stopReason", "finish_reason", "done_reason", "normalized_finish_reason")

_FAILURES: dict[ErrorKind, tuple[str, set[str]]] = {
    "overflow": ("the model's context is full", {"model_context_window_exceeded", "model_length"}),
    "denied": (
        "the model refused, or a filter stopped its reply",
        {
            "refusal",
            "content_filter",
            "content_filtered",
            "guardrail_intervened",
            "safety",
            "recitation",
            "blocklist",
            "prohibited_content",
            "spii",
            "image_safety",
        },
    ),
    "incomplete": (
        "the model's reply was cut off; raise its limit on output tokens",
        {"length", "max_tokens", "max_output_tokens", "incomplete"},
    ),
    "malformed": (
        "the provider could not finish the model's reply",
        {"malformed_function_call", "malformed_tool_use", "malformed_model_output", "failed", "error"},
    ),
}
"""The most specific kind comes first."""

_ALWAYS_GIVE_A_REASON = ("anthropic", "openai")

_GAVE_UP = "Model call failed after "
"""How `ModelRetryMiddleware` begins the reply that it makes up."""


def check_reply(reply: AIMessage) -> None:
    """Raises if the reply was cut off, refused or filtered."""
    metadata = reply.response_metadata
    reasons = [str(metadata[field]).lower() for field in _FIELDS if metadata.get(field)]
    if reply.additional_kwargs.get("refusal"):
        reasons.append("refusal")
    for kind, (meaning, words) in _FAILURES.items():
        for reason in reasons:
            if reason in words:
                raise ToolError(kind, f"{meaning} (stop reason: {reason})")
    if not reasons and _lacks_its_end(reply):
        raise ToolError("malformed", "the model's stream ended before its reply did")
    if not metadata and reply.text.startswith(_GAVE_UP):
        raise ToolError("crash", reply.text)


def _lacks_its_end(reply: AIMessage) -> bool:
    metadata = reply.response_metadata
    is_whole = "token_usage" in metadata or "usage" in metadata or metadata.get("status") == "completed"
    return metadata.get("model_provider") in _ALWAYS_GIVE_A_REASON and not is_whole
