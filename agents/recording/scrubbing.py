"""Taking the credentials out of HTTP traffic. A replay scrubs its requests alike, so that they still match."""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any

from relevo.agents.wire import Chunk, Exchange, Request, Response
from relevo.agents.wire.exchange import parse_json
from relevo.schemas.secrets import KnownSecrets, scrub, scrub_chunks, scrub_headers, scrub_text

_JSON_LINE = re.compile(r"(data: ?)?(\{.*\})(\s*)")
_POSITIONS = ("index", "output_index")
"""Fields that say which part of a reply an event adds to."""


class ExchangeScrubber:
    """Also knows a credential when it comes again under no name: a login's token in a path, or a key in an error."""

    def __init__(self, received: KnownSecrets | None = None) -> None:
        self._received = received or KnownSecrets()
        """A replay gives the program placeholders for these, so they are taken out of its requests as well."""
        self._seen = KnownSecrets()

    def scrub(self, exchange: Exchange) -> Exchange:
        request, response = scrub_request(exchange.request), scrub_response(exchange.response)
        url, headers, body = self._received.without_known([request.url, request.headers, _text(request.body)])
        request = replace(request, url=url, headers=headers, body=_bytes(body))
        data = parse_json(exchange.response.body)
        self._received.learn(data)
        without_scheme = {name: value.rpartition(" ")[2] for name, value in exchange.request.headers.items()}
        self._seen.learn([exchange.request.url, without_scheme, data])
        headers, body = self._seen.without_known([response.headers, _text(response.body)])
        chunks = response.chunks if _bytes(body) == response.body else (Chunk(0, _bytes(body)),)
        return replace(exchange, request=request, response=replace(response, headers=headers, chunks=chunks))

    def without_seen(self, data: bytes) -> bytes:
        """Takes out what the traffic has shown to be a credential, such as a key that the user typed."""
        return _bytes(self._seen.without_known(_text(data)))


def scrub_request(request: Request) -> Request:
    """A JSON body is always written anew, so that it reads the same whether or not it held a secret."""
    is_json = isinstance(request.json, dict | list)
    data = scrub(request.json) if is_json else None
    body = _bytes(_dumps(data)) if is_json else scrub_bytes(request.body)
    headers = dict(scrub_headers(request.headers.items()))
    scrubbed = replace(request, url=scrub_text(request.url), headers=headers, body=body)
    if is_json:
        vars(scrubbed)["json"] = data
    return scrubbed


def scrub_response(response: Response) -> Response:
    """One that holds no secret keeps its bytes and its chunks."""
    response = replace(response, headers=dict(scrub_headers(response.headers.items())))
    text = _text(response.body)
    if isinstance(data := parse_json(text), dict | list):
        lines, scrubbed = [text], [text if (clean := scrub(data)) == data else _dumps(clean)]
    else:
        lines = re.findall(r".*\n|.+", text)
        scrubbed = _scrub_lines(lines)
    if scrubbed == lines:
        return response
    # Each line goes into the chunk in which it ended.
    ends = list(accumulate(len(chunk.data) for chunk in response.chunks))
    parts: list[list[str]] = [[] for _ in ends]
    for line, end in zip(scrubbed, accumulate(len(_bytes(line)) for line in lines), strict=True):
        parts[bisect_left(ends, end)].append(line)
    chunks = (Chunk(chunk.wait, _bytes("".join(part))) for chunk, part in zip(response.chunks, parts, strict=True))
    return replace(response, chunks=tuple(chunks))


def scrub_bytes(data: bytes) -> bytes:
    return _bytes(scrub_text(_text(data)))


def _scrub_lines(lines: list[str]) -> list[str]:
    """A stream of JSON events spells its text out in pieces. So each field is read across all the events."""
    matches = {at: match for at, line in enumerate(lines) if (match := _JSON_LINE.fullmatch(line))}
    originals = {at: event for at, match in matches.items() if (event := parse_json(match[2]))}
    events = {at: parse_json(matches[at][2]) for at in originals}
    fields: defaultdict[object, list[tuple[Any, Any]]] = defaultdict(list)
    for event in events.values():
        for path, holder, key in _strings(event, ()):
            fields[path].append((holder, key))
    for places in fields.values():
        for (holder, key), text in zip(places, scrub_chunks([holder[key] for holder, key in places]), strict=True):
            holder[key] = text
    scrubbed = scrub_chunks(["" if at in events else line for at, line in enumerate(lines)])
    for at, event in events.items():
        clean = scrub(event)
        scrubbed[at] = lines[at] if clean == originals[at] else f"{matches[at][1] or ''}{_dumps(clean)}{matches[at][3]}"
    return scrubbed


def _strings(holder: Any, path: tuple[object, ...]) -> Iterator[tuple[object, Any, Any]]:
    if isinstance(holder, dict):
        path += tuple(holder[name] for name in _POSITIONS if isinstance(holder.get(name), int))
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(value, str):
            yield (*path, key), holder, key
        elif isinstance(value, dict | list):
            yield from _strings(value, (*path, key))


def _dumps(data: Any) -> str:
    """Half of a surrogate pair, which JSON allows and UTF-8 does not, stays escaped."""
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace").decode()


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
