"""The subagents that a session started: how each ended, and where its own rows are.

The CLI's status says "completed" even for a subagent that died, so the ending is read from the text that reached the
parent. An empty text, or one that is only an error, is no report. A subagent can be sent on and then end again; its
latest ending counts.

No id from a transcript becomes part of a path: folders are listed, and the ids are compared with what is there.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from relevo.agents.errors import kind_of_text
from relevo.claude_code.transcript.disk import list_files, read_regular
from relevo.claude_code.transcript.reader import TranscriptFile, first_row, subagent_files
from relevo.claude_code.transcript.rows import (
    NOTICE,
    ResultBlock,
    Row,
    ToolUse,
    as_object,
    as_text,
    parse_object,
    texts_in,
)
from relevo.schemas.outcome import ErrorKind

SUBAGENT_TOOLS = ("Agent", "Task")
PLACEHOLDERS = ("", "(no content)", "(Subagent completed but returned no output.)", "No response requested.")
"""What the CLI writes where a model said nothing."""
_TURN_LIMIT = "NOTE: this agent stopped at its"
_STOPPED = re.compile(r"(?:Error: )?(?:\[Request interrupted by user|The user doesn't want to proceed)")
_DIED = re.compile(rf"\s*(?:Agent terminated early|API Error(?::| \(|\s*$)|{_TURN_LIMIT})")
_NEVER_STARTED = re.compile(
    r"(?:<tool_use_error>|Error: )*(?:InputValidationError|No such tool|Agent type .* not found)"
)
_TRAILER = re.compile(r"^(?:agentId: \w+ \(|<usage>)", re.MULTILINE)
_AGENT_ID = re.compile(r"(?:agentId: |SendMessage with to: ')(\w+)")
_ADVICE = re.compile(r"[\u00b7\u2219|:(]|\. ")
"""Where the CLI's advice or details begin, after the few words that name an error."""
_MAX_ERROR_WORDS = 6
_MAX_META_BYTES = 2**20


class Problem(NamedTuple):
    """Why an agent did not finish."""

    kind: ErrorKind
    message: str


_NEVER_RETURNED = Problem("cancelled", "the session ended before it returned")


def problem_in(error: str) -> Problem:
    """The problem that an error of the CLI's names."""
    line = error.strip().partition("\n")[0].rpartition("Agent terminated early due to an API error: ")[2]
    line = line.partition(". This is ")[0]  # What follows is advice.
    if line.startswith(_TURN_LIMIT):
        return Problem("incomplete", "it stopped at its turn limit")
    return Problem("cancelled" if _STOPPED.match(line) else kind_of_text(line) or "crash", line or "it failed")


@dataclass(slots=True, eq=False)
class Launch:
    """The tool call that started a subagent, and how the subagent ended."""

    use: ToolUse
    heard_at: list[int]
    """The positions at which the parent started it, and heard from it."""
    agent_id: str = ""
    problem: Problem | None = _NEVER_RETURNED
    report: str | None = None
    """What reached the parent, if `problem` was judged by that text alone."""
    partial: str = ""
    """The output that reached the parent along with an error."""

    @property
    def prompt(self) -> str:
        return as_text(self.use.arguments.get("prompt"))

    def fail(self, problem: Problem, partial: str = "") -> None:
        self.problem, self.report, self.partial = problem, None, partial

    def end_with(self, report: str) -> None:
        self.report = report = report.strip()
        self.problem, self.partial = None, report.partition("\n")[2]
        start = _ADVICE.split(report.removeprefix("Error: "))[0]
        is_bare_error = not self.partial and len(start.split()) <= _MAX_ERROR_WORDS and kind_of_text(start)
        if report in PLACEHOLDERS:
            self.report, self.problem = "", Problem("incomplete", "its report was empty")
        elif is_bare_error or _DIED.match(report) or _STOPPED.match(report):
            self.problem = problem_in(report)


