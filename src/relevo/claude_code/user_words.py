"""All that the user said or agreed to, told apart from what the CLI writes in the user's name.

| In the transcript | Kept as |
|---|---|
| a prompt, or a slash command for the model | a request |
| a message typed while the agent worked | a mid-turn message |
| the reason given for refusing a tool or a plan | a refusal |
| the result of AskUserQuestion | an answer to each question |
| an ExitPlanMode that succeeded, or a plan that the CLI carried into a new context | an approved plan |
"""

import re
from dataclasses import dataclass

from relevo.claude_code.remarks import Remark
from relevo.claude_code.transcript.rows import Json, ResultBlock, ToolUse, as_object, as_objects, as_text, texts_in
from relevo.schemas.secrets import scrub_text
from relevo.schemas.text import count

REQUEST, MID_TURN, REFUSAL, ANSWER, PLAN = "Request", "Said in mid-turn", "Refusal", "Answer", "Approved plan"
"""The kinds of statement. They are also their labels in a hand-over."""
REWOUND = "Rewound: "
"""How the prompt that follows a rewind begins."""

_MAX_BARE_CHARS = 80
"""A reply this short may mean nothing without the question that it answers."""
_MAX_QUESTION_CHARS = 400
_QUESTION_MARK = re.compile(r"\?(?![\w=])|\uff1f")
_CARRIED_PLAN = "Implement the following plan:"
_ADDED_ELEMENT = re.compile(
    r"^[ \t]*<((?:ide|user-prompt-submit|session-start)[-_][\w-]+|system-reminder|system_instruction)"
    r"(?: [^<>\n]*)?>.*?(?:</\1>|\Z)",
    re.DOTALL | re.MULTILINE,
)
"""What the CLI puts beside the user's own words."""
_CLI_MESSAGE = re.compile(
    r"<(?:(?:local-command|bash|task|teammate|user-memory|agent)[-_][\w-]+|tick)[ >]|A background \w+ completed a task:"
    r"|\[SYSTEM NOTIFICATION|\[Request interrupted|\[Image[: ][^\]]*\]$|Caveat: The messages below"
    r"|This session is being continued from|[\w:]+ hook (?:feedback|blocking error|additional context)"
    r"|Operation stopped by hook|Tool loaded\.$|Unknown (?:slash command|skill): |Base directory for this skill: "
    r"|Continue from where you left off\.$"
)
"""How a message begins that is the CLI's from start to end."""
_COMMAND_NAME = re.compile(r"<command-name>([^<]*)")
_COMMAND_ARGUMENTS = re.compile(r"<command-args>(.*)</command-args>", re.DOTALL)
_LOCAL_COMMAND = re.compile(
    r"/?(?:add-dir|agents|clear|color|compact|config|context|copy|cost|effort|exit|export|fast|help|hooks|ide|login"
    r"|mcp|memory|model|output-style|permissions|plugins?|rename|resume|rewind|status|theme|usage)(?: |$)"
)
_REFUSAL = re.compile(
    r"(?:<tool_use_error>|Error: )*(?:The user doesn't want to|Permission for this tool use was denied)"
    r".{0,400}?(?:the user said|the following reason for the rejection):(.*?)"
    r"(?:\n+Note: The user's next message|</tool_use_error>|\Z)",
    re.DOTALL,
)
_ANSWER = re.compile(r'"([^"]*)"="(.*?)"(?=, "|\.| \w|$)', re.DOTALL)
_PLAN_IN_RESULT = re.compile(r"## Approved Plan[^\n]*\n(.*)", re.DOTALL)
_HANDED_ON = re.compile(rf"^(Latest request|{REQUEST}|{MID_TURN}|{REFUSAL}|{ANSWER}|{PLAN}): (.*)", re.MULTILINE)


@dataclass(slots=True, eq=False)
class Statement:
    """One thing that the user said or agreed to."""

    kind: str
    position: int
    text: str
    subject: str = ""
    """The question that it answers, or the call that it refuses. These are the agent's words."""


