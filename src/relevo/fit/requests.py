"""The model requests in Claude Code transcripts, by the agent that made them.

A bill counts every request, so this reads a file in order and does not follow its tree: an abandoned branch was paid
for. A request is known by its message's id, which repeats on each block of the reply and in each fork of the session.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from relevo.claude_code.transcript.disk import list_files, open_regular
from relevo.claude_code.transcript.reader import MAX_TRANSCRIPT_BYTES, lines
from relevo.claude_code.transcript.rows import Row, as_count, as_object, as_path, as_text, parse_object
from relevo.schemas.errors import InputError

CHARS_PER_TOKEN = 4
_MAX_TOKENS = 10**9
_ROWS_TO_SESSION_ID = 5


class Usage(NamedTuple):
    """A request's tokens. `hourly` is the part of `written` that went to the one-hour cache."""

    output: int = 0
    uncached: int = 0
    written: int = 0
    read: int = 0
    hourly: int = 0

    @property
    def size(self) -> int:
        return self.uncached + self.written + self.read


class ToolCall(NamedTuple):
    """A tool's name, and the file that it was given, if any."""

    tool: str
    file: str


@dataclass(slots=True, eq=False)
class Request:
    """A request, with what has entered the context since the one before."""

    sent_at: float = 0
    replied_at: float = 0
    model: str = ""
    usage: Usage = field(default_factory=Usage)
    results: list[ToolCall] = field(default_factory=list)
    prompt_chars: int = 0
    result_chars: int = 0
    reply_chars: int = 0
    follows_compaction: bool = False


@dataclass(slots=True, eq=False)
class Agent:
    """A session's main agent, or a subagent."""

    requests: list[Request] = field(default_factory=list)
    subagents: list[Agent] = field(default_factory=list)
    upcoming: Request = field(default_factory=Request)
    """Gathers what its next request will read."""


