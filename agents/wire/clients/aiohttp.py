"""aiohttp, at its connections. So its own parser, timeouts, redirects and errors all take part.

A transport that runs httpx over aiohttp, as litellm's does, is seen here and nowhere else.
"""

import asyncio
import math
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from relevo.agents.wire import http1
from relevo.agents.wire.patching import around
from relevo.agents.wire.transfer import Transfer, active, sending

_TIME_TO_READ = 0.001
"""Seconds between the last data and a dropped connection. aiohttp discards what has not been read by then."""

_observed: WeakKeyDictionary[Any, Transfer] = WeakKeyDictionary()


def patch(aiohttp: Any) -> None:
    protocol_class = aiohttp.client_proto.ResponseHandler

    @around(aiohttp.BaseConnector, "connect")
    async def connect(original: Any, connector: Any, request: Any, traces: Any, timeout: Any) -> Any:
        if not active(is_bulky=not isinstance(request.body, bytes | aiohttp.BytesPayload)):
            return await original(connector, request, traces, timeout)
        body = request.body if isinstance(request.body, bytes) else await request.body.as_bytes()
        limit = min(filter(None, (timeout.sock_read, timeout.total)), default=None)
        headers = http1.headers_from(request.headers.items())
        transfer = await Transfer.begin(request.method, str(request.url), headers, body, limit)
        if transfer.answer is None:
            try:
                with sending():
                    connection = await original(connector, request, traces, timeout)
            except BaseException as error:
                transfer.end("refused" if isinstance(error, Exception) else "silence")
                raise
            transfer.is_raw = True
            _observed[connection.protocol] = transfer
        elif transfer.answer.ending in ("refused", "timed_out"):
            try:
                await anext(transfer.play_async(transfer.steps(None)))
            except ConnectionRefusedError as error:
                raise aiohttp.ClientConnectorError(request.connection_key, error) from error
        else:
            loop = asyncio.get_running_loop()
            protocol = protocol_class(loop)
            protocol.connection_made(_PlayedTransport(transfer, protocol, loop))
            protocol.force_close()  # It must not join the pool.
            connection = aiohttp.connector.Connection(connector, request.connection_key, protocol, loop)
        connection.add_callback(transfer.end)
        return connection

    @around(protocol_class, "data_received")
    def data_received(original: Any, protocol: Any, data: bytes) -> None:
        if transfer := _observed.get(protocol):
            transfer.note_data(data)
        original(protocol, data)

    @around(protocol_class, "connection_lost")
    def connection_lost(original: Any, protocol: Any, error: BaseException | None) -> None:
        if transfer := _observed.pop(protocol, None):
            transfer.end("broken")
        original(protocol, error)


class _PlayedTransport(asyncio.Transport):
    """Discards the request, and feeds the answer to aiohttp as a server would."""

    def __init__(self, transfer: Transfer, protocol: asyncio.Protocol, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        assert transfer.answer is not None
        self._protocol = protocol
        self._loop = loop
        self._steps = http1.serialized(transfer.request.method, transfer.answer, transfer.steps(None))
        self._is_closed = False
        self._next = loop.call_soon(self._step)

    def _step(self) -> None:
        try:
            step = next(self._steps, math.inf)
        except ConnectionResetError:
            self._next = self._loop.call_later(_TIME_TO_READ, self.close)
            return
        if isinstance(step, bytes):
            self._next = self._loop.call_soon(self._step)
            self._protocol.data_received(step)
        elif step != math.inf:
            self._next = self._loop.call_later(step, self._step)

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._next.cancel()
            self._loop.call_soon(self._protocol.connection_lost, None)

    def abort(self) -> None:
        self.close()

    def is_closing(self) -> bool:
        return self._is_closed

    def write(self, data: bytes | bytearray | memoryview) -> None:
        pass

    def writelines(self, parts: Iterable[bytes | bytearray | memoryview]) -> None:
        pass

    def pause_reading(self) -> None:
        pass

    def resume_reading(self) -> None:
        pass
