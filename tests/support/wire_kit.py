"""A handler that keeps what it sees, and a loopback web server that can fail in each way that a real one can."""

import gzip
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import zstandard

from relevo.agents.wire import intercept

BINARY = bytes(range(256)) * 400


class Watcher:
    """Gives its answers in order, and lets requests through when it has none."""

    def __init__(self, answers):
        self.answers = list(answers)
        self.exchanges = []

    def answer(self, exchange):
        return self.answers.pop(0) if self.answers else None

    def ended(self, exchange):
        self.exchanges.append(exchange)


@contextmanager
def watching(*answers, **options):
    """Yields the exchanges that have ended."""
    watcher = Watcher(answers)
    with intercept(watcher, **options):
        yield watcher.exchanges


class _Site(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.seen.append(self.path)
        with suppress(ConnectionError):
            getattr(self, "_" + self.path.split("?")[0].strip("/"))()

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass

    def _head(self, status=200, **headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def _whole(self, data, status=200, **headers):
        self._head(status, content_length=len(data), **headers)
        self.wfile.write(data)

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def _echo(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if "transfer-encoding" in self.headers:
            while part := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
                body += part
        self._whole(b"got " + body)

    def _binary(self):
        self._whole(BINARY)

    def _gzip(self):
        self._whole(gzip.compress(b"plain words"), content_encoding="gzip")

    def _zstd(self):
        self._whole(zstandard.compress(b"plain words"), content_encoding="zstd")

    def _redirect(self):
        self._whole(b"", 302, location="/echo")

    def _missing(self):
        self._whole(b"not here", 404)

    def _empty(self):
        self._head(204)

    def _unframed(self):
        self._head(connection="close")
        self.wfile.write(b"until the end")

    def _first_event(self):
        self._head(content_type="text/event-stream", transfer_encoding="chunked")
        self._chunk(b"data: 1\n\n")

    def _events(self):
        self._first_event()
        self.server.go_on.wait(5)
        self._chunk(b"data: 2\n\n")
        self._chunk(b"")

    def _drop(self):
        self.close_connection = True

    def _break(self):
        self._first_event()
        self._drop()

    def _hang(self):
        self.server.go_on.wait(5)
        self._drop()

    def _stall(self):
        self._first_event()
        self._hang()


@contextmanager
def site(tls=None):
    """Yields the server, with its `url`, the paths that it has `seen`, and the event that lets a stream `go_on`."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Site)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
    server.seen, server.go_on = [], threading.Event()
    threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
    try:
        yield server
    finally:
        server.go_on.set()
        server.shutdown()
        server.server_close()
