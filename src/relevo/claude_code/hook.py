"""The answer to Claude Code's SessionStart event."""

import json
import math
import time
from pathlib import Path

from relevo.claude_code.saved_session import load_session
from relevo.claude_code.transcript.locate import find_by_id, read_tail
from relevo.claude_code.transcript.reader import transcripts_in
from relevo.claude_code.transcript.rows import Json, as_count, as_text
from relevo.schemas.text import count, first_few, one_line

_MAX_FILES_FOR_MODEL = 40
_MAX_FILES_FOR_USER = 5
_MAX_NAME_CHARS = 160
_MAX_WARNING_CHARS = 1000
_CLOCK_SLACK_S = 15
_NOT_FOUND = {"systemMessage": "Relevo cannot tell which session this goes on from. Run `relevo claude check` on it."}


def answer(event: Json) -> Json | None:
    """The hook's output for a resume or a fork, or None if there is nothing to warn of."""
    path = _find_transcript(event)
    if path is None:
        return _NOT_FOUND if event.get("source") == "fork" or event.get("session_id") else None
    folder = as_text(event.get("cwd"))
    saved = load_session(path, fallback=Path(folder) if folder else None)
    changed = saved.changed
    for_user, for_model = [], []
    if changed:
        names = [one_line(file.name, _MAX_NAME_CHARS) for file in changed]
        for_user.append(
            f"{count(len(names), 'file')} changed since this session saw "
            f"{'it' if len(names) == 1 else 'them'}: {', '.join(first_few(names, _MAX_FILES_FOR_USER))}. "
            "`relevo claude check` prints the command for a fresh start."
        )
        lines = [
            f"- {json.dumps(name, ensure_ascii=False)}: {file.why}" for name, file in zip(names, changed, strict=True)
        ]
        for_model += [
            "These files are no longer as they appear earlier in this conversation. What you saw of them is stale, and "
            "so may be what you concluded from it. Read each again before you rely on it or edit it.",
            *first_few(lines, _MAX_FILES_FOR_MODEL),
        ]
    for warning in saved.surprises():
        sentence = f"Warning: {one_line(warning, _MAX_WARNING_CHARS)}."
        for_user.append(sentence)
        for_model.append(sentence)
    if not for_user:
        return None
    return {
        "systemMessage": f"Relevo: {' '.join(for_user)}",
        "hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": "\n".join(for_model)},
    }


def _find_transcript(event: Json) -> Path | None:
    """On a fork, the event names a file that does not exist yet, and does not name the parent."""
    path = Path(as_text(event.get("transcript_path")))
    if read_tail(path):
        return path
    if event.get("source") == "resume":
        return next(iter(find_by_id(as_text(event.get("session_id")))), None)
    # It does give the size and the age of the parent's last reply, which tell it from its neighbours.
    tokens, idle_s = as_count(event.get("context_tokens")), event.get("seconds_since_last_response")
    replied_at = time.time() - idle_s if isinstance(idle_s, int | float) else math.inf
    likely = []
    for other in filter(None, map(read_tail, transcripts_in(path.parent))):
        gap_s = abs(replied_at - other.replied_at)
        if gap_s <= _CLOCK_SLACK_S or (tokens and other.tokens == tokens):
            likely.append((gap_s > _CLOCK_SLACK_S, other.tokens != tokens, gap_s, other.path))
    return min(likely)[-1] if likely else None
