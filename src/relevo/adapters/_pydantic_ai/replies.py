"""Model requests as calls.

An unfinished reply fails its call, but still goes to the framework, which may fall back or ask again. The attempt fails
only if the run ends on such a reply.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel

from relevo import ToolError
from relevo.adapters._shared.framework_run import FrameworkRun
from relevo.adapters._shared.replies import UnfinishedReplyError, reply_without_http
from relevo.agents.wire import Reply


class ModelRequests:
    """The model requests of one agent's run."""

    def __init__(self, run: FrameworkRun, agent: str | None) -> None:
        self.last: ModelResponse | None = None
        """The model's reply in the current step, if it has given one."""
        self.error: ToolError | None = None
        """Why that reply is unfinished."""
        self.stream_error: Exception | None = None
        """A stream fails in the task that reads it. The task that makes the call is only cancelled."""
        self.prompt: object = None
        self._run = run
        self._agent = agent

    def forget(self) -> None:
        self.last = self.error = self.stream_error = None

    async def request(self, send: Callable[[], Awaitable[ModelResponse]], messages: list[Any]) -> ModelResponse:
        async def send_and_keep() -> ModelResponse:
            try:
                self.last = await send()
            except asyncio.CancelledError:
                if self.stream_error:
                    raise self.stream_error from self.stream_error.__cause__
                raise
            return self.last

        self.forget()
        parts = (part for each in takewhile(lambda m: m.kind == "request", reversed(messages)) for part in each.parts)
        self._run.give_results((part.tool_call_id, part.content) for part in parts if part.part_kind == "tool-return")
        try:
            self.last, _ = await self._run.request(send_and_keep, messages, _read, self._agent, self.prompt)
        except UnfinishedReplyError as error:
            if self.last is None:
                raise
            self.error = error
            return replace(self.last, parts=[part for part in self.last.parts if not isinstance(part, ToolCallPart)])
        return self.last


class WatchedModel(WrapperModel):
    """Makes a call of each request that is not streamed, with every hook outside it, and sees a stream's error."""

    def __init__(self, wrapped: Model, requests: ModelRequests) -> None:
        super().__init__(wrapped)
        self._requests = requests

    async def request(self, messages: list[Any], *args: Any, **kwargs: Any) -> ModelResponse:
        return await self._requests.request(partial(self.wrapped.request, messages, *args, **kwargs), messages)

    @asynccontextmanager
    async def request_stream(self, *args: Any, **kwargs: Any) -> AsyncIterator[StreamedResponse]:
        self._requests.stream_error = None
        try:
            async with self.wrapped.request_stream(*args, **kwargs) as stream:
                yield stream
        except Exception as error:
            self._requests.stream_error = error
            raise


def _read(response: ModelResponse) -> Reply:
    stop = {"complete": response.finish_reason, "suspended": "pause_turn"}.get(response.state, response.state)
    return reply_without_http(response.text or "", stop, response, response.model_name)
