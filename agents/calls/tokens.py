"""Counting the tokens of model requests, and the stage that keeps a run within its budget."""

from collections.abc import Callable

import anyio.lowlevel

from relevo.agents.calls.invocation import Invocation, Stage
from relevo.agents.errors import Halted
from relevo.agents.session import Failure
from relevo.agents.state import (
    MODEL,
    Call,
    Spent,
    Started,
    State,
    UsageReported,
)
from relevo.agents.values import field_of
from relevo.agents.wire import Answer, Exchange, Reply, Usage
from relevo.schemas.text import encodable

_MODEL = ("model", "model_name", "model_version")
_PROVIDER = ("provider_name", "model_provider")
_DETAILS = ("input_tokens_details", "prompt_tokens_details", "input_token_details")


def usage_of(reply: object) -> Usage | None:
    """The tokens that a provider's or a framework's reply reports, if it reports any."""
    usage = field_of(reply, "usage") or field_of(reply, "usage_metadata")
    holders = [usage, *filter(None, (field_of(usage, name) for name in _DETAILS))]

    def count(*names: str) -> int:
        values = (field_of(holder, name) for holder in holders for name in names)
        return next((value for value in values if isinstance(value, int) and value > 0), 0)

    # Only Anthropic's `input_tokens` leaves out what is cached, and only Gemini's output leaves out thinking.
    apart = count("cache_read_input_tokens") + count("cache_creation_input_tokens")
    found = Usage(
        count("prompt_tokens", "prompt_token_count") or count("input_tokens") + apart,
        count("output_tokens", "completion_tokens", "candidates_token_count") + count("thoughts_token_count"),
        count(
            "cache_read_input_tokens", "cache_read_tokens", "cache_read", "cached_tokens", "cached_content_token_count"
        ),
        count("cache_creation_input_tokens", "cache_write_tokens", "cache_creation")
        or count("ephemeral_5m_input_tokens") + count("ephemeral_1h_input_tokens"),
    )
    return found if found.input or found.output else None


def reply_from(result: object) -> Reply:
    """What is known of a reply that did not come over HTTP, if no adapter reads it."""
    usage = usage_of(result) or Usage()
    return Reply(None, "", (), None, True, usage, _label(result, _MODEL), _label(result, _PROVIDER))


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

    def count(self, request: Call, reply: Reply) -> None:
        usage = reply.usage if reply.usage.input or reply.usage.output else None
        size = reply.usage.input + reply.usage.output
        outer = request.inside if request.inside and request.inside.task == request.task else None
        outer = outer if request.tool == MODEL else request
        before = self._sizes.get(outer, 0)
        added = size - before if size > before else size  # Otherwise it is a new conversation.
        if reply.is_summed:
            size = before + reply.usage.output  # The next request will tell its true size.
        if size:
            self._sizes[outer] = size
        growth = 0 if outer else max(0, size - self._session.tokens)
        apart = max(0, added - growth) or None
        if usage:
            where = request.task, request.attempt, request.number, request.tool
            model = reply.model and encodable(reply.model)
            self._state.write(UsageReported(*where, usage.input, usage.output, model, reply.provider))
        self._state.write(Spent(self._session.record, growth, apart=apart, usage=usage, request=request))


class Budget(Stage):
    """Refuses each new call of an attempt once the run has used `max_tokens`. An effect under way may finish."""

    def __init__(self, state: State, max_tokens: int) -> None:
        self._state = state
        self._max_tokens = max_tokens

    async def admit(self, call: Invocation) -> None:
        if self._refuses(call):
            await anyio.lowlevel.checkpoint()
            raise Halted

    def answer(self, call: Invocation, exchange: Exchange, later_stages: Callable[[], Answer]) -> Answer:
        if call.is_unmarked and self._refuses(call):
            raise Halted
        return later_stages()

    def _refuses(self, call: Invocation) -> bool:
        if self._state.sessions.tokens_used < self._max_tokens or call.is_inside_an_effect:
            return False
        self.failure = Failure("cancelled", f"the run has used its budget of {self._max_tokens:,} tokens")
        return True
