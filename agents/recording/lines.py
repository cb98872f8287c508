"""Format 2 of a recording: JSON Lines, with a header, a line for each thing as it ends, and a last line.

    {"recording": 2, "program": "app.py", ...}
    {"line": "http", "method": "POST", "url": ..., "body": ..., "response": {...}}
    {"line": "end", "exit": 0, ...}

Bytes are written as text if they are UTF-8, and as {"base64": ...} if not.
"""

import base64
import json
from dataclasses import asdict
from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, TypeAdapter, model_validator

from relevo.agents.recording.program import Subprocess, Unreplayable
from relevo.agents.wire import Chunk, Exchange, Frame, Origin, Request, Response
from relevo.agents.wire.exchange import Ending, Headers

FORMAT: Literal[2] = 2


def _as_bytes(value: object) -> object:
    return base64.b64decode(str(value.get("base64")), validate=True) if isinstance(value, dict) else value


Data = Annotated[bytes, BeforeValidator(_as_bytes)]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Line(BaseModel):
    """A misspelt field must not pass for one that was left out."""

    model_config = ConfigDict(extra="forbid")

    @property
    def nulls(self) -> tuple[str, ...]:
        """The fields that are written even if they have their default."""
        return ()

    def encode(self) -> bytes:
        return json.dumps(self, ensure_ascii=False, default=_as_json).encode(errors="backslashreplace") + b"\n"


def _as_json(value: Line | bytes) -> Any:
    if isinstance(value, Line):
        defaults = type(value).model_fields
        return {name: part for name, part in value if part != defaults[name].default or name in value.nulls}
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(value).decode()}


class Header(Line):
    recording: Literal[2]
    program: str
    is_module: bool = False
    arguments: list[str] = []
    started_at: Seconds
    seed: int


class _Response(Line):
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


class HttpLine(Line):
    line: Literal["http"]
    method: str
    url: str
    started: Seconds
    ended: Seconds
    timeout: Seconds | None = None
    stack: list[Frame] = []
    depth: NonNegativeInt = 0
    lineage: list[int] = []
    headers: Headers = {}
    body: Data = b""
    response: _Response

    @classmethod
    def of(cls, exchange: Exchange) -> Self:
        request, response, origin = exchange.request, exchange.response, exchange.origin
        return cls(
            line="http",
            method=request.method,
            url=request.url,
            started=round(exchange.started, 6),
            ended=round(exchange.ended or 0, 6),
            timeout=request.timeout if request.timeout != float("inf") else None,
            stack=list(origin.stack),
            depth=origin.depth,
            lineage=list(origin.lineage),
            headers=request.headers,
            body=request.body,
            response=_Response(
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
        return Exchange(
            Request(self.method, self.url, self.headers, self.body, self.timeout),
            Origin(tuple(self.stack), tuple(self.lineage), self.depth),
            self.started,
            self.ended,
            Response(got.status, got.headers, chunks, got.wait, got.ending, got.gzipped),
        )


def _floor(seconds: float) -> float:
    """To milliseconds, and never up, which could take a wait past a timeout."""
    return int(seconds * 1000) / 1000


class SubprocessLine(Line):
    line: Literal["subprocess"]
    command: str
    exit: int = 0
    errno: int | None = None
    seconds: Seconds = 0
    stdin: Data = b""
    stdout: Data | None = None
    stderr: Data | None = None

    @classmethod
    def of(cls, subprocess: Subprocess) -> Self:
        return cls(line="subprocess", **asdict(subprocess))

    def subprocess(self) -> Subprocess:
        return Subprocess(**self.model_dump(exclude={"line"}))


class UnreplayableLine(Line):
    line: Literal["unreplayable"]
    kind: Literal["socket", "process"]
    what: str
    where: str

    def unreplayable(self) -> Unreplayable:
        return Unreplayable(self.kind, self.what, self.where)


class EndLine(Line):
    line: Literal["end"]
    exit: int
    stdin: Data = b""
    environment: dict[str, str] = {}
    created: list[str] = []


AnyLine = HttpLine | SubprocessLine | UnreplayableLine | EndLine
LINES: TypeAdapter[AnyLine] = TypeAdapter(Annotated[AnyLine, Field(discriminator="line")])
