"""One request on its way: noting what the real server sends, or playing the handler's answer in its place."""

import math
import threading
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Protocol

from relevo.agents.wire import http1
from relevo.agents.wire.exchange import Chunk, Ending, Exchange, Headers, Request, Response
from relevo.agents.wire.origin import current_origin
from relevo.agents.wire.providers.reading import format_of, reply_of

is_sending = ContextVar("is_sending", default=False)
"""True while a client really sends a request. A connection that is opened at any other time is not intercepted."""

virtual_sleep: ContextVar[Callable[[float], None] | None] = ContextVar("relevo_virtual_sleep", default=None)
"""How a thread waits in a simulation of tasks."""
_MAX_PEEKED_BYTES = 2**16

Answer = Response | Callable[[Response], Response] | None
"""A response to play, or None to send the request for real.

A function gets the real response, and its result is played in its place. Only httpx can do that: other clients skip it.
"""


class Handler(Protocol):
    """Sees each request, in the task or thread that makes it. Neither method may wait."""

    def answer(self, exchange: Exchange) -> Answer: ...

    def ended(self, exchange: Exchange) -> None:
        """Called once for each exchange, when it has its `response` and its `ended`."""


@dataclass
class Interception:
    handler: Handler
    began: float = 0
    needs_bodies: bool = True
    """If not, large uploads go by unseen, and only the start of a download is kept. A model's traffic is kept whole."""
    under_way: dict["Transfer", None] = field(default_factory=dict)

    def end_all(self) -> None:
        for transfer in list(self.under_way):
            transfer.end()


in_process: list[Interception] = []
in_context: ContextVar[Interception | None] = ContextVar("relevo_interception", default=None)


def active(*, is_bulky: bool = False) -> list[Interception]:
    """Those that see a request made here, in the order of asking. With none, the patched clients work as usual."""
    found = filter(None, [in_context.get(), *in_process[-1:]])
    return [each for each in found if each.needs_bodies or not is_bulky]


@contextmanager
def sending() -> Iterator[None]:
    token = is_sending.set(True)
    try:
        yield
    finally:
        is_sending.reset(token)


