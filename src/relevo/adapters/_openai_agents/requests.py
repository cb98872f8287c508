"""Model requests as calls."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextvars import ContextVar
from functools import partial
from itertools import takewhile
from typing import Any, TypeVar

from agents.exceptions import ModelBehaviorError
from agents.items import ItemHelpers, ModelResponse
from agents.models.interface import Model
from agents.usage import Usage
from openai.types.responses import ResponseFunctionToolCall

from relevo.adapters._openai_agents.tools import is_read_only, unwrapped
from relevo.adapters._openai_agents.views import Base, view
from relevo.adapters._shared.framework_run import FrameworkRun
from relevo.adapters._shared.replies import MAX_PAUSES, check_finished, is_paused, reply_without_http
from relevo.agents.calls import enclosing_call
from relevo.agents.wire import Reply

T = TypeVar("T")

_GO_ON = "run_llm_again"

active_agent: ContextVar[Any] = ContextVar("relevo_openai_active_agent", default=None)
"""The agent whose turn it is. The SDK does not tell a model that."""


class CallingModel(Base):  # type: ignore[misc]
    """A mixin for a `Model`."""

    async def get_response(self, system_instructions: str | None, input: Any, *args: Any, **kwargs: Any) -> Any:
        ask, run = partial(super().get_response, system_instructions), FrameworkRun.current()
        if run is None:
            return await ask(input, *args, **kwargs)
        if uses := run.refreshes(_refreshable(run, kwargs)):
            calls: list[Any] = [
                ResponseFunctionToolCall(type="function_call", call_id=id, name=name, arguments=json.dumps(arguments))
                for id, name, arguments in uses
            ]
            return ModelResponse(calls, Usage(), None)
        paused: list[Any] = []
        for _ in range(MAX_PAUSES):
            send = partial(ask, input, *args, **kwargs)
            response, reply = await _request(run, send, system_instructions, input, _read)
            if not is_paused(reply):
                break
            input = [*ItemHelpers.input_to_new_input_list(input), *response.to_input_items()]
            paused += response.output
        response.output = [*paused, *response.output]
        return response

    async def stream_response(
        self, system_instructions: Any, input: Any, *args: Any, **kwargs: Any
    ) -> AsyncIterator[Any]:
        """Only an inner agent streams. A call has one result, so the events are passed on when all have come."""
        stream, run = super().stream_response(system_instructions, input, *args, **kwargs), FrameworkRun.current()

        async def collect() -> list[Any]:
            return [event async for event in stream]

        if run:
            events, _ = await _request(run, collect, system_instructions, input, _read_stream)
        for event in events if run else await collect():
            yield event


class CallingProvider(Base):  # type: ignore[misc]
    """A mixin for a `ModelProvider`, which resolves the models that are given by name."""

    def get_model(self, model_name: str | None) -> Model:
        model: Model = super().get_model(model_name)
        return view(model, CallingModel)


def _refreshable(run: FrameworkRun, request: dict[str, Any]) -> Iterator[str]:
    """The read-only tools on offer. A refresh must not end the run, or use up a forced choice of tool."""
    behavior = getattr(active_agent.get(), "tool_use_behavior", None)
    for tool in request.get("tools", ()):
        is_final = tool.name in behavior["stop_at_tool_names"] if isinstance(behavior, dict) else behavior != _GO_ON
        if is_read_only(run, tool) and not is_final and request["model_settings"].tool_choice in (None, "auto"):
            yield tool.name


async def _request(
    run: FrameworkRun, send: Callable[[], Awaitable[T]], instructions: object, input: Any, read: Callable[[T], Any]
) -> tuple[T, Reply | None]:
    items = [{"role": "user", "content": input}] if isinstance(input, str) else input
    prompt = next((item.get("content") for item in reversed(items) if item.get("role") == "user"), None)
    since_reply = takewhile(lambda item: item.get("type") != "function_call", reversed(items))
    run.give_results((item.get("call_id"), unwrapped(item["output"])) for item in since_reply if "output" in item)
    agent = getattr(active_agent.get(), "name", None)
    return await run.request(partial(_explaining, send), [instructions, input], read, agent, prompt)


async def _explaining(send: Callable[[], Awaitable[T]]) -> T:
    """The SDK raises one error for a reply that was cut off, filtered or garbled. The stop reason says which."""
    try:
        return await send()
    except ModelBehaviorError:
        call = enclosing_call.get()
        if call and call.reply and call.reply.stop_reason:
            check_finished(call.reply)
        raise


def _read(response: ModelResponse) -> Reply:
    return reply_without_http("".join(ItemHelpers.extract_text(item) or "" for item in response.output), None, response)


def _read_stream(events: list[Any]) -> Reply | None:
    return next((_read(event.response) for event in events if event.type == "response.completed"), None)