class Launches:
    """Every launch in one agent's rows."""

    def __init__(self) -> None:
        self.by_call: dict[str, Launch] = {}
        self._by_agent: dict[str, Launch] = {}
        self._early: dict[str, tuple[str, int]] = {}
        """The notices of subagents whose ids are not known yet, with their positions."""

    def on_result(self, use: ToolUse, result: ResultBlock, position: int) -> None:
        task = as_object(result.details.get("task"))
        if use.id in self.by_call:
            self._returned(self.by_call[use.id], result)
        elif launch := self._by_agent.get(as_text(result.details.get("resumedAgentId"))):
            launch.fail(Problem("cancelled", "it was sent on again, and never reported back"))
        elif (launch := self._by_agent.get(as_text(task.get("task_id")))) and task.get("status") == "completed":
            launch.heard_at.append(position)
            launch.end_with(as_text(task.get("result")) or as_text(task.get("output")))

    def on_message(self, text: str, position: int) -> None:
        """Reads the notices of background subagents in a message."""
        for notice in text.split(NOTICE)[1:]:
            header, _, rest = notice.partition("<result>")
            report, status, agent_id = rest.partition("</result>")[0], _tag(header, "status"), _tag(header, "task-id")
            launch = self.by_call.get(_tag(header, "tool-use-id")) or self._by_agent.get(agent_id)
            if launch is None:
                self._early[agent_id] = NOTICE + notice, position
                continue
            launch.heard_at.append(position)
            if status == "completed":
                launch.end_with(report)
            elif status:
                problem = problem_in(_tag(header, "summary") or f"its status is {status}")
                launch.fail(problem if status == "failed" else problem._replace(kind="cancelled"), report)

    def identify(self, launch: Launch, agent_id: str) -> None:
        if agent_id and not launch.agent_id:
            launch.agent_id, self._by_agent[agent_id] = agent_id, launch
            self.on_message(*self._early.pop(agent_id, ("", 0)))

    def _returned(self, launch: Launch, result: ResultBlock) -> None:
        details, text = result.details, result.text
        if result.failed and _NEVER_STARTED.match(text):
            del self.by_call[launch.use.id]
            return
        has_content = isinstance(details.get("content"), list)
        report = "\n".join(texts_in(details["content"])) if has_content else _TRAILER.split(text)[0]
        if _DIED.match(text) and not _DIED.match(report):
            report = text
        if details.get("isAsync") or details.get("status") == "async_launched" or text.startswith("Async agent"):
            if launch.problem is _NEVER_RETURNED:
                launch.fail(Problem("cancelled", "it was started in the background, and never reported"))
        elif result.failed:
            launch.fail(problem_in(report or text), report.partition("\n")[2])
        elif details.get("turnLimit"):
            launch.fail(problem_in(_TURN_LIMIT), report)
        else:
            launch.end_with(report)
        self.identify(launch, as_text(details.get("agentId")) or next(reversed(_AGENT_ID.findall(text)), ""))


def _tag(text: str, name: str) -> str:
    return text.partition(f"<{name}>")[2].partition(f"</{name}>")[0].strip()


class SubagentFinder:
    """Finds each subagent's own rows: in a file, or as in CLI 1.0, inside the session's transcript."""

    def __init__(self, transcript: TranscriptFile, launches: Launches) -> None:
        self._transcript = transcript
        self._launches = launches
        self._inline = list(transcript.sidechains)
        files = subagent_files(transcript.path) if launches.by_call else []
        self._own = _by_id(files)
        known = {self._own.get(key) for each in launches.by_call.values() for key in (each.agent_id, each.use.id)}
        self._unclaimed = [(_prompt_of(path), path) for path in files if path not in known]

    def take_rows(self, launch: Launch) -> Iterator[Row] | None:
        """None if they are gone. It may raise OSError."""
        for place, (prompt, nodes) in enumerate(self._inline):
            if prompt == launch.prompt and nodes[0].offset > launch.use.offset:
                del self._inline[place]
                return self._transcript.rows(nodes)
        path = _find(launch, self._own) or self._take_by_prompt(launch) or _find(launch, self._elsewhere)
        if path is None:
            return None
        self._launches.identify(launch, path.stem.removeprefix("agent-"))
        own = TranscriptFile(path)
        return own.rows(own.context())

    def _take_by_prompt(self, launch: Launch) -> Path | None:
        """Without a meta file, a call that never returned leaves only its prompt to go by."""
        places = [place for place, (prompt, _) in enumerate(self._unclaimed) if prompt == launch.prompt]
        return self._unclaimed.pop(places[0])[1] if places else None

    @cached_property
    def _elsewhere(self) -> dict[str, Path]:
        """A fork leaves the files with its parent."""
        folder = self._transcript.path.parent
        return _by_id(list_files(folder, "agent-*.jsonl") + list_files(folder, "*/subagents/agent-*.jsonl"))


def _find(launch: Launch, files: dict[str, Path]) -> Path | None:
    return files.get(launch.agent_id) or files.get(launch.use.id)


def _prompt_of(path: Path) -> str:
    return "\n".join(first_row(path).texts)


def _by_id(files: Iterable[Path]) -> dict[str, Path]:
    """Each file by its agent's id, and by the id of the call that its meta file names."""
    found = {}
    for path in files:
        found[path.stem.removeprefix("agent-")] = path
        with suppress(OSError):
            meta = parse_object(read_regular(path.with_suffix(".meta.json"), _MAX_META_BYTES)) or {}
            found[as_text(meta.get("toolUseId"))] = path
    found.pop("", None)
    return found
