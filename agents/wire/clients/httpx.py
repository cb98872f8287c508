"""httpx and httpx2, at their default transports. The clients of OpenAI, Anthropic and Gemini are built on these."""

import functools
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import Any

from relevo.agents.wire import http1
from relevo.agents.wire.patching import around
from relevo.agents.wire.transfer import Transfer, active, sending


@functools.cache  # A program may give one package both names.
def patch(httpx: Any) -> None:
    class Body(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        """A response's body, which comes from the real stream or from the played answer."""

        def __init__(self, transfer: Transfer, source: Any) -> None:
            self._transfer = transfer
            self._source = source

        def __iter__(self) -> Iterator[bytes]:
            with _errors(httpx, self._transfer, is_async=False, in_body=True):
                self._transfer.listen()
                for data in self._source:
                    self._note(data)
                    yield data
                    self._transfer.listen()
            self._transfer.end("clean")

        async def __aiter__(self) -> AsyncIterator[bytes]:
            with _errors(httpx, self._transfer, is_async=True, in_body=True):
                self._transfer.listen()
                async for data in self._source:
                    self._note(data)
                    yield data
                    self._transfer.listen()
            self._transfer.end("clean")

        def _note(self, data: bytes) -> None:
            if self._transfer.answer is None:
                self._transfer.note_data(data)

        def close(self) -> None:
            self._transfer.end()
            if self._transfer.answer is None:
                self._source.close()

        async def aclose(self) -> None:
            self._transfer.end()
            if self._transfer.answer is None:
                await self._source.aclose()

    def observed(transfer: Transfer, response: Any) -> Any:
        transfer.note_head(response.status_code, dict(response.headers))
        response.stream = Body(transfer, response.stream)
        return response

    def played(transfer: Transfer, body: Any) -> Any:
        answer = transfer.answer
        assert answer
        headers = http1.framed_headers(transfer.request.method, answer)
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        return httpx.Response(answer.status, headers=encoded, stream=Body(transfer, body))

    def is_seen(request: Any) -> bool:
        return bool(active(is_bulky=not isinstance(request.stream, httpx.ByteStream)))

    @around(httpx.HTTPTransport, "handle_request")
    def handle(send: Any, transport: Any, request: Any) -> Any:
        if not is_seen(request):
            return send(transport, request)
        transfer = Transfer(*_parts(request, request.read()))
        with _errors(httpx, transfer, is_async=False):
            if transfer.answer is None:
                with sending():
                    real = send(transport, request)
                if not transfer.rewrite:
                    return observed(transfer, real)
                with closing(real):
                    transfer.note_whole(real.status_code, dict(real.headers), b"".join(real.stream))
            body = transfer.play(transfer.steps(transfer.request.timeout))
            next(body)
            return played(transfer, body)

    async def handle_async(send: Any, transport: Any, request: Any) -> Any:
        transfer = await Transfer.begin(*_parts(request, await request.aread()))
        with _errors(httpx, transfer, is_async=True):
            if transfer.answer is None:
                with sending():
                    real = await send(transport, request)
                if not transfer.rewrite:
                    return observed(transfer, real)
                async with aclosing(real):
                    data = b"".join([part async for part in real.stream])
                transfer.note_whole(real.status_code, dict(real.headers), data)
            body = transfer.play_async(transfer.steps(transfer.request.timeout))
            await anext(body)
            return played(transfer, body)

    @around(httpx.AsyncHTTPTransport, "handle_async_request")
    def choose(send: Any, transport: Any, request: Any) -> Any:
        return handle_async(send, transport, request) if is_seen(request) else send(transport, request)


def _parts(request: Any, body: bytes) -> tuple[str, str, dict[str, str], bytes, float | None]:
    timeout = request.extensions.get("timeout", {}).get("read")
    return request.method, str(request.url), dict(request.headers), body, timeout


@contextmanager
def _errors(httpx: Any, transfer: Transfer, *, is_async: bool, in_body: bool = False) -> Iterator[None]:
    """Notes how a real request failed, and gives a played failure the class and the words that httpx would."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.UnsupportedProtocol | httpx.ProxyError):
            transfer.end("refused")
        elif isinstance(error, httpx.NetworkError | httpx.ProtocolError):
            transfer.end("broken")
        transfer.end()
        if transfer.answer is None or not isinstance(error, TimeoutError | ConnectionError):
            raise
        if isinstance(error, TimeoutError):
            # With no words when it is async, as in a real run. A program that reports str(error) then tells nothing.
            raise httpx.ReadTimeout("" if is_async else "timed out") from None
        if isinstance(error, ConnectionRefusedError):
            raise httpx.ConnectError("All connection attempts failed" if is_async else str(error)) from None
        if in_body:
            message = "peer closed connection without sending complete message body (incomplete chunked read)"
            raise httpx.RemoteProtocolError(message) from None
        raise httpx.RemoteProtocolError("Server disconnected without sending a response.") from None
