"""The answer to Claude Code's SessionStart event. It needs only the standard library, so it starts quickly."""

import json
import os
import time
from contextlib import suppress
from itertools import chain, pairwise
from pathlib import Path

from relevo.claude_code.conversation import subagents
from relevo.claude_code.resume_warnings import resume_warnings
from relevo.claude_code.saved_session import load_session
from relevo.claude_code.transcript.disk import read_regular
from relevo.claude_code.transcript.locate import Tail, find_by_id, read_tail
from relevo.claude_code.transcript.reader import transcripts_in
from relevo.claude_code.transcript.rows import Json, as_count, as_text
from relevo.schemas.text import count, first_few, one_line

_MAX_FILES_FOR_MODEL = 40
_MAX_FILES_FOR_USER = 5
_MAX_NAME_CHARS = 160
_MAX_WARNING_CHARS = 1000
_MAX_COMMAND_BYTES = 2**20
_CLOCK_SLACK_S = 15
_NO_PARENT = {"systemMessage": "Relevo cannot tell which session this is a fork of. Run `relevo claude check` on it."}


def answer(event: Json) -> Json | None:
    """The hook's output for a resume or a fork, or None if there is nothing to warn of."""
    path = _find_transcript(event)
    if path is None:
        return _NO_PARENT if event.get("source") == "fork" else None
    folder = as_text(event.get("cwd"))
    saved = load_session(path, fallback=Path(folder) if folder else None)
    delegated = subagents(saved.transcript, saved.conversation.launches)
    changed = [*saved.changed, *saved.changed_under_reports(chain.from_iterable(map(saved.files_of, delegated)))]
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
    for warning in resume_warnings(saved):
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
    named = _named_on_command_line()
    if event.get("source") == "resume":
        return next(iter([*find_by_id(as_text(event.get("session_id"))), *named]), None)
    # It does give the size and the age of the parent's last reply, which tell it from its neighbours.
    tokens, idle_s = as_count(event.get("context_tokens")), event.get("seconds_since_last_response")
    if not isinstance(idle_s, int | float):
        return next(iter(named), None)

    def gap_s(candidate: Tail) -> float:
        return abs(time.time() - idle_s - candidate.replied_at)

    def rank(candidate: Tail) -> tuple[bool, bool, bool, float]:
        gap = gap_s(candidate)
        return gap > _CLOCK_SLACK_S, candidate.path not in named, candidate.tokens != tokens, gap

    candidates = filter(None, map(read_tail, [*named, *transcripts_in(path.parent)]))
    likely = [each for each in candidates if gap_s(each) <= _CLOCK_SLACK_S or each.tokens == tokens]
    return min(likely, key=rank).path if likely else next(iter(named), None)


def _named_on_command_line() -> list[Path]:
    """What followed `--resume` when the CLI that runs this hook was started. Only Linux shows that."""
    process = os.environ.get("CLAUDE_PID", "")
    words: list[str] = []
    with suppress(OSError):
        if process.isdecimal():
            words = os.fsdecode(read_regular(Path("/proc", process, "cmdline"), _MAX_COMMAND_BYTES)).split("\0")
    for word, following in pairwise(words):
        option, equals, value = word.partition("=")
        if option in ("--resume", "-r"):
            session = value if equals else following
            return [Path(session)] if session.endswith(".jsonl") else find_by_id(session)
    return []
