"""The line to paste into a POSIX shell, to go on as was decided."""

import os
import re
import shlex
import shutil
import sys
import uuid
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from relevo.claude_code.handover import DEFAULT_LINES
from relevo.claude_code.saved_session import SavedSession
from relevo.claude_code.transcript.locate import find_by_id
from relevo.schemas.decision import Action

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def command_for(action: Action, saved: SavedSession, refuted: Sequence[str], lines: int) -> str:
    steps = _enter(saved)
    if action == "fresh_summary":
        steps += [_make_handover(saved, refuted, lines), 'claude --append-system-prompt "$handover"']
    elif action == "fork":
        steps.append(_line("claude", "--resume", _session(saved), "--fork-session"))
    else:
        steps.append(_line("claude", "--resume", _session(saved)))
    return " && ".join(steps)


def rewind_command(cut: str, saved: SavedSession, refuted: Sequence[str], lines: int) -> str:
    """Forks the session at the row `cut`, and opens the fork with what came after that as its prompt.

    Without `--print`, the CLI ignores `--resume-session-at` and says nothing. So the fork is made with `--print`, by
    a local command that asks no model. A resumed session also ignores an appended system prompt.
    """
    path = saved.transcript.path
    ids = (str(uuid.uuid5(uuid.NAMESPACE_URL, ascii((path.stem, cut, number)))) for number in count())
    fork = next(each for each in ids if not find_by_id(each))
    options = ["--resume-session-at", cut, "--fork-session", "--session-id", fork]
    steps = [
        *_enter(saved),
        _make_handover(saved, refuted, lines, f"--after={cut}"),
        _line("claude", "--resume", _session(saved), *options, "--print", f"/rename rewound-{fork[:8]}"),
        f'claude --resume {fork} "$handover"',
    ]
    return " && ".join(steps)


def _session(saved: SavedSession) -> str:
    """Claude Code finds an id only among its own sessions, and takes any other transcript by its path."""
    path = saved.transcript.path
    is_found_by_id = _UUID.fullmatch(path.stem) and find_by_id(path.stem) == [path]
    return path.stem if is_found_by_id else str(path)


def _enter(saved: SavedSession) -> list[str]:
    if not saved.project.exists:
        return []
    folder = str(saved.project.folder)
    # The shell strips a final newline from what `_quote` has it print.
    return [_line("cd", f"{folder}/." if folder.endswith("\n") else folder)]


def _make_handover(saved: SavedSession, refuted: Sequence[str], lines: int, *more: str) -> str:
    """A step of its own, so that no session starts if there is no summary to give it."""
    project = saved.project
    options = [f"--refuted={text}" for text in refuted]
    if project.exists and str(project.folder) != project.recorded:
        options = ["--cwd", ".", *options]
    if lines != DEFAULT_LINES:
        options += ["--lines", str(lines)]
    return f"handover=$({_line(*_relevo(), 'claude', 'summary', _session(saved), *options, *more)})"


def _relevo() -> list[str]:
    """This very program, even if it was started by its path or through a runner."""
    found = shutil.which("relevo")
    if found and os.path.isabs(found) and Path(found).resolve().parent == Path(sys.executable).parent.resolve():
        return ["relevo"]
    return [sys.executable, "-P", "-m", "relevo"]


def _line(*words: str) -> str:
    return " ".join(map(_quote, words))


def _quote(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # A control code would act on the terminal that shows the command, so the shell is left to make it.
    spelt = re.sub(rb"[^\w/.]", lambda match: b"\\%03o" % match[0][0], os.fsencode(word))
    return f"\"$(printf '{spelt.decode()}')\""
