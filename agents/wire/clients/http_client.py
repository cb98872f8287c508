"""`http.client`, which urllib, requests and botocore are built on.

A request's bytes are held back until they are complete. Only then does the connection open, if it does at all.
"""

import http.client
import io
import re
import socket
from typing import Any
from weakref import WeakKeyDictionary

from relevo.agents.wire import http1
from relevo.agents.wire.patching import around
from relevo.agents.wire.transfer import Transfer, active, is_sending, sending

_RECEIVE_BYTES = 2**16
_BULKY = re.compile(rb"\r\n(transfer-encoding: |content-length: \d{8})", re.IGNORECASE)
"""In the head of a request whose body has no known size, or 10 MB."""
_held: WeakKeyDictionary[Any, bytearray] = WeakKeyDictionary()
_transfers: WeakKeyDictionary[Any, Transfer] = WeakKeyDictionary()
_read_timeouts: WeakKeyDictionary[Any, float | None] = WeakKeyDictionary()


class _NotConnected:
    """Stands for the socket of a request that is answered, since urllib3 expects one."""

    def settimeout(self, seconds: float | None) -> None:
        pass

    def close(self) -> None:
        pass


def patch(client: Any) -> None:
    @around(client.HTTPConnection, "putrequest")
    def put_request(original: Any, connection: Any, *args: Any, **kwargs: Any) -> None:
        original(connection, *args, **kwargs)
        if active():
            _held[connection] = bytearray()

    @around(client.HTTPConnection, "send")
    def send(original: Any, connection: Any, data: Any) -> None:
        if connection not in _held:
            original(connection, data)
            return
        if not _held[connection] and not active(is_bulky=bool(_BULKY.search(data))):
            del _held[connection]
            with sending():
                original(connection, data)
            return
        connection._expect_header_set = False  # Or botocore would wait for "100 Continue" before it sends the body.
        _held[connection] += _as_bytes(data)
        if not (transfer := _begin(connection, _held[connection])):
            return
        request = _held.pop(connection)
        _transfers[connection] = transfer
        if transfer.answer is None:
            try:
                with sending():
                    original(connection, request)
            except Exception as error:
                transfer.end("broken" if isinstance(error, BrokenPipeError | ConnectionResetError) else "refused")
                raise
        elif transfer.answer.ending == "refused":
            next(transfer.play(transfer.steps(None)))
        else:
            if connection.sock:
                connection.sock.close()
            connection.sock = _NotConnected()

    @around(client.HTTPConnection, "getresponse")
    def get_response(original: Any, connection: Any) -> Any:
        if not (transfer := _transfers.pop(connection, None)):
            return original(connection)
        source = _played(transfer) if transfer.answer else _observed(transfer, connection.sock)
        response_class = connection.response_class
        connection.response_class = lambda _, *args, **kwargs: response_class(source, *args, **kwargs)
        try:
            return original(connection)
        finally:
            connection.response_class = response_class
            if transfer.answer:
                connection.sock = None


def patch_urllib3(urllib3: Any) -> None:
    @around(urllib3.connection.HTTPSConnection, "connect")
    def connect(original: Any, connection: Any) -> None:
        """urllib3 connects before it shows its request. `send` does it later."""
        if active() and not is_sending.get():
            connection.is_verified = connection.cert_reqs not in ("CERT_NONE", 0)
        else:
            original(connection)

    @around(urllib3.HTTPConnectionPool, "_make_request")
    def make_request(original: Any, pool: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
        """urllib3 tells a connection its read timeout only after the request has gone."""
        if not active():
            return original(pool, connection, *args, **kwargs)
        timeout = kwargs.get("timeout", pool.timeout).clone()
        timeout.start_connect()
        _read_timeouts[connection] = timeout.read_timeout
        try:
            return original(pool, connection, *args, **kwargs)
        except ConnectionRefusedError as error:
            message = f"Failed to establish a new connection: {error}"
            raise urllib3.exceptions.NewConnectionError(connection, message) from error


def _as_bytes(data: Any) -> bytes:
    if hasattr(data, "read"):
        data = data.read()
    if isinstance(data, str):
        return data.encode("latin-1")
    try:
        return bytes(memoryview(data))
    except TypeError:
        return b"".join(data)


def _begin(connection: Any, sent: bytearray) -> Transfer | None:
    """None until the whole request has been sent."""
    size = sent.find(b"\r\n\r\n") + 4
    first, *lines = sent[: size - 4].decode("latin-1").split("\r\n")
    headers = http1.headers_from((name, value.strip()) for name, _, value in (line.partition(":") for line in lines))
    if "transfer-encoding" in headers:
        if not sent.endswith(b"0\r\n\r\n") or (body := _dechunked(io.BytesIO(sent[size:]))) is None:
            return None
    elif len(sent) - size < int(headers.get("content-length", 0)):
        return None
    else:
        body = bytes(sent[size:])
    method, url, _ = first.split(" ", 2)
    if url.startswith("/"):  # A request to a proxy has the whole URL already.
        scheme = "https" if connection.default_port == http.client.HTTPS_PORT else "http"
        url = f"{scheme}://{headers.get('host', connection.host)}{url}"
    timeout = _read_timeouts.get(connection, connection.timeout)
    if not isinstance(timeout, int | float | None):
        timeout = socket.getdefaulttimeout()
    return Transfer(method, url, headers, body, timeout)


def _dechunked(file: io.BytesIO) -> bytes | None:
    parts: list[bytes] = []
    while line := file.readline():
        if not (size := int(line.partition(b";")[0], 16)):
            return b"".join(parts)
        parts.append(file.read(size))
        file.readline()
    return None


def _observed(transfer: Transfer, real: socket.socket) -> http1.Socket:
    file = real.makefile("rb", 0)
    transfer.is_raw = True

    def receive() -> bytes:
        transfer.listen()
        try:
            data = file.read(_RECEIVE_BYTES)
        except OSError as error:
            transfer.end("silence" if isinstance(error, TimeoutError) else "broken")
            raise
        transfer.note_data(data)
        if not data:
            transfer.end("broken")
        return data

    def close() -> None:
        file.close()
        transfer.end()

    return http1.Socket(receive, close)


def _played(transfer: Transfer) -> http1.Socket:
    assert transfer.answer is not None
    steps = transfer.steps(transfer.request.timeout)
    pieces = transfer.play(http1.serialized(transfer.request.method, transfer.answer, steps))

    def receive() -> bytes:
        try:
            return next(pieces, b"")
        except ConnectionResetError:
            return b""  # The client sees that the response is incomplete, and says so in its own way.

    return http1.Socket(receive, transfer.end)
