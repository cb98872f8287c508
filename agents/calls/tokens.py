"""Counting the tokens of model requests, and the stage that keeps a run within its budget."""

from collections.abc import Callable

import anyio.lowlevel

from relevo.agents.calls.pending_call import PendingCall, Stage
from relevo.agents.errors import Halted
from relevo.agents.session import AttemptFailure
from relevo.agents.state import Call, Spent, Started, State, UsageReported
from relevo.agents.wire import Answer, Exchange, Reply
from relevo.schemas.text import encodable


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
        outer = outer if request.kind == "model" else request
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

    async def admit(self, call: PendingCall) -> None:
        if self._refuses(call):
            await anyio.lowlevel.checkpoint()
            raise Halted

    def answer(self, call: PendingCall, exchange: Exchange, later_stages: Callable[[], Answer]) -> Answer:
        if call.is_unmarked and self._refuses(call):
            raise Halted
        return later_stages()

    def _refuses(self, call: PendingCall) -> bool:
        if self._state.sessions.tokens_used < self._max_tokens or call.is_inside_an_effect:
            return False
        self.failure = AttemptFailure("cancelled", f"the run has used its budget of {self._max_tokens:,} tokens")
        return True
