"""An HTTP request and its response, in one shape for every client."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

Headers = dict[str, str]
"""Names are in lower case. The values of a repeated header are joined with commas."""

Ending = Literal["clean", "broken", "refused", "silence", "timed_out"]
"""What follows a response's last chunk: its proper end, a dropped connection, no connection at all, or nothing more.

A response that the client gave up on, by a timeout, a cancellation or closing it early, also ends in silence.
`timed_out` is only played: the client raises its timeout at once, without the wait.
"""


class Frame(NamedTuple):
    """A line of the user's code. `file` is relative to the program's folder, if it is inside it."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Origin(NamedTuple):
    """Where in the program a request was made."""

    stack: tuple[Frame, ...] = ()
    """The user's frames, innermost first. It goes on through the lines that started this task or thread."""
    lineage: tuple[int, ...] = ()
    """The tasks, threads and pool jobs that led here, from the first one that the main thread started to this one.

    They are numbered from 1 in the order of their creation. The main thread's lineage is empty.
    """
    depth: int = 0
    """How many of the frames are this task's or thread's own. The next one is the line that started it."""


@dataclass(frozen=True)
class Request:
    method: str
    url: str
    headers: Headers = field(default_factory=dict)
    body: bytes = b""
    timeout: float | None = None
    """The longest silence that the client accepts, in seconds. None if it waits for ever."""

    @cached_property
    def json(self) -> Any:
        """The body as data, which must not be changed. None if it is not JSON."""
        return parse_json(self.body)


class Chunk(NamedTuple):
    wait: float
    """Seconds of silence before it."""
    data: bytes


@dataclass(frozen=True)
class Response:
    """What comes back, if anything. The body is never compressed."""

    status: int | None = None
    """None if the headers never come."""
    headers: Headers = field(default_factory=dict)
    chunks: tuple[Chunk, ...] = ()
    wait: float = 0
    """Seconds of silence before the headers, or before the ending if there are none."""
    ending: Ending = "clean"
    gzipped: bool = False
    """The server sent it with gzip. A program that uses urllib undoes that itself, so it must get it that way again."""

    @cached_property
    def body(self) -> bytes:
        return b"".join(chunk.data for chunk in self.chunks)

    @property
    def is_event_stream(self) -> bool:
        return self.headers.get("content-type", "").startswith("text/event-stream")


@dataclass(eq=False)
class Exchange:
    """One request, and as much of its response as the client took. Times are seconds since interception began."""

    request: Request
    origin: Origin = field(default_factory=Origin)
    started: float = 0
    ended: float | None = None
    """None while it is under way. `response` is filled in when it ends."""
    response: Response = Response(ending="silence")
    has_timed_out: bool = False
    """A played silence was longer than the client accepts."""
    is_struck: bool = False
    """A task's fault has changed the response."""


def parse_json(text: str | bytes) -> Any:
    """None if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
