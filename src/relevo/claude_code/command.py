"""The line to paste into a POSIX shell, to go on as was decided."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from relevo.claude_code.recording import Recording
from relevo.claude_code.transcript.locate import with_id
from relevo.schemas.decision import Action

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def command_for(action: Action, recording: Recording, refuted: Sequence[str]) -> str:
    path, project = recording.transcript.path, recording.project
    # Claude Code finds an id only among its own sessions, and takes any other transcript by its path.
    session = path.stem if _UUID.fullmatch(path.stem) and with_id(path.stem) == [path] else str(path)
    folder = str(project.folder)
    steps = [_line("cd", folder + "/." * folder.endswith("\n"))] if project.exists else []
    if action == "fresh_summary":
        moved = ["--cwd", "."] if project.exists and folder != project.recorded else []
        summary = _line(*_relevo(), "claude", "summary", session, *moved, *(f"--refuted={text}" for text in refuted))
        # A step of its own, so that no session starts if there is no summary to give it.
        steps += [f"handover=$({summary})", 'claude --append-system-prompt "$handover"']
    else:
        steps.append(_line("claude", "--resume", session, *["--fork-session"] * (action == "fork")))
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
