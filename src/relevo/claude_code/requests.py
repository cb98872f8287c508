"""All that the user said or agreed to, told apart from what the CLI writes in the user's name.

| In the transcript | Kept as |
|---|---|
| a prompt, a slash command for the model, or a message typed while the agent worked | a request |
| the reason given for refusing a tool or a plan | a refusal |
| the result of AskUserQuestion | an answer to each question |
| an ExitPlanMode that succeeded | an approved plan |

A reply that means nothing by itself, such as "yes", keeps the agent's message that it answers.
"""

import re
from collections import deque
from dataclasses import dataclass
from typing import Literal

from relevo.claude_code.staleness.messages import Remark, without_middle
from relevo.claude_code.transcript.rows import Json, ToolResult, ToolUse, as_object, as_objects, as_text, texts_in
from relevo.schemas.secrets import scrub_text

Kind = Literal["Request", "Refusal", "Answer", "Approved plan"]

REWOUND = "Rewound: "
"""How the prompt that follows a rewind begins."""
CONTINUED = "  ... "
"""How each further line of a long entry in a hand-over begins."""

_MAX_CHARS = 20_000
_MAX_QUESTIONS = 1000
"""As many as the longest hand-over could show."""
_MAX_BARE_WORDS = 3
_MAX_BARE_CHARS = 40
_MAX_SUBJECT_CHARS = 100
_CLI_ELEMENT = re.compile(
    r"^[ \t]*<((?:local-command|bash|ide|task|teammate|user-prompt-submit|session-start|user-memory|agent)[-_][\w-]+"
    r"|system-reminder|system_instruction|tick)(?: [^<>\n]*)?>.*?(?:</\1>|\Z)",
    re.DOTALL | re.MULTILINE,
)
_CLI_TEXT = re.compile(
    r"\[Request interrupted|\[Image[: ][^\]]*\]$|Caveat: The messages below|This session is being continued from"
    r"|[\w:]+ hook (?:feedback|blocking error|additional context)|Operation stopped by hook|Tool loaded\.$"
    r"|Unknown (?:slash command|skill): |Base directory for this skill: |Continue from where you left off\.$"
)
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
_AGREES_OR_PICKS = re.compile(
    r"(?:y|n|yes|yeah|yep|yup|no|nope|ok|okay|sure|please do|go ahead|go for it|do it|do that|sounds good|lgtm|agreed"
    r"|both|neither|(?:let's )?(?:go with|do) (?:option|the|#?\d)|option \w|\d"
    r"|the (?:first|second|third|last|latter|former))\b",
    re.IGNORECASE,
)
_HANDED_ON = re.compile(
    rf"^(Request|Latest request|Refusal|Answer|Approved plan): (.*(?:\n{re.escape(CONTINUED)}.*)*)", re.MULTILINE
)
_KINDS: dict[str, Kind] = {"Refusal": "Refusal", "Answer": "Answer", "Approved plan": "Approved plan"}


@dataclass(slots=True, eq=False)
class Request:
    """One thing that the user said or agreed to."""

    kind: Kind
    position: int
    data: bytes
    """Its text in UTF-8, since one emoji makes a `str` four times the size."""
    subject: str = ""
    """The question that it answers, or the call that it refuses. These are the agent's words."""
    replies_to: Remark | None = None
    images: int = 0

    @property
    def text(self) -> str:
        return self.data.decode(errors="surrogatepass")


