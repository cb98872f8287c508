"""Recorded requests as steps: what each one asked, what it was told, and which agent made it."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import unquote_plus, urlsplit

from relevo.agents.recording.words import steady, unescaped, words
from relevo.agents.wire import (
    Conversation,
    Exchange,
    Reply,
    Request,
    ToolCall,
    Turn,
    conversation_of,
    is_telemetry,
    reply_of,
)

MODEL = "model"
_PASSING_ERRORS = (None, 408, 429, *range(500, 600))


@dataclass(frozen=True)
class Question:
    """What a request asks, in the parts that are compared. A tool's request has only `news`: its query and body."""

    tool: str
    """`model`, or a method and a path."""
    route: str
    """Requests can share a reply only if this is the same. For a model it is the format; for a tool, the address."""
    news: str
    """All that follows the model's last turn."""
    system: str = ""
    turns: tuple[Turn, ...] = ()
    turn: int = 0
    """How often the model has spoken."""
    follows: str = ""
    """What identifies the model's last turn: see `mark_of`."""
    model: str = ""
    tools: tuple[str, ...] = ()

    @classmethod
    def of(cls, request: Request, conversation: Conversation | None = None) -> "Question":
        """`conversation` is read in place of the request's own."""
        url, conversation = urlsplit(request.url), conversation or conversation_of(request)
        if conversation is None:
            tool = f"{request.method} {unquote_plus(url.path) or '/'}"
            news = "\n".join(filter(None, [*sorted(map(unquote_plus, url.query.split("&"))), _body_text(request)]))
            return cls(tool, f"{url.hostname} {steady(tool)}", news)
        if not conversation.turns:  # The system prompt is then the whole question.
            conversation = conversation._replace(system="", turns=(Turn("user", conversation.system),))
        turns = conversation.turns
        spoken = [place for place, turn in enumerate(turns) if turn.role == "assistant"]
        last = turns[spoken[-1]] if spoken else None
        return cls(
            tool=MODEL,
            route=f"{re.split('[/:]', url.path)[-1]} {bool(request.json.get('stream'))}",
            news=_text_of(turns[spoken[-1] + 1 :] if spoken else turns),
            system=conversation.system,
            turns=turns,
            turn=len(spoken),
            follows=mark_of(last.text, last.calls) if last else conversation.previous or "",
            model=conversation.model,
            tools=conversation.tools,
        )

    @cached_property
    def text(self) -> str:
        """All that it says."""
        return "\n".join(filter(None, [self.system, _text_of(self.turns)])) if self.turns else self.news

    @cached_property
    def steady_text(self) -> str:
        return steady(self.text)

    @property
    def key(self) -> tuple[str, ...]:
        """The same for two requests that differ only in times and ids."""
        return self.route, self.model, *self.tools, self.steady_text

    @cached_property
    def vocabulary(self) -> frozenset[str]:
        return frozenset(words(self.steady_text))

    @property
    def is_tool_results(self) -> bool:
        return bool(self.turns) and self.turns[-1].role == "tool"


@dataclass(eq=False)
class RecordedStep:
    """One call: a request, and the response that a replay gives it."""

    place: int
    exchange: Exchange
    unscrubbed: bytes = b""
    """The `identity` of the request as a replay sends it. To know that saves the time of scrubbing it."""
    question: Question = field(init=False)
    reply: Reply | None = field(init=False)
    said: str = field(init=False)
    """The text of the reply."""
    agent: str = ""
    number: int = 0
    """1 for its agent's first call."""

    def __post_init__(self) -> None:
        request, response = self.exchange.request, self.exchange.response
        self.question = Question.of(request)
        self.reply = reply_of(request, response) if self.question.tool == MODEL else None
        self.said = said_in(self.reply) if self.reply else unescaped(response.body.decode(errors="ignore"))

    @property
    def label(self) -> str:
        tool = "" if self.question.tool == MODEL else f" ({self.question.tool})"
        return f"call {self.number} of {self.agent}{tool}"


def steps_of(exchanges: Iterable[Exchange]) -> list[RecordedStep]:
    """Leaves out telemetry, and each passing error that a retry got over: the clean run is to be free of faults."""
    kept: list[Exchange] = []
    answered = set()
    for exchange in reversed(list(exchanges)):
        request, response = exchange.request, exchange.response
        has_failed = response.status in _PASSING_ERRORS or response.ending == "broken"
        if not has_failed:
            answered.add(identity(request))
        if not (is_telemetry(request) or (has_failed and identity(request) in answered)):
            kept.append(exchange)
    return [RecordedStep(place, exchange) for place, exchange in enumerate(reversed(kept))]


def identity(request: Request) -> bytes:
    return hashlib.sha256(f"{request.method} {request.url!a} ".encode() + request.body).digest()


def mark_of(text: str, calls: Sequence[ToolCall]) -> str:
    """What a model's turn is known by when it is sent back: its tool calls, or else its text."""
    return " ".join(f"{call.name}/{call.id}" for call in calls) or text.strip()


def said_in(reply: Reply | Turn) -> str:
    return "\n".join(filter(None, [reply.text, *(f"{call.name} {call.arguments}" for call in reply.calls)]))


def _text_of(turns: Iterable[Turn]) -> str:
    return "\n".join(map(said_in, turns))


def _body_text(request: Request) -> str:
    """The order of a JSON object's keys, and the boundary of a form's parts, mean nothing."""
    if request.json is not None:
        return json.dumps(request.json, sort_keys=True, ensure_ascii=False)
    text = request.body.decode(errors="backslashreplace")
    kind, _, boundary = request.headers.get("content-type", "").partition("; boundary=")
    if boundary:
        return text.replace(boundary, "")
    return unquote_plus(text) if kind.startswith("application/x-www-form-urlencoded") else text