class Transfer:
    """If `answer` is None, the client sends the request inside `sending`, and notes what comes. If not, it plays it."""

    def __init__(self, method: str, url: str, headers: Headers, body: bytes, timeout: float | None) -> None:
        interceptions = active()
        self._began = interceptions[-1].began
        headers, [body] = http1.decompressed(headers, [body])
        self.request = Request(method, url, headers, body, timeout)
        self._exchange = Exchange(self.request, current_origin(), self._now())
        self._head = Response()
        self._chunks: list[Chunk] = []
        self._listening_since = self._exchange.started
        self.is_raw = False
        """What is noted is all that the connection receives, with the status line, the headers and the framing."""
        self._room = math.inf if active(is_bulky=True) or format_of(self.request) else _MAX_PEEKED_BYTES
        self._has_ended: threading.Event | None = None
        self._asked: list[Interception] = []
        self.answer: Response | None = None
        self.rewrite: Callable[[Response], Response] | None = None
        for interception in interceptions:
            if self.answer is None:
                answer = interception.handler.answer(self._exchange)
                self.answer, self.rewrite = (None, answer) if callable(answer) else (answer, self.rewrite)
                self._asked.append(interception)
                interception.under_way[self] = None

    @classmethod
    async def begin(cls, method: str, url: str, headers: Headers, body: bytes, timeout: float | None) -> "Transfer":
        """For an async client. If the handler raises, other tasks get a turn, or a loop that catches it would spin."""
        try:
            return cls(method, url, headers, body, timeout)
        except BaseException:
            import anyio.lowlevel

            await anyio.lowlevel.checkpoint()
            raise

    def listen(self) -> None:
        """The client begins to wait. The time that it spent on other work is not the server's silence."""
        self._listening_since = self._now()

    def note_head(self, status: int, headers: Headers) -> None:
        self._head = Response(status, headers, wait=self._silence())

    def note_data(self, data: bytes) -> None:
        if data and self._exchange.ended is None and self._room > 0:
            self._room -= len(data)
            self._chunks.append(Chunk(self._silence(), data))

    def note_whole(self, status: int, headers: Headers, body: bytes) -> None:
        """Takes all of the real response, which the client never sees, and makes the answer from it."""
        assert self.rewrite
        headers, [body] = http1.decompressed(headers, [body])
        self.answer = self.rewrite(Response(status, headers, (Chunk(0, body),)))

    def end(self, ending: Ending = "silence") -> None:
        """Only the first call counts. The default is for a client that stops listening."""
        asked = [each for each in self._asked if each.under_way.pop(self, True) is None]
        if not asked:
            return
        response = replace(self._head, chunks=tuple(self._chunks), ending=ending)
        if self.is_raw:
            response = http1.parsed(self.request.method, self._chunks, ending)
        if response.status is None:
            response = replace(response, wait=self._silence())
        elif self.answer is None:
            headers, parts = http1.decompressed(response.headers, [chunk.data for chunk in response.chunks])
            chunks = (Chunk(chunk.wait, part) for chunk, part in zip(response.chunks, parts, strict=True))
            gzipped = response.headers.get("content-encoding") == "gzip" and "content-encoding" not in headers
            response = replace(response, headers=headers, chunks=tuple(chunks), gzipped=gzipped)
        elif self.answer.ending == "clean" and response.body == self.answer.body:
            response = replace(response, ending="clean")
        reply = reply_of(self.request, response) if response.ending == "silence" else None
        if reply and (reply.stop_reason or response.body.rstrip().endswith(b"[DONE]")):
            response = replace(response, ending="clean")  # OpenAI's client closes a stream at its last event.
        self._exchange.response, self._exchange.ended = response, self._now()
        if self._has_ended:
            self._has_ended.set()
        for interception in asked:
            interception.handler.ended(self._exchange)

    def steps(self, timeout: float | None) -> Iterator[float | bytes]:
        """The answer as steps: seconds to wait, b"" when the headers arrive, and the body's bytes.

        It raises `TimeoutError` or a `ConnectionError` as a socket would. Each client turns that into its own error.
        """
        answer = self.answer
        assert answer is not None
        yield from self._pause(answer.wait, timeout)
        if answer.status is not None:
            self.note_head(answer.status, answer.headers)
            yield b""
            for wait, data in answer.chunks:
                if wait:
                    yield from self._pause(wait, timeout)
                if data:
                    self._chunks.append(Chunk(wait, data))
                    yield data
        if answer.ending == "silence":
            yield from self._pause(math.inf, timeout)
        self.end(answer.ending)
        if answer.ending == "timed_out":
            raise TimeoutError("timed out")
        if answer.ending == "refused":
            raise ConnectionRefusedError(111, "Connection refused")
        if answer.ending == "broken":
            raise ConnectionResetError(104, "Connection reset by peer")

    def _pause(self, seconds: float, timeout: float | None) -> Iterator[float]:
        if timeout is None or seconds <= timeout:
            yield seconds
        else:
            yield timeout
            self._exchange.has_timed_out = True
            self.end()
            raise TimeoutError("timed out")

    def play(self, steps: Iterator[float | bytes]) -> Generator[bytes, None, None]:
        try:
            for step in steps:
                if isinstance(step, bytes):
                    yield step
                else:
                    self._block(step)
        finally:
            self.end()

    def _block(self, seconds: float) -> None:
        if sleep := virtual_sleep.get():
            sleep(seconds)
        elif in_context.get():  # Nothing can cancel a thread. So it is woken when its attempt ends.
            self._has_ended = threading.Event()
            if self._exchange.ended is not None or self._has_ended.wait(min(seconds, threading.TIMEOUT_MAX)):
                raise TimeoutError("timed out")
        elif seconds == math.inf:
            threading.Event().wait()
        else:
            time.sleep(seconds)

    async def play_async(self, steps: Iterator[float | bytes]) -> AsyncGenerator[bytes, None]:
        import anyio

        try:
            for step in steps:
                if isinstance(step, bytes):
                    yield step
                elif step == math.inf:
                    await anyio.Event().wait()
                else:
                    await anyio.sleep(step)
        finally:
            self.end()

    def _now(self) -> float:
        return time.monotonic() - self._began

    def _silence(self) -> float:
        """Never longer than the timeout. Time spent on connecting or on a busy machine must not time a replay out."""
        since, self._listening_since = self._listening_since, self._now()
        return min(self._listening_since - since, self.request.timeout or math.inf)
