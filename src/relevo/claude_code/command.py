"""The line to paste into a POSIX shell, to go on as was decided."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from relevo.claude_code.saved_session import SavedSession
from relevo.claude_code.transcript.locate import find_by_id
from relevo.schemas.decision import Action

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def command_for(action: Action, saved: SavedSession, refuted: Sequence[str]) -> str:
    path, project = saved.transcript.path, saved.project
    # Claude Code finds an id only among its own sessions, and takes any other transcript by its path.
    is_found_by_id = _UUID.fullmatch(path.stem) and find_by_id(path.stem) == [path]
    session = path.stem if is_found_by_id else str(path)
    folder = str(project.folder)
    steps = []
    if project.exists:
        # The shell strips a final newline from what `_quote` has it print.
        steps.append(_line("cd", f"{folder}/." if folder.endswith("\n") else folder))
    if action == "fresh_summary":
        moved = ["--cwd", "."] if project.exists and folder != project.recorded else []
        summary = _line(*_relevo(), "claude", "summary", session, *moved, *(f"--refuted={text}" for text in refuted))
        # A step of its own, so that no session starts if there is no summary to give it.
        steps += [f"handover=$({summary})", 'claude --append-system-prompt "$handover"']
    elif action == "fork":
        steps.append(_line("claude", "--resume", session, "--fork-session"))
    else:
        steps.append(_line("claude", "--resume", session))
    return " && ".join(steps)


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
