"""Skipping a provider's client in a replay, where it would do just what it did in an earlier one.

A client takes far longer to build a request than a replay takes to answer it, and an exploration repeats each request
hundreds of times. So the request that some arguments made is kept, with the object that its reply became. This is only
for a client's own method, as in `relevo.tool(client.messages.create, name="model")`. Any other function may have state.
"""

import json
from collections.abc import Hashable
from typing import NamedTuple

import anyio
from pydantic import BaseModel

from relevo.agents.calls import Invocation
from relevo.agents.recording.steps import RecordedStep
from relevo.agents.wire import Exchange, Request, Response
from relevo.agents.wire.transfer import in_context

_CLIENTS = ("anthropic.resources.", "openai.resources.")


class Shortcut(NamedTuple):
    request: Request
    step: RecordedStep
    result: BaseModel

    async def take(self) -> BaseModel:
        """The stages see the exchange as if the client had made it."""
        interception, exchange = in_context.get(), Exchange(self.request)
        assert interception
        response = interception.handler.answer(exchange)
        assert isinstance(response, Response)
        try:
            await anyio.sleep(response.wait)
            for chunk in response.chunks:
                if chunk.wait:
                    await anyio.sleep(chunk.wait)
            exchange.response = response
        finally:
            interception.handler.ended(exchange)
        return self.result.model_copy(deep=True)


def shortcut_key(call: Invocation) -> Hashable:
    """None unless the call is of a client's method, with arguments that are all data."""
    client = getattr(call.origin, "__self__", None)
    if not type(client).__module__.startswith(_CLIENTS):
        return None
    try:
        return call.outer and call.outer.tool, call.origin, json.dumps(call.arguments, default=_as_data)
    except (TypeError, ValueError):
        return None


def _as_data(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_unset=True, warnings=False)
    if type(value).__name__ in ("Omit", "NotGiven"):
        return {"$": "left out"}
    raise TypeError
