"""Format 2 of a recording: JSON Lines, with a header, and then a line for each thing as it ends.

    {"recording": 2, "program": "app.py", ...}            {"recording": 2, "tasks": ["refund"]}
    {"line": "http", "method": "POST", "url": ...}        {"line": "http", "task": "refund", "method": "POST", ...}
    {"line": "subprocess", "command": "git log", ...}     {"line": "call", "task": "refund", "tool": "pay", ...}
    {"line": "end", "exit": 0, ...}                       {"line": "version", "source": "file:a", "version": ...}

A run of tasks that goes on from a store adds another header, and its own lines.
Bytes are written as text if they are UTF-8, and as {"base64": ...} if not.
"""

import base64
import json
import math
from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, TypeAdapter, model_validator

from relevo.agents.state import MODEL
from relevo.agents.wire import Chunk, Exchange, Frame, Origin, Request, Response
from relevo.agents.wire.exchange import Ending, Headers
from relevo.schemas.outcome import ErrorKind

FORMAT: Literal[2] = 2


def _as_bytes(value: object) -> object:
    return base64.b64decode(str(value.get("base64")), validate=True) if isinstance(value, dict) else value


Data = Annotated[bytes, BeforeValidator(_as_bytes)]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Line(BaseModel):
    """A misspelt field must not pass for one that was left out."""

    model_config = ConfigDict(extra="forbid")

    def is_written(self, name: str) -> bool:
        return name in ("recording", "line") or getattr(self, name) != type(self).model_fields[name].default

    def encode(self) -> bytes:
        return json.dumps(self, ensure_ascii=False, default=_as_json).encode(errors="backslashreplace") + b"\n"


def _as_json(value: Line | bytes) -> Any:
    if isinstance(value, Line):
        return {name: part for name, part in value if value.is_written(name)}
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(value).decode()}


class HeaderLine(Line):
    recording: Literal[2] = FORMAT
    tasks: list[str] = []
    environment: dict[str, str] = {}
    """A placeholder for each key that the tasks had, as a client wants one even in a replay."""
    program: str | None = None
    """The script's file name, or the module's name."""
    is_module: bool = False
    arguments: list[str] = []
    started_at: Seconds = 0
    """As `time.time()` gives it."""
    seed: int = 0
    """What `random` was seeded with."""


class _AnsweredLine(Line):
    """Something that a replay answers. In a program's recording these fields have their defaults."""

    line: str
    task: str = ""
    attempt: int = 1
    call: int = 0
    """The call's number in its attempt."""
    tool: str = ""
    """For a request, the call that it was inside. Empty for an unmarked one that is no model's."""
    inside: str | None = None
    """The tool that made this call, if one did."""
    overlaps: NonNegativeInt = 0
    """How many of the calls and requests above this one ended after it began."""
    variant: str | None = None
    """A digest of what else tells it from one that asked the same. See `variant_of`."""

    @property
    def is_always_played(self) -> bool:
        """A request inside a tool is not, since a tool is answered as a whole."""
        return self.line == "call" or self.tool in ("", MODEL)


class _RecordedResponse(Line):
    status: Annotated[int, Field(ge=100, le=999)] | None = None
    wait: Seconds = 0
    ending: Ending = "clean"
    gzipped: bool = False
    headers: Headers = {}
    chunks: list[tuple[Seconds, NonNegativeInt]] = []
    """The wait before each, and its size. If the body has been edited, the last one takes all that is left."""
    body: Data = b""

    @model_validator(mode="after")
    def _ends_somehow(self) -> Self:
        if self.status is None and self.ending == "clean":
            raise ValueError("it has no status")
        return self


