"""One line of a transcript. The format is undocumented, so any field may be missing or of another type."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

Json = dict[str, Any]

NOTICE = "<task-notification>"
"""How the CLI's message that a background task has ended begins."""
_TOKEN_FIELDS = ("output_tokens", "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_MAX_TOKENS = 10**9
_WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]")


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int:
    """A tool that has copied a transcript may have turned 12 into 12.0 or "12"."""
    number = float(value) if isinstance(value, str) and value.isdecimal() else value
    return int(number) if isinstance(number, int | float) and 0 <= number < 2**53 else 0


def as_path(value: object) -> str:
    """A recorded path, with forward slashes even if it was recorded on Windows."""
    path = as_text(value)
    if _WINDOWS_PATH.match(path):
        return f"/{path[0].upper()}{path[1:]}".replace("\\", "/")
    return path


def texts_in(content: object) -> list[str]:
    """The text of a message or a result, which is either a string or a list of blocks."""
    if isinstance(content, str):
        return [content]
    return [as_text(block.get("text")) for block in as_objects(content) if block.get("type") == "text"]


def parse_object(data: bytes) -> Json | None:
    try:
        # A crash can leave zeros where a line was being written, and the next line then starts with them.
        found = json.loads(data.decode(errors="replace").lstrip("\ufeff\0"))
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


def parse_time(text: str) -> float | None:
    """Seconds since the epoch. A time without a zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return None


class Bill(NamedTuple):
    """The tokens of one model request. `hourly` is the part of `written` that went to the one-hour cache."""

    output: int = 0
    uncached: int = 0
    written: int = 0
    read: int = 0
    hourly: int = 0

    @property
    def size(self) -> int:
        """All of its input."""
        return self.uncached + self.written + self.read


@dataclass(slots=True, frozen=True)
class ToolUse:
    """A tool call that the model asked for. `offset` is that of its row in the file."""

    id: str
    tool: str
    arguments: Json
    cwd: str
    offset: int

    @property
    def file(self) -> str:
        """The file that it was given, if any."""
        return as_path(self.arguments.get("file_path") or self.arguments.get("notebook_path"))


@dataclass(slots=True, frozen=True)
class ResultBlock:
    """The answer to the `ToolUse` with the same id."""

    id: str
    failed: bool
    text: str
    """What the model was shown."""
    details: Json
    """What the CLI noted for itself. Subagents' transcripts may have none."""


class Row:
    """A parsed line. A field that is missing or has the wrong type reads as empty."""

    __slots__ = ("fields", "kind", "message", "offset")

    def __init__(self, fields: Json, offset: int = 0) -> None:
        self.fields = fields
        self.offset = offset
        self.kind = as_text(fields.get("type"))
        self.message = as_object(fields.get("message"))

    def text(self, name: str) -> str:
        return as_text(self.fields.get(name))

    @property
    def cwd(self) -> str:
        return as_path(self.fields.get("cwd"))

    @property
    def time(self) -> float | None:
        return parse_time(self.text("timestamp"))

    @property
    def is_sidechain(self) -> bool:
        return self.fields.get("isSidechain") is True

    @property
    def is_reply(self) -> bool:
        """Whether a model wrote it. The CLI makes up assistant messages too, for errors and interruptions."""
        is_synthetic = self.message.get("model") == "<synthetic>" or self.fields.get("isApiErrorMessage")
        return self.kind == "assistant" and not is_synthetic

    @property
    def is_compaction(self) -> bool:
        return self.fields.get("subtype") == "compact_boundary"

    @property
    def attachment(self) -> Json:
        return as_object(self.fields.get("attachment"))

    @property
    def bill(self) -> Bill:
        usage = as_object(self.message.get("usage"))
        output, uncached, written, read = (min(as_count(usage.get(name)), _MAX_TOKENS) for name in _TOKEN_FIELDS)
        hourly = as_count(as_object(usage.get("cache_creation")).get("ephemeral_1h_input_tokens"))
        return Bill(output, uncached, written, read, min(hourly, written))

    @property
    def texts(self) -> list[str]:
        return texts_in(self.message.get("content"))

    def blocks(self, kind: str) -> list[Json]:
        return [block for block in as_objects(self.message.get("content")) if block.get("type") == kind]

    def uses(self, cwd: str) -> Iterator[ToolUse]:
        for block in self.blocks("tool_use"):
            name, arguments = as_text(block.get("name")), as_object(block.get("input"))
            yield ToolUse(as_text(block.get("id")), name, arguments, cwd, self.offset)

    def results(self) -> Iterator[ResultBlock]:
        blocks = self.blocks("tool_result")
        details = as_object(self.fields.get("toolUseResult")) if len(blocks) == 1 else {}
        for block in blocks:
            text = "\n".join(texts_in(block.get("content")))
            yield ResultBlock(as_text(block.get("tool_use_id")), bool(block.get("is_error")), text, details)
