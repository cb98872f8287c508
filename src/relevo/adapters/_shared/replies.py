"""Whether a model's reply is an answer. The wire reads most replies. `reply_without_http` is for the rest."""

import json
from contextlib import suppress

from pydantic_core import to_jsonable_python

from relevo import ToolError
from relevo.agents.calls import error_in
from relevo.agents.session import as_text, shortened
from relevo.agents.wire import Reply
from relevo.agents.wire.providers.usage import usage_in

MAX_PAUSES = 10
"""How often in a row a model may pause its turn and be asked to go on."""

_MAX_VALUE_CHARS = 300
_ANSWERED = ("stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed")
_FINISHED = {*_ANSWERED, "tool_use", "tool_call", "tool_calls", "function_call"}


class UnfinishedReplyError(ToolError):
    """A reply was cut off or refused. None of its tool calls may run, or be sent back."""


def reply_without_http(text: str, stop: str | None, framework_reply: object, model: str | None = None) -> Reply:
    """What a framework says of a reply. A fake model often gives no stop reason, and that counts as finished."""
    return Reply(None, text, (), stop, not stop or stop.lower() in _FINISHED, usage_in(framework_reply), model)


def is_paused(reply: Reply | None) -> bool:
    """The provider's own tools have run for long. It goes on when its reply is sent back."""
    return reply is not None and reply.stop_reason == "pause_turn"


def check_finished(reply: Reply | None) -> None:
    if not is_paused(reply) and (error := error_in(reply)):
        raise UnfinishedReplyError(error.kind, error.message)


def waiting_for(calls: list[tuple[str, str, str]]) -> str:
    """Words for the tool calls that wait for approval. Each is an id, a tool and its arguments."""
    described = []
    for id, tool, arguments in calls:
        with suppress(ValueError):
            arguments = json.loads(arguments)
        described.append(f"{tool} {abridged(arguments)} (id {id})")
    return f"approval of {', '.join(described)}"


def abridged(question: object) -> str:
    """A value for a person to approve. Each long text is cut by itself, so that it cannot hide what follows it."""

    def cut(value: object) -> object:
        if isinstance(value, dict):
            return {key: cut(each) for key, each in value.items()}
        if isinstance(value, list):
            return [cut(each) for each in value]
        return shortened(value, _MAX_VALUE_CHARS) if isinstance(value, str) else value

    return as_text(cut(to_jsonable_python(question, fallback=repr, bytes_mode="base64")))