class HttpLine(_AnsweredLine):
    line: Literal["http"] = "http"
    method: str
    url: str
    started: Seconds
    ended: Seconds
    timeout: Seconds | None = None
    stack: tuple[Frame, ...] = ()
    depth: NonNegativeInt = 0
    lineage: tuple[int, ...] = ()
    headers: Headers = {}
    body: Data = b""
    response: _RecordedResponse

    @classmethod
    def of(cls, exchange: Exchange) -> Self:
        request, response = exchange.request, exchange.response
        return cls(
            method=request.method,
            url=request.url,
            started=round(exchange.started, 6),
            ended=round(exchange.ended or 0, 6),
            timeout=None if request.timeout == math.inf else request.timeout,
            **exchange.origin._asdict(),
            headers=request.headers,
            body=request.body,
            response=_RecordedResponse(
                status=response.status,
                wait=_floor(response.wait),
                ending=response.ending,
                gzipped=response.gzipped,
                headers=response.headers,
                chunks=[(_floor(wait), len(data)) for wait, data in response.chunks],
                body=response.body,
            ),
        )

    def exchange(self) -> Exchange:
        got = self.response
        waits, sizes = zip(*got.chunks or [(0, 0)], strict=True)
        parts = (got.body[start:end] for start, end in pairwise([0, *accumulate(sizes[:-1]), None]))
        chunks = tuple(map(Chunk, waits, parts)) if got.body else ()
        request = Request(self.method, self.url, self.headers, self.body, self.timeout)
        response = Response(got.status, got.headers, chunks, got.wait, got.ending, got.gzipped)
        return Exchange(request, Origin(self.stack, self.lineage, self.depth), self.started, self.ended, response)


def _floor(seconds: float) -> float:
    """To milliseconds, and never up, which could take a wait past a timeout."""
    return int(seconds * 1000) / 1000


class RecordedError(Line):
    """A tool's exception, and how it was classified."""

    kind: ErrorKind
    message: str
    retry_after: Seconds | None = None
    classes: list[str] = []
    """Its class and bases, nearest first."""
    args: Any = None
    attributes: Any = None


class CallLine(_AnsweredLine):
    """A tool's call, or that of a model which uses no HTTP."""

    line: Literal["call"] = "call"
    source: str | None = None
    effect: bool = False
    arguments: Any = None
    parts: list[str] | None = None
    """What a model was sent: see `parts.py`."""
    seconds: Seconds
    requests: NonNegativeInt = 0
    nested: bool = False
    """A replay runs its function. It had calls inside it, or is a model's stream that starts when it is read."""
    cancelled: bool = False
    error: RecordedError | None = None
    lost: list[str] = []
    """The types in its result that could not be kept."""
    result: Any = None

    @property
    def has_result(self) -> bool:
        return not (self.error or self.cancelled or self.nested)

    def is_written(self, name: str) -> bool:
        return self.has_result if name == "result" else super().is_written(name)


class VersionLine(Line):
    """A source has this version, from the end of the call on the line before."""

    line: Literal["version"] = "version"
    source: str
    version: str | None


class SubprocessLine(Line):
    """A child process that ran to its end."""

    line: Literal["subprocess"] = "subprocess"
    command: str
    """With the parts that change from run to run taken out, such as a temporary file's name."""
    exit: int = 0
    errno: int | None = None
    """Why it could not be started, if it could not."""
    seconds: Seconds = 0
    stdin: Data = b""
    stdout: Data | None = None
    """None if the program did not capture it."""
    stderr: Data | None = None


class UnreplayableLine(Line):
    """Something that the program did and a replay cannot, such as opening a raw socket."""

    line: Literal["unreplayable"] = "unreplayable"
    kind: Literal["socket", "process"]
    what: str
    where: str
    """The user's FILE:LINE."""


class EndLine(Line):
    line: Literal["end"] = "end"
    exit: int
    stdin: Data = b""
    environment: dict[str, str] = {}
    """Variables for a replay to set: base URLs and settings as they were, and a placeholder for each secret."""
    created: list[str] = []
    """Files and folders that the run made. A path is relative to the working folder, if it is inside it."""
    consumed: list[str] = []
    """Files in the working folder that the run read, and then changed, moved or removed."""


Entry = CallLine | HttpLine
_AnyLine = Entry | VersionLine | SubprocessLine | UnreplayableLine | EndLine
LINES: TypeAdapter[_AnyLine] = TypeAdapter(Annotated[_AnyLine, Field(discriminator="line")])
