"""What it means that a reply is unfinished. Each provider's module lists the stop reasons that are good."""

from relevo.agents.wire.providers.conversation import Reply
from relevo.schemas.outcome import ErrorKind

_MEANINGS: dict[tuple[ErrorKind, str], str] = {
    ("overflow", "the model's reply was cut off, as its context is full"): "model_context_window_exceeded model_length",
    ("incomplete", "the model's reply was cut off; raise its limit on output tokens"): (
        "length max_tokens max_output_tokens incomplete"
    ),
    ("incomplete", "the model paused its turn; send its reply back to let it go on"): "pause_turn",
    ("denied", "the model refused, or a filter stopped its reply"): (
        "refusal content_filter content_filtered guardrail_intervened safety recitation blocklist prohibited_content "
        "spii image_safety model_armor"
    ),
}


def why_unfinished(reply: Reply) -> tuple[ErrorKind, str]:
    if not reply.stop_reason:
        return "malformed", "the model's stream ended before its reply did"
    known = (meaning for meaning, reasons in _MEANINGS.items() if reply.stop_reason.lower() in reasons.split())
    kind, words = next(known, ("malformed", "the provider did not finish the model's reply"))
    return kind, f"{words} (stop reason: {reply.stop_reason})"
