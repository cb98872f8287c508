"""The subagents that a session started, and how each ended. The CLI's own status says "completed" regardless."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from relevo.claude_code.transcript.rows import ToolResult, ToolUse, as_object, as_text, texts_in

SUBAGENT_TOOLS = ("Agent", "Task")
_DIED = re.compile(r"\s*(?:Agent terminated early|API Error|NOTE: this agent stopped at its)")
_NEVER_STARTED = re.compile(
    r"(?:<tool_use_error>|Error: )*(?:InputValidationError|No such tool|Agent type .* not found)"
)
_AGENT_ID = re.compile(r"(?:agentId: |SendMessage with to: ')(\w+)")
_TURN_LIMIT = "it stopped at its turn limit"
_NOTIFICATION = "<task-notification>"


class Ending(NamedTuple):
    place: int
    problem: str
    """Empty if it finished."""
    report: str = ""
    """The partial output that reached the parent."""


@dataclass(slots=True)
class Launch:
    call_id: str
    description: str
    prompt: str
    offset: int
    agent_id: str = ""


class Launches:
    def __init__(self) -> None:
        self._started: dict[str, Launch] = {}
        self._endings: dict[str, Ending] = {}
        """By call's id and by agent's id: a subagent can be continued, and then ends again."""
        self._place = 0

    def all(self) -> list[Launch]:
        return list(self._started.values())

    def ending(self, launch: Launch) -> Ending:
        endings = [self._endings[key] for key in (launch.call_id, launch.agent_id) if key in self._endings]
        return max(endings, default=Ending(0, "the session ended before it returned"))

    def start(self, use: ToolUse) -> None:
        description, prompt = as_text(use.arguments.get("description")), as_text(use.arguments.get("prompt"))
        self._started[use.id] = Launch(use.id, description or prompt, prompt, use.offset)

    def follow(self, use: ToolUse, result: ToolResult) -> None:
        task = as_object(result.details.get("task"))
        if use.tool in SUBAGENT_TOOLS and use.id in self._started:
            self._returned(self._started[use.id], result)
        elif agent_id := as_text(result.details.get("resumedAgentId")):
            self._end([agent_id], "it was sent on again, and never reported back")
        elif use.tool == "TaskOutput" and task.get("status") == "completed":
            output = as_text(task.get("output"))
            self._end([as_text(task.get("task_id"))], _problem(output) if _DIED.match(output) else "")

    def hear(self, text: str) -> None:
        """Follows the notifications of background subagents in a message."""
        for notification in text.split(_NOTIFICATION)[1:]:
            header, _, rest = notification.partition("<result>")
            report, status = rest.partition("</result>")[0], _tag(header, "status")
            if status == "completed" and _DIED.match(report):
                problem, report = _problem(report), report.strip().partition("\n\n")[2]
            else:
                problem = (
                    "" if status == "completed" else _problem(_tag(header, "summary")) or f"its status is {status}"
                )
            if status:
                self._end([_tag(header, "tool-use-id"), _tag(header, "task-id")], problem, report)

    def _returned(self, launch: Launch, result: ToolResult) -> None:
        details, text = result.details, result.text
        if result.failed and _NEVER_STARTED.match(text):
            del self._started[launch.call_id]
            return
        launch.agent_id = as_text(details.get("agentId")) or next(reversed(_AGENT_ID.findall(text)), "")
        parts = texts_in(details.get("content")) or [text]
        if details.get("isAsync") or details.get("status") == "async_launched" or text.startswith("Async agent"):
            # A quick subagent's notification can come first.
            self._endings.setdefault(launch.call_id, Ending(0, "it was started in the background, and never reported"))
        elif _DIED.match(parts[0]) or _DIED.match(text) or result.failed:
            problem = _problem(parts[0]) or "it failed"
            self._end([launch.call_id, launch.agent_id], problem, "\n".join(parts[1:]))
        else:
            problem = _TURN_LIMIT if details.get("turnLimit") else ""
            self._end([launch.call_id, launch.agent_id], problem, "\n".join(parts))

    def _end(self, keys: list[str], problem: str, report: str = "") -> None:
        self._place += 1
        self._endings |= dict.fromkeys(filter(None, keys), Ending(self._place, problem, report if problem else ""))


def _tag(text: str, name: str) -> str:
    return text.partition(f"<{name}>")[2].partition(f"</{name}>")[0].strip()


def _problem(text: str) -> str:
    line = text.strip().partition("\n")[0].rpartition("Agent terminated early due to an API error: ")[2]
    line = line.partition(". This is ")[0]  # What follows is advice.
    return _TURN_LIMIT if line.startswith("NOTE: this agent stopped at its") else line
