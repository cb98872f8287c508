"""Skipping a provider's client in a replay, where it would do just what it did in an earlier one.

A client takes far longer to build a request than a replay takes to answer it, and an exploration repeats each request
hundreds of times. So the request that some arguments made is kept, with the object that its reply became. This is only
for a client's own method, as in `relevo.tool(client.messages.create, name="model")`. Any other function may have state.
"""

import hashlib
import json
from collections.abc import Hashable
from weakref import WeakKeyDictionary

import anyio
from pydantic import BaseModel

from relevo.agents.calls import PendingCall
from relevo.agents.calls.returned import without_omitted
from relevo.agents.recording.catalog import Catalog, TaskStep
from relevo.agents.recording.choosing import Chooser
from relevo.agents.recording.identity import caller_of
from relevo.agents.wire import Exchange, Request, Response
from relevo.agents.wire.transfer import in_context

_CLIENTS = ("anthropic.resources.", "openai.resources.")

_known: WeakKeyDictionary[Catalog, dict[Hashable, tuple[Request, TaskStep, BaseModel]]] = WeakKeyDictionary()


class Shortcuts:
    """Those of one attempt. What it learns serves all later replays of its task."""

    def __init__(self, chooser: Chooser) -> None:
        self._chooser = chooser
        self._known = _known.setdefault(chooser.catalog, {})
        self._learning: dict[PendingCall, tuple[Hashable, list[tuple[Request, TaskStep]]]] = {}

    async def try_to_answer(self, call: PendingCall) -> None:
        if not (key := _key_of(call)):
            return
        if key in self._known:
            request, step, result = self._known[key]
            if self._chooser.for_request(call, request)[0] is step:
                await _play(request)
                call.answer(result.model_copy(deep=True))
        elif len(self._known) < 4 * len(self._chooser.catalog.steps):  # Each run may make new clients.
            self._learning[call] = key, []

    def note_request(self, call: PendingCall, request: Request, step: TaskStep) -> None:
        """The call has made a request that is just as recorded."""
        if call in self._learning:
            self._learning[call][1].append((request, step))

    def learn(self, call: PendingCall) -> None:
        key, sent = self._learning.pop(call, (None, []))
        if call.requests == len(sent) == 1 and isinstance(call.result, BaseModel):
            self._known[key] = *sent[0], call.result.model_copy(deep=True)


async def _play(request: Request) -> None:
    """The stages see the exchange as if the client had made it."""
    interception, exchange = in_context.get(), Exchange(request)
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


def _key_of(call: PendingCall) -> Hashable:
    """None unless the call is of a client's method, with arguments that are all data."""
    client = getattr(call.origin, "__self__", None)
    if not type(client).__module__.startswith(_CLIENTS):
        return None
    given = without_omitted(call.arguments)
    try:
        return caller_of(call), call.origin, hashlib.sha256(json.dumps(given, default=_as_data).encode()).digest()
    except (TypeError, ValueError):
        return None


def _as_data(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_unset=True, warnings=False)
    raise TypeError
