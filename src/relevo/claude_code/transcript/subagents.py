"""The subagents that a session started: how each ended, and where its own rows are.

The CLI's status says "completed" even for a subagent that died, so the ending is read from the text that reached the
parent. An empty text, or one that is only an error of the CLI's, is no report. Where the subagent's own rows survive,
they settle who wrote the text. A subagent can be continued and then end again; its latest ending counts.

No id from a transcript becomes part of a path: folders are listed, and the ids are compared with what is there.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from relevo.claude_code.transcript.disk import list_files, open_regular, read_regular
from relevo.claude_code.transcript.reader import MAX_LINE_BYTES, MAX_TRANSCRIPT_BYTES, Node, Transcript
from relevo.claude_code.transcript.rows import Row, ToolResult, ToolUse, as_object, as_text, parse_object, texts_in

SUBAGENT_TOOLS = ("Agent", "Task")
_DIED = re.compile(r"\s*(?:Agent terminated early|API Error(?::| \(|\s*$)|NOTE: this agent stopped at its)")
# The whole of a text. The CLI may add advice after a mark of its own, where a report would go on in a sentence.
_BARE_ERROR = re.compile(
    r"(?:Error: )?(?:Prompt is too long(?:: \d+ tokens.*)?|Credit balance is too low|Invalid API key|Not logged in"
    r"|Request timed out|Request was aborted|Connection error|Repeated 529 Overloaded errors"
    r"|OAuth token (?:revoked|has expired)|(?:Request|PDF|Image) (?:is |was )?too large(?: \(.*|\. .*)?"
    r"|(?:Claude (?:AI )?usage|\d+-hour|Session|Weekly|Opus weekly|Usage) limit reached(?:\. Your limit .*)?"
    r"|You['\u2019]ve hit your (?:\w+ ){0,2}limit|You['\u2019]re out of extra usage"
    r"|\[Request interrupted by user(?: for tool use)?\])"
    r"\.?(?: ?[\u00b7\u2219|].*)?",
    re.IGNORECASE,
)
_PLACEHOLDERS = ("", "(no content)", "(Subagent completed but returned no output.)", "No response requested.")
_TRAILER = re.compile(r"^(?:agentId: \w+ \(|<usage>)", re.MULTILINE)
_EMPTY = "its report was empty"
_NEVER_STARTED = re.compile(
    r"(?:<tool_use_error>|Error: )*(?:InputValidationError|No such tool|Agent type .* not found)"
)
_AGENT_ID = re.compile(r"(?:agentId: |SendMessage with to: ')(\w+)")
_TURN_LIMIT = "it stopped at its turn limit"
_NOTIFICATION = "<task-notification>"
_MAX_META_BYTES = 2**20


class Ending(NamedTuple):
    """How a subagent stopped. Of two endings, the later one has the higher `order`."""

    order: int
    problem: str
    """Empty if it finished."""
    report: str = ""
    """The partial output that reached the parent."""
    text: str | None = None
    """What reached the parent, if the ending was judged by that alone."""


@dataclass(slots=True)
class Launch:
    """The tool call that started a subagent."""

    call_id: str
    description: str
    prompt: str
    offset: int
    agent_id: str = ""
    last_words: str = ""
    """The text that its own rows end with, once they have been read."""
    ended_in_error: bool = False
    """True if the CLI wrote those words, and not the model."""


class Launches:
    """Every launch in one agent's rows, with the endings seen so far."""

    def __init__(self) -> None:
        self._started: dict[str, Launch] = {}
        self._endings: dict[str, Ending] = {}
        """By the call's id and by the agent's id."""
        self._awaited: dict[str, int] = {}
        """By the same ids: the offset of each call whose notification has not come."""
        self._order = 0

    def all(self) -> list[Launch]:
        return list(self._started.values())

    def ending(self, launch: Launch) -> Ending:
        endings = [self._endings[key] for key in (launch.call_id, launch.agent_id) if key in self._endings]
        ending = max(endings, key=lambda each: each.order, default=Ending(0, "the session ended before it returned"))
        if launch.last_words and ending.text == launch.last_words:
            return ending._replace(problem=_problem(launch.last_words) if launch.ended_in_error else "")
        # Some versions leave the report out of a notification.
        if launch.last_words and ending.text == "" and not launch.ended_in_error:
            return ending._replace(problem="")
        return ending

    def start(self, use: ToolUse) -> None:
        description, prompt = as_text(use.arguments.get("description")), as_text(use.arguments.get("prompt"))
        self._started[use.id] = Launch(use.id, description or prompt, prompt, use.offset)

    def on_result(self, use: ToolUse, result: ToolResult) -> None:
        task = as_object(result.details.get("task"))
        if use.tool in SUBAGENT_TOOLS and use.id in self._started:
            self._returned(self._started[use.id], result)
        elif agent_id := as_text(result.details.get("resumedAgentId")):
            self._end([agent_id], "it was sent on again, and never reported back")
            self._awaited[agent_id] = use.offset
        elif use.tool == "TaskOutput" and task.get("status") == "completed":
            output = as_text(task.get("result")) or as_text(task.get("output"))
            self._end([as_text(task.get("task_id"))], _fault_in(output), text=output.strip())

    def on_queued(self, notifications: Iterable[tuple[int, str]]) -> None:
        """Reads the notifications that were only queued, and that came after the subagent was last sent to work."""
        awaited = dict(self._awaited)
        for offset, text in notifications:
            sent_at = awaited.get(_tag(text, "task-id")) or awaited.get(_tag(text, "tool-use-id"))
            if sent_at is not None and sent_at < offset:
                self.on_message(text)

    def on_message(self, text: str) -> None:
        """Reads the notifications of background subagents in a message."""
        for notification in text.split(_NOTIFICATION)[1:]:
            header, _, rest = notification.partition("<result>")
            report = rest.partition("</result>")[0]
            status = _tag(header, "status")
            keys = [_tag(header, "tool-use-id"), _tag(header, "task-id")]
            if status == "completed":
                problem = _fault_in(report)
                partial = report.strip().partition("\n\n")[2]
                self._end(keys, problem, partial, text=report.strip())
            elif status:
                self._end(keys, _problem(_tag(header, "summary")) or f"its status is {status}", report)

    def _returned(self, launch: Launch, result: ToolResult) -> None:
        details, text = result.details, result.text
        if result.failed and _NEVER_STARTED.match(text):
            del self._started[launch.call_id]
            return
        launch.agent_id = as_text(details.get("agentId")) or next(reversed(_AGENT_ID.findall(text)), "")
        keys = [launch.call_id, launch.agent_id]
        parts = texts_in(details.get("content"))
        if not parts:
            parts = ["" if details.get("content") == [] and not _DIED.match(text) else _TRAILER.split(text)[0]]
        report = "\n".join(parts).strip()
        if details.get("isAsync") or details.get("status") == "async_launched" or text.startswith("Async agent"):
            # A quick subagent's notification can come first.
            if self._endings.keys().isdisjoint(keys):
                self._endings[launch.call_id] = Ending(0, "it was started in the background, and never reported")
                self._awaited.update(dict.fromkeys(filter(None, keys), launch.offset))
        elif result.failed:
            self._end(keys, _problem(parts[0]) or "it failed", "\n".join(parts[1:]))
        elif _DIED.match(parts[0]) or _DIED.match(text):
            self._end(keys, _problem(parts[0]) or "it failed", "\n".join(parts[1:]), text=report or None)
        elif details.get("turnLimit"):
            self._end(keys, _TURN_LIMIT, report)
        else:
            self._end(keys, _fault_in(report), text=report or None)

    def _end(self, keys: list[str], problem: str, report: str = "", text: str | None = None) -> None:
        self._order += 1
        for key in filter(None, keys):
            self._awaited.pop(key, None)
            self._endings[key] = Ending(self._order, problem, report if problem else "", text)