class UserWords:
    """What the user said, in order. Words that were said twice are kept at their later place."""

    def __init__(self) -> None:
        self.first: Statement | None = None
        """The first request, or the plan that the session began with."""
        self.requests = 0
        self._all: dict[tuple[str, str, str], Statement] = {}

    def all(self) -> list[Statement]:
        return list(self._all.values())

    def on_message(self, content: object, position: int, kind: str, previous: Remark | None = None) -> bool:
        """Keeps a message, and returns True, if the user wrote it. `previous` is what the agent had just said."""
        text = "\n".join(filter(None, map(_own_words, texts_in(content))))
        if images := sum(block.get("type") == "image" for block in as_objects(content)):
            text = f"{text} (with {count(images, 'image')}, not shown)".strip()
        if text.startswith(REWOUND):
            # The rest of that prompt is the agent's prose, which must not become the user's.
            for label, words in _HANDED_ON.findall(text):
                self._add(REQUEST if label == "Latest request" else label, position, words)
        elif text.startswith(_CARRIED_PLAN):
            self._add(PLAN, position, text)
        elif text and not (kind == MID_TURN and text.startswith("/") and _LOCAL_COMMAND.match(text)):
            is_bare = len(text) <= _MAX_BARE_CHARS
            self._add(kind, position, text, _question(previous.text) if previous and is_bare else "")
        return bool(text)

    def on_result(self, use: ToolUse, result: ResultBlock, position: int) -> None:
        if result.failed:
            match = _REFUSAL.match(result.text)
            if match and (reason := _own_words(match[1])):
                self._add(REFUSAL, position, reason, describe(use))
        elif use.tool == "AskUserQuestion":
            for question, answer in _answers(result).items():
                self._add(ANSWER, position, answer, question)
        elif use.tool in ("ExitPlanMode", "exit_plan_mode") and not result.details.get("awaitingLeaderApproval"):
            # The user may have edited it, so the result comes before the arguments.
            shown = "".join(_PLAN_IN_RESULT.findall(result.text))
            if plan := as_text(result.details.get("plan")) or shown or as_text(use.arguments.get("plan")):
                self._add(PLAN, position, plan)

    def _add(self, kind: str, position: int, text: str, subject: str = "") -> None:
        earlier = self._all.pop((kind, text, subject), None)
        statement = self._all[kind, text, subject] = Statement(kind, position, text, subject)
        self.requests += kind == REQUEST
        if kind in (REQUEST, PLAN) and self.first in (None, earlier):
            self.first = statement


def is_from_the_user(fields: Json) -> bool:
    """False if a row, or a queued message, is marked as the CLI's own or as another agent's."""
    if any(map(fields.get, ("isMeta", "isCompactSummary", "isVisibleInTranscriptOnly"))):
        return False
    origin = as_object(fields.get("origin")).get("kind", "human")
    return origin in ("human", "user") and fields.get("commandMode", "prompt") == "prompt"


def describe(use: ToolUse) -> str:
    """A tool, and the first line of its command or its path."""
    first, *more = (as_text(use.arguments.get("command")) or use.file).strip().split("\n")
    return f"{use.tool} {first}{'...' if more else ''}".strip()


def _own_words(text: str) -> str:
    text = (_ADDED_ELEMENT.sub("", text) if "<" in text else text).strip()
    if not text.startswith(("<command-message>", "<command-name>")):
        return "" if _CLI_MESSAGE.match(text) else text
    # A command that only the CLI acts on begins with its name, but so do some others.
    name = "".join(_COMMAND_NAME.findall(text)[:1]).strip()
    arguments = "".join(_COMMAND_ARGUMENTS.findall(text)).strip()
    is_local = text.startswith("<command-name>") and (not arguments or _LOCAL_COMMAND.match(name))
    return "" if is_local else f"{name} {arguments}".strip()


def _question(remark: str) -> str:
    """A remark's closing questions, and the options that follow them. Empty if it ends in no question."""
    text = scrub_text(remark) if _QUESTION_MARK.search(remark) else ""  # Before it is cut, which could split a key.
    mark = _QUESTION_MARK.search(text, max(0, len(text) - _MAX_QUESTION_CHARS))
    return re.split(r"[.!\u3002]\s|\n", text[: mark.start()])[-1] + text[mark.start() :] if mark else ""


def _answers(result: ResultBlock) -> dict[str, str]:
    answers = as_object(result.details.get("answers")) or dict(_ANSWER.findall(result.text[:20_000]))
    annotations = as_object(result.details.get("annotations"))
    found = {}
    for question, answer in answers.items():
        choices = answer if isinstance(answer, list) else [answer]
        notes = as_object(annotations.get(question)).get("notes")
        found[question] = "; ".join(filter(None, map(as_text, [*choices, notes])))
    return {question: answer for question, answer in found.items() if answer}
