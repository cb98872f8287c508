"""Model requests as calls, with the stop reason that the SDK drops."""

from collections.abc import AsyncIterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from agents.exceptions import ModelBehaviorError
from agents.items import ItemHelpers, ModelResponse, TResponseStreamEvent
from agents.models.interface import Model
from agents.usage import Usage
from openai import AsyncStream

from relevo import ToolError
from relevo.adapters._openai_agents.views import view
from relevo.adapters._shared.framework_run import FrameworkRun
from relevo.agents.calls import enclosing_call
from relevo.agents.runtime import set_answer

if TYPE_CHECKING:
    Base = Any  # A mixin's base is the class of the object that it views.
else:
    Base = object

_OUTPUT_LIMITS = ("length", "max_output_tokens")
_FILTER = "content_filter"
_CUT = "cut short"

_stops: ContextVar[list[str | None]] = ContextVar("relevo_stops")


@dataclass
class StoppedResponse:
    """A response, and why the model stopped, if its provider said."""

    response: ModelResponse
    stop: str | None
    events: list[TResponseStreamEvent] = field(default_factory=list)
    """Those of a stream."""


class CallingModel(Base):  # type: ignore[misc]
    """A mixin for a `Model`."""

    async def get_response(self, *args: Any, **kwargs: Any) -> Any:
        get_response, calls = partial(super().get_response, *args, **kwargs), FrameworkRun.current()
        if calls is None:
            return await get_response()
        outer = enclosing_call.get()
        is_inner = outer is not None and outer.record.task == calls.ctx.task

        async def send() -> StoppedResponse:
            stops: list[str | None] = [None]
            _stops.set(stops)
            try:
                return StoppedResponse(await get_response(), stops[-1])
            except ModelBehaviorError as error:
                return _stopped(error, stops[-1])

        def check(reply: StoppedResponse) -> None:
            output = reply.response.output
            error = _failure(reply.stop, output)
            if error is None:
                return
            if not is_inner:
                set_answer(calls.ctx, "".join(ItemHelpers.extract_text(item) or "" for item in output) or None)
            raise error

        reply = await calls.request(send, _sent(*args, **kwargs), shown=lambda reply: reply.response, check=check)
        return reply.response

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """Only an inner agent streams. A call has one result, so the events are passed on when all have come."""
        stream, calls = partial(super().stream_response, *args, **kwargs), FrameworkRun.current()

        async def send() -> StoppedResponse:
            stops: list[str | None] = [None]
            _stops.set(stops)
            try:
                events = [event async for event in stream()]
            except ModelBehaviorError as error:
                return _stopped(error, stops[-1])
            final = next((event.response for event in events if event.type == "response.completed"), None)
            if final is None:
                return StoppedResponse(ModelResponse([], Usage(), None), _CUT)
            usage = (
                Usage(1, final.usage.input_tokens, output_tokens=final.usage.output_tokens) if final.usage else Usage()
            )
            return StoppedResponse(ModelResponse(final.output, usage, final.id), stops[-1], events)

        def check(reply: StoppedResponse) -> None:
            if error := _failure(reply.stop, reply.response.output):
                raise error

        if calls:
            reply = await calls.request(send, _sent(*args, **kwargs), shown=lambda reply: reply.response, check=check)
        else:
            reply = await send()
        for event in reply.events:
            yield event

    async def _fetch_response(self, *args: Any, **kwargs: Any) -> Any:
        """In the SDK's own models, this gives the provider's reply as it came."""
        raw = await super()._fetch_response(*args, **kwargs)
        if isinstance(raw, tuple) and isinstance(raw[1], AsyncStream):
            return raw[0], view(raw[1], _WatchedStream)
        _note_stop(raw)
        return raw


def _sent(system_instructions: str | None, input: object, *_: Any, **__: Any) -> list[object]:
    return [system_instructions, input]


class _WatchedStream(Base):  # type: ignore[misc]
    """A mixin for a stream of Chat Completions. If it ends with no stop reason, it was cut short."""

    async def __aiter__(self) -> AsyncIterator[Any]:
        _stops.get([]).append(_CUT)
        async for chunk in super().__aiter__():
            _note_stop(chunk)
            yield chunk


class CallingProvider(Base):  # type: ignore[misc]
    """A mixin for a `ModelProvider`, which resolves the models that are given by name."""

    def get_model(self, model_name: str | None) -> Model:
        model: Model = super().get_model(model_name)
        return view(model, CallingModel)


def _note_stop(completion: Any) -> None:
    choices = getattr(completion, "choices", None)
    if choices and choices[0].finish_reason:
        _stops.get([]).append(choices[0].finish_reason)


def _stopped(error: ModelBehaviorError, stop: str | None) -> StoppedResponse:
    """The SDK raises for some replies that were stopped. Of a Response, only its message keeps the reason."""
    for reason in (*_OUTPUT_LIMITS, _FILTER):
        if reason == stop or f"reason='{reason}'" in str(error):
            return StoppedResponse(ModelResponse([], error._terminal_usage or Usage(), None), reason)
    raise error


def _failure(stop: str | None, output: list[Any]) -> ToolError | None:
    if stop == _CUT:
        return ToolError("malformed", "the model's stream ended before its reply did")
    if stop == _FILTER:
        return ToolError("denied", "the provider's content filter stopped the reply")
    # A tool call that was cut off has bad arguments. The model is told so, and tries again.
    if stop in _OUTPUT_LIMITS and not any(item.type == "function_call" for item in output):
        return ToolError("incomplete", "the reply was cut off at the model's output limit; raise max_tokens")
    return None