class Requests:
    """What the user said, in order. Words that were said twice are kept at their later place."""

    def __init__(self) -> None:
        self.first: Request | None = None
        self._all: dict[object, Request] = {}
        self._replies: deque[Request] = deque()

    def all(self) -> list[Request]:
        return sorted(self._all.values(), key=lambda request: request.position)

    def on_prompt(self, content: object, position: int, previous: Remark | None = None) -> bool:
        """Keeps a message, and returns True, if the user wrote it. `previous` is what the agent had just said."""
        text = "\n".join(filter(None, map(_own_words, texts_in(content))))
        images = sum(block.get("type") == "image" for block in as_objects(content))
        if text.startswith(REWOUND):
            # The rest of that prompt is the agent's prose, which must not become the user's.
            for label, words in _HANDED_ON.findall(text):
                self._add(_KINDS.get(label, "Request"), position, words.replace(f"\n{CONTINUED}", " "))
        elif text or images:
            self._add("Request", position, text, replies_to=_question(text, previous), images=images)
        return bool(text or images)

    def on_queued(self, text: str, position: int) -> None:
        """For a message as it was typed, where a slash command has no tags yet."""
        if not (text.startswith("/") and _LOCAL_COMMAND.match(text)):
            self.on_prompt(text, position)

    def on_result(self, use: ToolUse, result: ToolResult, position: int) -> None:
        if result.failed:
            match = _REFUSAL.match(result.text)
            if match and (reason := _own_words(match[1])):
                self._add("Refusal", position, reason, subject=describe(use))
        elif use.tool == "AskUserQuestion":
            for question, answer in _answers(result).items():
                self._add("Answer", position, answer, subject=question[:_MAX_CHARS])
        elif use.tool in ("ExitPlanMode", "exit_plan_mode") and not result.details.get("awaitingLeaderApproval"):
            # The user may have edited it, so the result comes before the arguments.
            shown = "".join(_PLAN_IN_RESULT.findall(result.text))
            if plan := as_text(result.details.get("plan")) or shown or as_text(use.arguments.get("plan")):
                self._add("Approved plan", position, plan)

    def _add(
        self, kind: Kind, position: int, text: str, subject: str = "", replies_to: Remark | None = None, images: int = 0
    ) -> None:
        text = without_middle(text, _MAX_CHARS)
        request = Request(kind, position, text.encode(errors="surrogatepass"), subject, replies_to, images)
        key = (kind, request.data, subject, position if replies_to else 0)
        self._all.pop(key, None)
        self._all[key] = request
        if replies_to:
            self._replies.append(request)
            if len(self._replies) > _MAX_QUESTIONS:
                self._replies.popleft().replies_to = None
        if kind == "Request" and text:
            self.first = self.first or request


def is_from_the_user(fields: Json) -> bool:
    """False if a row, or a queued message, is marked as the CLI's own or as another agent's."""
    if any(map(fields.get, ("isMeta", "isCompactSummary", "isVisibleInTranscriptOnly"))):
        return False
    origin = as_object(fields.get("origin")).get("kind", "human")
    return origin in ("human", "user") and fields.get("commandMode", "prompt") == "prompt"


def describe(use: ToolUse) -> str:
    """A tool, and the start of its command or its path."""
    target = as_text(use.arguments.get("command") or use.arguments.get("file_path")).strip()
    target = scrub_text(target, _MAX_SUBJECT_CHARS)
    start = target.partition("\n")[0][:_MAX_SUBJECT_CHARS]
    return f"{use.tool} {start}{'' if start == target else '...'}".strip()


def _own_words(text: str) -> str:
    if "<" in text:
        text = _CLI_ELEMENT.sub("", text)
    text = text.strip()
    if text.startswith(("<command-message>", "<command-name>")):
        return _slash_command(text)
    return "" if _CLI_TEXT.match(text) else text


def _slash_command(text: str) -> str:
    """Empty for a command that only the CLI acts on. Those begin with their name, but so do some others."""
    name = "".join(_COMMAND_NAME.findall(text)[:1]).strip()
    arguments = "".join(_COMMAND_ARGUMENTS.findall(text)).strip()
    if text.startswith("<command-name>") and (not arguments or _LOCAL_COMMAND.match(name)):
        return ""
    return f"{name} {arguments}".strip()


def _question(reply: str, previous: Remark | None) -> Remark | None:
    """The agent's message, if the reply needs it: it agrees or picks, or it is a few words after a question."""
    if previous is None or reply.startswith("/"):
        return None
    is_short = len(reply) <= _MAX_BARE_CHARS and len(reply.split()) <= _MAX_BARE_WORDS
    if _AGREES_OR_PICKS.match(reply) or (is_short and previous.asks):
        return previous
    return None


def _answers(result: ToolResult) -> dict[str, str]:
    answers = as_object(result.details.get("answers")) or dict(_ANSWER.findall(result.text[:_MAX_CHARS]))
    annotations = as_object(result.details.get("annotations"))
    found = {}
    for question, answer in answers.items():
        choices = answer if isinstance(answer, list) else [answer]
        notes = as_object(annotations.get(question)).get("notes")
        found[question] = "; ".join(filter(None, map(as_text, [*choices, notes])))
    return {question: answer for question, answer in found.items() if answer}
