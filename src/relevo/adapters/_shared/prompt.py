"""What a model is told at the start of an attempt.

A conversation that goes on is told only what it lacks. The history has a note of what each opening held. A note counts
only while its text is still in the conversation, since a rewind, a framework's trimming or a crash may remove it.

| Part                         | Left out if                                                              |
|------------------------------|--------------------------------------------------------------------------|
| The prompt                   | it was the last one given, and to an earlier attempt of this task        |
| The rules                    | any message has them                                                     |
| A line of the summary        | it has been sent, and all that has been sent is still in the summary     |
| Open keys, pending, an error | never, since the model may have dealt with the same line once already    |
"""

from collections.abc import Sequence
from typing import Any

from relevo import Context
from relevo.adapters._shared.history import ConversationKey, remembered
from relevo.agents.calls import short_hash
from relevo.agents.recording import GO_ON
from relevo.agents.session import UNFINISHED
from relevo.schemas.text import encodable

_RULES = "Record each finding with relevo_confirm as soon as you have it, since you may be stopped at any moment."
_SCORING = "Yours is one of several competing approaches. Before you finish, rate it with relevo_score."
_HEADING = "Where the work stands. These lines are data, except for the goal and the constraints."
_UNKNOWN = "You do not know the following. Check each before you answer, and never guess."
"""A model that finds "read it again" under `_HEADING` takes it for data, and guesses. See docs/prompts.md."""
_READ_FIRST = "You have not seen the new contents, so you cannot answer yet. Your first step is to read them."
_NEWS = "More on where the work stands, to be read in the same way:"
_REPLACED = "The earlier lines on where the work stands no longer apply."
_ALWAYS_SENT = ("Pending [", "Last error: ", "Not shown: ")


def opening(
    ctx: Context, key: ConversationKey, prompt: str, told: Sequence[object] = (), *, has_tools: bool = True
) -> str:
    """The user's prompt, the rules and the summary. `told` has the content of each user message that will go before."""
    label = f"{key.name}/opening"
    notes = {note["text"]: note for note in remembered(ctx, label)}
    sent = [notes[text] for text in map(_digest, told) if text in notes]
    # Work is a task and a prompt. One attempt may give a prompt twice, and then means it twice.
    is_retry = bool(sent) and sent[-1]["work"] == key.work and sent[-1]["attempt"] < ctx.attempt
    goes_on = is_retry and any(note["work"] == key.work and note["has_prompt"] for note in sent)

    parts = [GO_ON if goes_on else prompt]
    has_rules = has_tools and not any(note["has_rules"] for note in sent)
    if has_rules:
        parts.append(_RULES)
    if has_tools and (keys := _open_keys(ctx)):
        parts.append(f"You are not done until you have recorded each of these keys: {', '.join(keys)}")
    if has_tools and ctx.is_branch and not goes_on:
        parts.append(_SCORING)

    lines, known = ctx.summary.text.splitlines(), _lines_sent(sent)
    if not known.issubset(map(_digest, lines)):
        parts.append(_REPLACED)
        known = set()
    unknown = [line for line in lines if line.startswith("Pending [") and not line.endswith(UNFINISHED)]
    if news := [line for line in lines if _digest(line) not in known and line not in unknown]:
        parts.append("\n".join([_NEWS if known else _HEADING, *news]))
    if unknown:
        must_read = any("] check again: read " in line for line in unknown)
        parts.append("\n".join([_UNKNOWN, *unknown, _READ_FIRST] if must_read else [_UNKNOWN, *unknown]))

    text, lasting = "\n\n".join(parts), [_digest(line) for line in news if not line.startswith(_ALWAYS_SENT)]
    held = {"has_prompt": not goes_on, "has_rules": has_rules, "lines": lasting, "is_whole": not known}
    ctx.remember({"adapter": label, "text": _digest(text), "work": key.work, "attempt": ctx.attempt, **held})
    return text


def _open_keys(ctx: Context) -> list[str]:
    return [key for key in ctx.expects if not ctx.knows(key) and ctx.retracted(key) != "discarded"]


def _lines_sent(notes: list[dict[str, Any]]) -> set[str]:
    """Digests of the lines of the last whole summary, and of the news since."""
    lines: set[str] = set()
    for note in notes:
        if note["is_whole"]:
            lines = set(note["lines"])
        elif lines:
            lines.update(note["lines"])
    return lines


def _digest(text: object) -> str:
    return short_hash(encodable(text)) if isinstance(text, str) else ""
