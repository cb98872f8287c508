"""HTTP/1.1 as bytes, for the clients that are intercepted at their connection."""

import http.client
import io
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from relevo.agents.wire.exchange import Chunk, Ending, Headers, Response

_GZIP = {"content-encoding": "gzip", "transfer-encoding": "chunked"}


def headers_from(pairs: Iterable[tuple[str, str]]) -> Headers:
    headers: Headers = {}
    for name, value in pairs:
        name = name.lower()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def decompressed(headers: Headers, parts: list[bytes]) -> tuple[Headers, list[bytes]]:
    """A body's parts without their content encoding. If that cannot be undone, they stay, and so does its header."""
    if "content-encoding" not in headers:
        return headers, parts
    try:
        parts = list(map(_decompressor(headers["content-encoding"].lower()), parts))
    except Exception:  # Each library has its own class of error.
        return headers, parts
    return {name: value for name, value in headers.items() if name != "content-encoding"}, parts


def _decompressor(encoding: str) -> Any:
    """A client asks for brotli or zstd only if a library for it is installed."""
    if encoding == "br":
        return import_module("brotli" if find_spec("brotli") else "brotlicffi").Decompressor().process
    if encoding == "zstd" and find_spec("zstandard"):
        return import_module("zstandard").ZstdDecompressor().decompressobj().decompress
    if encoding == "zstd":
        return (
            import_module("compression.zstd" if find_spec("compression") else "backports.zstd")
            .ZstdDecompressor()
            .decompress
        )
    return zlib.decompressobj(32 + zlib.MAX_WBITS).decompress  # Both gzip and deflate.


def framed_headers(method: str, response: Response) -> Headers:
    """A response's headers, with the one that says where its body ends."""
    if method == "HEAD" or response.status in (204, 304):
        return response.headers
    headers = {name: value for name, value in response.headers.items() if name != "content-length"}
    if response.ending == "clean" and not response.is_event_stream and "transfer-encoding" not in headers:
        return headers | {"content-length": str(len(response.body))}
    return headers | {"transfer-encoding": "chunked"}


def serialized(method: str, response: Response, steps: Iterator[float | bytes]) -> Iterator[float | bytes]:
    """The steps of `Transfer.steps`, as the bytes that a server would send."""
    if response.gzipped and response.chunks:
        steps = _gzipped(steps)
        response = replace(response, headers=response.headers | _GZIP)
    headers = framed_headers(method, response)
    is_chunked = "transfer-encoding" in headers and method != "HEAD"
    for step in steps:
        if not isinstance(step, bytes):
            yield step
        elif step:
            yield b"%x\r\n%b\r\n" % (len(step), step) if is_chunked else step
        else:
            reason = http.client.responses.get(response.status or 0, "")
            lines = [f"HTTP/1.1 {response.status} {reason}", *map(": ".join, headers.items()), "", ""]
            yield "\r\n".join(lines).encode("latin-1", "replace")
    if is_chunked:
        yield b"0\r\n\r\n"


def _gzipped(steps: Iterator[float | bytes]) -> Iterator[float | bytes]:
    gzip = zlib.compressobj(level=0, wbits=16 + zlib.MAX_WBITS)
    for step in steps:
        yield gzip.compress(step) + gzip.flush(zlib.Z_SYNC_FLUSH) if step and isinstance(step, bytes) else step
    yield gzip.flush()


class Socket(io.RawIOBase):
    """As much of a socket as `http.client` needs to read a response from `receive`, which gives b"" at the end."""

    def __init__(self, receive: Callable[[], bytes], on_close: Callable[[], None] = lambda: None) -> None:
        self._receive = receive
        self._on_close = on_close
        self._unread = memoryview(b"")

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unread = self._unread or memoryview(self._receive())
        size = min(len(buffer), len(unread))
        buffer[:size], self._unread = unread[:size], unread[size:]
        return size

    def close(self) -> None:
        super().close()
        self._on_close()


def parsed(method: str, received: list[Chunk], ending: Ending) -> Response:
    """The response in the bytes that a connection received. `ending` counts only if the response is incomplete."""
    pieces, waits = iter(received), []

    def receive() -> bytes:
        wait, data = next(pieces, (0, b""))
        waits.append(wait)
        return data

    def waited() -> float:
        longest = max(waits, default=0)
        waits.clear()
        return longest

    reader = http.client.HTTPResponse(Socket(receive), method=method)  # type: ignore[arg-type]
    try:
        reader.begin()
    except http.client.HTTPException:
        return Response(wait=waited(), ending=ending)
    wait, chunks = waited(), []
    try:
        while data := reader.read1():
            chunks.append(Chunk(waited(), data))
        # With no length and no chunks, a body ends when the server closes the connection.
        is_whole = reader.chunked or reader.length == 0 or (reader.length is None and ending == "broken")
    except http.client.HTTPException:
        is_whole = False
    return Response(
        reader.status, headers_from(reader.getheaders()), tuple(chunks), wait, "clean" if is_whole else ending
    )