class RequestLog:
    """Reads transcripts one after another, and keeps each request once."""

    def __init__(self) -> None:
        self.sessions: list[Agent] = []
        self.calls: Counter[str] = Counter()
        self.failures: Counter[str] = Counter()
        self.bad_lines = 0
        self._known: dict[str, tuple[Agent, Request]] = {}
        self._tool_calls: dict[str, ToolCall] = {}
        self._answered: set[str] = set()
        self._files: set[Path] = set()
        self._beside: dict[Path, dict[str, list[Path]]] = {}

    def read(self, path: Path) -> None:
        """Adds a session, with the subagents that have files of their own."""
        main = Agent()
        self.sessions.append(main)
        for file in [path, *self._subagent_files(path)]:
            try:
                main = self._read_file(file, main, is_subagent=file is not path)
            except OSError as error:
                raise InputError(f"{file}: cannot read it ({error.strerror}); give a store or transcripts") from None

    def _subagent_files(self, path: Path) -> list[Path]:
        """CLI 2.0 keeps them beside the transcript, and 2.1 in a folder of its name."""
        if path.parent not in self._beside:
            by_session = self._beside[path.parent] = {}
            for file in list_files(path.parent, "agent-*.jsonl"):
                by_session.setdefault(_session_id(file), []).append(file)
        own = list_files(path.parent / path.stem / "subagents", "**/agent-*.jsonl")
        return own + self._beside[path.parent].get(path.stem, [])

    def _read_file(self, path: Path, main: Agent, *, is_subagent: bool) -> Agent:
        """Returns the main agent, which is an earlier file's if this one only goes on from its end."""
        sidechains: dict[str, Agent] = {}
        for row in self._rows(path):
            if is_subagent or row.is_sidechain:
                self._add(row, _subagent_of(row, main, sidechains, is_subagent))
                continue
            owner, request = self._known.get(_request_id(row), (main, None))
            if not main.requests and request and request is owner.requests[-1]:
                owner.subagents += main.subagents
                main.subagents, main = [], owner
            self._add(row, main)
        return main

    def _rows(self, path: Path) -> Iterator[Row]:
        with open_regular(path, MAX_TRANSCRIPT_BYTES) as file:
            if path.resolve() in self._files:
                return
            self._files.add(path.resolve())
            for offset, line in lines(file):
                fields = parse_object(line)
                if fields is None:
                    self.bad_lines += bool(line.strip())
                elif fields.get("type") in ("user", "assistant", "system", "attachment"):
                    yield Row(fields, offset)

    def _add(self, row: Row, agent: Agent) -> None:
        upcoming = agent.upcoming
        if row.is_reply or (row.kind == "assistant" and _usage(row).size):
            self._add_reply(row, agent)
        elif row.text("subtype") == "compact_boundary" or row.fields.get("isCompactSummary"):
            upcoming.follows_compaction = True
        if row.kind != "user":
            return
        upcoming.sent_at = row.time or upcoming.sent_at
        upcoming.prompt_chars += sum(map(len, row.texts))
        for result in row.results():
            call = self._tool_calls.get(result.id, ToolCall("tool", ""))
            upcoming.results.append(call._replace(file="") if result.failed else call)
            upcoming.result_chars += len(result.text)
            if result.id not in self._answered:
                self._answered.add(result.id)
                self.calls[call.tool] += 1
                self.failures.update([call.tool] * result.failed)

    def _add_reply(self, row: Row, agent: Agent) -> None:
        name = _request_id(row)
        if not name or name not in self._known:
            request, agent.upcoming = agent.upcoming, Request()
            before = agent.requests[-1].replied_at if agent.requests else 0
            request.replied_at = row.time or request.sent_at or before
            request.sent_at = min(request.sent_at or request.replied_at, request.replied_at)
            request.model = as_text(row.message.get("model"))
            agent.requests.append(request)
            self._known[name] = agent, request
        owner, request = self._known[name]
        if owner is not agent or request is not agent.requests[-1]:
            agent.upcoming = Request()  # A fork's copy, of what has been read already.
        if _usage(row).output >= request.usage.output and any(_usage(row)):
            request.usage = _usage(row)
        request.replied_at = max(request.replied_at, row.time or 0)
        request.reply_chars += sum(map(len, row.texts))
        for use in row.uses(row.cwd):
            file = as_path(use.arguments.get("file_path") or use.arguments.get("notebook_path"))
            if use.cwd:
                file = file.removeprefix(use.cwd.rstrip("/") + "/")
            self._tool_calls[use.id] = ToolCall(use.tool, file)
            request.reply_chars += len(json.dumps(use.arguments))


def _request_id(row: Row) -> str:
    if row.kind != "assistant":
        return "/not a request"
    return as_text(row.message.get("id")) or row.text("requestId") or row.text("uuid")


def _subagent_of(row: Row, main: Agent, known: dict[str, Agent], has_own_file: bool) -> Agent:
    """`known` has the subagents of one file, by their ids and by the ids of their rows."""
    name = "the file's" if has_own_file else row.text("agentId")
    agent = known.get(name or row.text("parentUuid") or row.text("logicalParentUuid"))
    if agent is None:
        agent = Agent()
        main.subagents.append(agent)
    known.update(dict.fromkeys(filter(None, [name, row.text("uuid")]), agent))
    return agent


def _session_id(path: Path) -> str:
    with suppress(OSError), open_regular(path, MAX_TRANSCRIPT_BYTES) as file:
        for _, line in islice(lines(file), _ROWS_TO_SESSION_ID):
            if name := Row(parse_object(line) or {}).text("sessionId"):
                return name
    return ""


def _usage(row: Row) -> Usage:
    usage = as_object(row.message.get("usage"))
    names = ("output_tokens", "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
    output, uncached, written, read = (min(as_count(usage.get(name)), _MAX_TOKENS) for name in names)
    hourly = as_count(as_object(usage.get("cache_creation")).get("ephemeral_1h_input_tokens"))
    return Usage(output, uncached, written, read, min(hourly, written))
