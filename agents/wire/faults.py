"""A fault as what the client receives, in the provider's own shape."""

import itertools
import json
import math
import re
from dataclasses import replace
from http import HTTPStatus
from typing import Literal, get_args

from relevo.agents.wire.exchange import Chunk, Ending, Request, Response
from relevo.agents.wire.providers.conversation import Reply
from relevo.agents.wire.providers.format import STATUSES, Json, Problem, first_at
from relevo.agents.wire.providers.reading import (
    document_of,
    format_of,
    history_error,
    is_aws_stream,
    is_streamed,
    reply_of,
)
from relevo.agents.wire.providers.usage import use_up

WireFault = Literal[
    "rate_limit",
    "crash",
    "denied",
    "overflow",
    "hang",
    "slow",
    "lost_reply",
    "truncated",
    "cut_stream",
    "broken_stream",
]
WIRE_FAULTS: tuple[WireFault, ...] = get_args(WireFault)

_ERROR_SECONDS = 0.05
_RETRY_AFTER = 2


def strike(
    kind: WireFault, request: Request, recorded: Response, *, delay: float = 60, retry_after: float | None = None
) -> Response | None:
    """What the client gets in place of `recorded`. None if this kind cannot happen to this request."""
    match kind:
        case "rate_limit":
            response = _error(request, kind)
            seconds = math.ceil(_RETRY_AFTER if retry_after is None else retry_after)
            return replace(response, headers=response.headers | {"retry-after": str(seconds)})
        case "crash" | "denied" | "overflow":
            return _error(request, kind)
        case "hang":
            return Response(ending="silence")
        case "slow":
            return replace(recorded, wait=recorded.wait + delay)
        case "lost_reply":
            return Response(wait=recorded.wait, ending="broken")
        case "truncated":
            return _half(request, recorded, at_limit=True)
        case "cut_stream" | "broken_stream":
            ending: Ending = "clean" if kind == "cut_stream" else "broken"
            if recorded.status != 200 or not is_streamed(recorded):
                return None
            return _half(request, recorded, cut=ending) if format_of(request) else _half_of_events(recorded, ending)


def shortened(request: Request, recorded: Response) -> Response | None:
    """The same half of a reply that `truncated` and the stream faults give, but ending as a whole reply does."""
    return _half(request, recorded)


def refusal_of(request: Request, previous: Reply | None = None) -> Response | None:
    """The provider's refusal, if the request's history is invalid. See `history_error`."""
    why = history_error(request, previous)
    return _error(request, "invalid", why) if why else None


def _error(request: Request, problem: Problem, message: str | None = None) -> Response:
    status = STATUSES[problem]
    if api := format_of(request):
        code, usual = api.errors[problem]
        body = api.error_body(problem, code, message or usual)
    else:
        status = 413 if problem == "overflow" else status
        body = {"error": HTTPStatus(status).phrase}
    return Response(
        status, {"content-type": "application/json"}, (Chunk(0, json.dumps(body).encode()),), _ERROR_SECONDS
    )


def _half(request: Request, recorded: Response, at_limit: bool = False, cut: Ending | None = None) -> Response | None:
    api, reply = format_of(request), reply_of(request, recorded)
    if not (api and reply and reply.finished and (reply.calls or reply.text)) or is_aws_stream(recorded):
        return None
    document = document_of(api, recorded)
    api.shorten(document)
    half = api.said(document)
    if (half.text, half.calls) == (reply.text, reply.calls):
        return None  # Nothing would be lost, as with one letter, or a call that has no arguments.
    for path, value in api.at_limit.items() if at_limit else ():
        holder, _, name = path.rpartition(".")
        (first_at(document, holder) if holder else document)[name] = value
    if not cut:  # Some programs know a truncated reply by its usage. The control may differ only in its stop reason.
        use_up(request.json, document)
    if is_streamed(recorded) and api.stream:
        events, closing = api.stream(document)
        parts = [_event(event) for event in ([*events] if cut else [*events, *closing])]
    else:
        parts = [json.dumps([document] if recorded.body.startswith(b"[") else document).encode()]
    waits = itertools.chain((chunk.wait for chunk in recorded.chunks), itertools.repeat(0.0))
    return replace(recorded, chunks=tuple(map(Chunk, waits, parts)), ending=cut or "clean")


def _event(event: Json | str) -> bytes:
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _half_of_events(recorded: Response, ending: Ending) -> Response:
    """Of a stream whose format is not known. It stops between two events."""
    events = re.findall(rb".*?\r?\n\r?\n", recorded.body, re.DOTALL)
    return replace(recorded, chunks=tuple(Chunk(0, event) for event in events[: len(events) // 2]), ending=ending)
