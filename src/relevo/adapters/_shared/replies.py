"""Whether a model's reply is an answer. The wire reads most replies. `reply_without_http` is for the rest."""

from relevo import ToolError
from relevo.agents.calls import error_in
from relevo.agents.wire import Reply, Usage

MAX_PAUSES = 10
"""How often in a row a model may pause its turn and be asked to go on."""

_ANSWERED = ("stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed")
_FINISHED = {*_ANSWERED, "tool_use", "tool_call", "tool_calls", "function_call"}


class UnfinishedReplyError(ToolError):
    """A reply was cut off or refused. None of its tool calls may run, or be sent back."""


def reply_without_http(text: str, stop: str | None, usage: Usage, model: str | None = None) -> Reply:
    """What a framework says of a reply. A fake model often gives no stop reason, and that counts as finished."""
    return Reply(None, text, (), stop, not stop or stop.lower() in _FINISHED, usage, model)


def is_paused(reply: Reply | None) -> bool:
    """The provider's own tools have run for long. It goes on when its reply is sent back."""
    return reply is not None and reply.stop_reason == "pause_turn"


def check_finished(reply: Reply | None) -> None:
    if not is_paused(reply) and (error := error_in(reply)):
        raise UnfinishedReplyError(error.kind, error.message)


def waiting_for(calls: list[tuple[str, str, str]]) -> str:
    """Words for the tool calls that wait for approval. Each is an id, a tool and its arguments."""
    return "approval of " + ", ".join(f"{tool} {arguments[:300]} (id {id})" for id, tool, arguments in calls)
