"""Model requests as calls, and what a reply's stop reason means.

A reply that is no success fails its call, but still goes to the framework, which may fall back or ask again. The
attempt fails only if the run ends on such a reply.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

from pydantic_ai import ModelRetry
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel

from relevo import ToolError
from relevo.adapters._shared.framework_run import FrameworkRun


class ModelRequests:
    """The model requests of one run."""

    def __init__(self, calls: FrameworkRun) -> None:
        self.last: ModelResponse | None = None
        """The model's reply in the current step, if it has given one."""
        self.error: ToolError | None = None
        """Why that reply is no success."""
        self._calls = calls
        self._stream_error: Exception | None = None

    def forget(self) -> None:
        self.last = self.error = self._stream_error = None

    @contextmanager
    def noting_stream_error(self) -> Iterator[None]:
        """A stream fails in the task that reads it. The task that makes the call is only cancelled."""
        self._stream_error = None
        try:
            yield
        except Exception as error:
            self._stream_error = error
            raise

    async def request(
        self, send: Callable[[], Awaitable[ModelResponse]], messages: list[Any], *, is_streamed: bool
    ) -> ModelResponse:
        def check(reply: ModelResponse) -> None:
            self.last, self.error = reply, _error_in(reply, is_streamed)
            if self.error:
                raise self.error

        async def send_and_read() -> ModelResponse:
            try:
                return await send()
            except asyncio.CancelledError:
                if self._stream_error:
                    raise self._stream_error from self._stream_error.__cause__
                raise

        self.forget()
        try:
            return await self._calls.request(send_and_read, messages, check=check)
        except ToolError as error:
            if error is not self.error or self.last is None:
                raise
            return self.last

    def refuse_if_cut_off(self, tool_call_id: str | None) -> None:
        """The last tool call of a reply that was cut off may be valid, and yet lack some of its arguments."""
        if self.error and self.last and self.last.parts:
            part = self.last.parts[-1]
            if isinstance(part, ToolCallPart) and part.tool_call_id == tool_call_id:
                raise ModelRetry("Your reply was cut off, so this call was not run. Send it again.")


class WatchedModel(WrapperModel):
    """Makes a call of each request that is not streamed, with every hook outside it, and sees a stream's error."""

    def __init__(self, wrapped: Model, replies: ModelRequests) -> None:
        super().__init__(wrapped)
        self._replies = replies

    async def request(self, messages: list[Any], *args: Any, **kwargs: Any) -> ModelResponse:
        send = partial(self.wrapped.request, messages, *args, **kwargs)
        return await self._replies.request(send, messages, is_streamed=False)

    @asynccontextmanager
    async def request_stream(self, *args: Any, **kwargs: Any) -> AsyncIterator[StreamedResponse]:
        with self._replies.noting_stream_error():
            async with self.wrapped.request_stream(*args, **kwargs) as stream:
                yield stream


def _error_in(reply: ModelResponse, is_streamed: bool) -> ToolError | None:
    providers_reason = (reply.provider_details or {}).get("finish_reason")
    if providers_reason == "model_context_window_exceeded":
        return ToolError("overflow", "the model's reply was cut off, as its context is full")
    if reply.finish_reason == "length":
        return ToolError("incomplete", "the model's reply was cut off at its output limit; raise max_tokens")
    if reply.finish_reason == "content_filter":
        return ToolError("denied", "the model refused, or a content filter stopped its reply")
    if reply.finish_reason == "error":
        return ToolError("malformed", f"the provider ended the reply with an error ({providers_reason})")
    # For a chat stream that just ends, pydantic-ai fills in "stop". A whole one has a reason or, at least, its usage.
    lacks_ending = reply.finish_reason == "stop" and not providers_reason and not reply.usage.output_tokens
    if reply.state in ("incomplete", "interrupted") or (is_streamed and lacks_ending):
        return ToolError("malformed", "the model's stream ended before its reply did")
    return None