def _fault_in(report: str) -> str:
    """Why a text is no report, or "" if it is one."""
    report = report.strip()
    if report in _PLACEHOLDERS:
        return _EMPTY
    return _problem(report) if _DIED.match(report) or _BARE_ERROR.fullmatch(report) else ""


def _noting_last_words(rows: Iterable[Row], launch: Launch) -> Iterator[Row]:
    for row in rows:
        if row.kind in ("user", "assistant"):
            text = "\n".join(row.texts).strip() if row.kind == "assistant" else ""
            launch.last_words = "" if text in _PLACEHOLDERS else text
            launch.ended_in_error = not row.is_reply
        yield row


def _tag(text: str, name: str) -> str:
    return text.partition(f"<{name}>")[2].partition(f"</{name}>")[0].strip()


def _problem(text: str) -> str:
    line = text.strip().partition("\n")[0].rpartition("Agent terminated early due to an API error: ")[2]
    line = line.partition(". This is ")[0]  # What follows is advice.
    return _TURN_LIMIT if line.startswith("NOTE: this agent stopped at its") else line


def _agent_id(path: Path) -> str:
    return path.stem.removeprefix("agent-")


class SubagentFinder:
    """Finds subagents' rows. CLI 1.0 keeps them inline, 2.0 beside the transcript, and 2.1 in a folder of its name."""

    def __init__(self, transcript: Transcript, launches: Launches) -> None:
        store = transcript.path.parent
        self._transcript = transcript
        self._session = transcript.path.stem
        self._own = _FileIndex(store / self._session / "subagents", "agent-*.jsonl")
        self._beside = _FileIndex(store, "agent-*.jsonl")
        self._elsewhere = _FileIndex(store, "*/subagents/agent-*.jsonl")  # A fork leaves them with its parent.
        self._taken = {launch.agent_id for launch in launches.all()}
        self._inline: dict[str, list[list[Node]]] = {}
        for prompt, nodes in transcript.sidechains:
            self._inline.setdefault(prompt, []).append(nodes)

    def take_rows(self, launch: Launch) -> Iterator[Row] | None:
        """The subagent's rows, or None if they are gone. Fills in what they tell of `launch`. May raise OSError."""
        inline = self._inline.get(launch.prompt, [])
        for place, nodes in enumerate(inline):
            if nodes[0].offset > launch.offset:
                return _noting_last_words(self._transcript.rows(inline.pop(place)), launch)
        path = next(filter(None, self._candidates(launch)), None)
        if path is None:
            return None
        self._taken.add(_agent_id(path))
        launch.agent_id = launch.agent_id or _agent_id(path)
        own = Transcript(path)
        return _noting_last_words(own.rows(own.context()), launch)

    def _candidates(self, launch: Launch) -> Iterator[Path | None]:
        for index in (self._own, self._beside, self._elsewhere):
            yield index.by_agent.get(launch.agent_id) or index.by_call.get(launch.call_id)
        # Without a meta file, a call that never returned leaves only its prompt to go by.
        for index in (self._own, self._beside):
            for path, row in index.first_rows:
                is_ours = index is self._own or row.text("sessionId") == self._session
                if is_ours and _agent_id(path) not in self._taken and "\n".join(row.texts) == launch.prompt:
                    yield path


class _FileIndex:
    """Some subagents' transcripts, indexed on first use."""

    def __init__(self, folder: Path, pattern: str) -> None:
        self._folder = folder
        self._pattern = pattern

    @cached_property
    def by_agent(self) -> dict[str, Path]:
        return {_agent_id(path): path for path in list_files(self._folder, self._pattern) if _agent_id(path)}

    @cached_property
    def by_call(self) -> dict[str, Path]:
        found = {}
        for path in self.by_agent.values():
            with suppress(OSError):
                meta = parse_object(read_regular(path.with_suffix(".meta.json"), _MAX_META_BYTES)) or {}
                if call_id := as_text(meta.get("toolUseId")):
                    found[call_id] = path
        return found

    @cached_property
    def first_rows(self) -> list[tuple[Path, Row]]:
        """The first row of each that no meta file ties to a call."""
        found = []
        for path in sorted(set(self.by_agent.values()).difference(self.by_call.values())):
            with suppress(OSError), open_regular(path, MAX_TRANSCRIPT_BYTES) as file:
                found.append((path, Row(parse_object(file.readline(MAX_LINE_BYTES)) or {})))
        return found
