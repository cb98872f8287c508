"""Counting the tokens of model requests, and the stage that keeps a run within its budget."""

import anyio.lowlevel

from relevo.agents.calls.invocation import Invocation, Stage
from relevo.agents.errors import Halted
from relevo.agents.session import Failure
from relevo.agents.state import Call, Noted, Spent, Started, State
from relevo.agents.values import field_of
from relevo.schemas.text import encodable

_INPUT = ("input_tokens", "prompt_tokens", "prompt_token_count")
_CACHED_INPUT = ("cache_read_input_tokens", "cache_creation_input_tokens")  # Only Anthropic counts these apart.
_OUTPUT = ("output_tokens", "completion_tokens", "candidates_token_count")
_MODEL = ("model", "model_name", "model_version")
_PROVIDER = ("provider_name", "model_provider")


def usage_of(reply: object) -> tuple[int, int]:
    """The input and output tokens that a provider's or a framework's reply reports, or else zeros."""
    usage = field_of(reply, "usage") or field_of(reply, "usage_metadata")

    def counts(names: tuple[str, ...]) -> list[int]:
        return [value for name in names if isinstance(value := field_of(usage, name), int) and value > 0]

    return max(counts(_INPUT), default=0) + sum(counts(_CACHED_INPUT)), max(counts(_OUTPUT), default=0)


def note_usage(state: State, request: Call, reply: object) -> None:
    """Notes, for the trace, what a reply says of its tokens and its model. It counts nothing: `Meter` does that."""
    input_tokens, output_tokens = usage_of(reply)
    if input_tokens or output_tokens:
        where = {"task": request.task, "attempt": request.attempt, "call": request.number, "tool": request.tool}
        tokens = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        labels = {"model": _label(reply, _MODEL), "provider": _label(reply, _PROVIDER)}
        state.write(Noted("model.usage", {**where, **tokens, **labels}))


def _label(reply: object, names: tuple[str, ...]) -> str | None:
    holders = (reply, field_of(reply, "response_metadata"))  # LangChain keeps the provider's fields there.
    values = (field_of(holder, name) for holder in holders for name in names)
    return next((encodable(value) for value in values if isinstance(value, str) and value), None)


class Meter:
    """Turns the sizes that a provider reports into the tokens that each request adds, for one attempt.

    An agent inside a tool has a conversation of its own. Its tokens count for the run, but not for the session's size.
    """

    def __init__(self, state: State, started: Started) -> None:
        self._state = state
        self._session = state.sessions.by_record[started.session]
        self._sizes: dict[Call | None, int] = {None: self._session.tokens}
        """The last size of each conversation, by the call that it is inside."""

    def count(self, request: Call, size: int) -> None:
        """Counts a request after which its conversation has `size` tokens."""
        outer = request.inside if request.inside and request.inside.task == request.task else None
        before = self._sizes.get(outer, 0)
        added = size - before if size > before else size  # Otherwise it is a new conversation.
        if size:
            self._sizes[outer] = size
        growth = 0 if outer else max(0, size - self._session.tokens)
        self._state.write(Spent(self._session.record, growth, apart=max(0, added - growth) or None, used=size))


class Budget(Stage):
    """Refuses each new call of an attempt once the run has used `max_tokens`. An effect under way may finish."""

    def __init__(self, state: State, max_tokens: int) -> None:
        self._state = state
        self._max_tokens = max_tokens

    async def admit(self, call: Invocation) -> None:
        if self._state.sessions.tokens_used >= self._max_tokens and not call.is_inside_an_effect:
            self.failure = Failure("cancelled", f"the run has used its budget of {self._max_tokens:,} tokens")
            await anyio.lowlevel.checkpoint()
            raise Halted
