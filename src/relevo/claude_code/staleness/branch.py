"""The git branch that a session believes it is on, and the one that its folder is on now. Git is never run.

Each row names a branch, but the CLI notices a switch late, or not at all. So a row counts only when its branch differs
from the row before, and the agent's own switches are read from its commands.
"""

import os
import re
from pathlib import Path

from relevo.claude_code.staleness.shell_syntax import Script
from relevo.claude_code.transcript.disk import read_regular
from relevo.claude_code.transcript.rows import Row

DETACHED = "HEAD"
"""What the CLI records for a detached HEAD, and also outside a repository."""
_MAX_HEAD_BYTES = 4096
_SWITCHED = re.compile(r"^Switched to (?:a new |and reset )?branch '(.+)'$", re.MULTILINE)
_MAY_SWITCH = ("checkout", "switch", "rebase", "bisect")


class Branch:
    """Where one agent's rows and commands leave it."""

    def __init__(self) -> None:
        self.name = ""
        self.folder = ""
        """The working directory of the last row that named a branch."""
        self._recorded = ""
        self._possible: set[str] = set()
        """Other branches that the agent may know itself to be on."""

    def allows(self, name: str) -> bool:
        return self.name in ("", DETACHED, name) or name in self._possible

    def on_row(self, row: Row) -> None:
        recorded = row.text("gitBranch")
        if not recorded:
            return
        self.folder = row.text("cwd")
        if recorded != self._recorded:
            self.name = self._recorded = recorded
            self._possible.clear()
        elif recorded != self.name and row.kind == "user" and row.texts:
            self._possible.add(recorded)  # The user may have switched back before this prompt.

    def on_script(self, script: Script, output: str, cwd: str, *, has_failed: bool) -> None:
        for pipeline in script.pipelines:
            program, *words = pipeline.stages[0]
            if program not in ("git", "gh"):
                continue
            is_rename = "branch" in words and not {"-m", "-M", "--move"}.isdisjoint(words)
            if not is_rename and set(words).isdisjoint(_MAY_SWITCH):
                continue
            switched = _SWITCHED.findall(output)
            if switched and pipeline.cwd == cwd and "-C" not in words[:1]:
                self.name = switched[-1]
                self._possible.clear()
            elif not has_failed or len(script.pipelines) > 1:
                # A quiet command does not show whether it named a branch, a commit or a file.
                self._possible.update(switched, words, (word.partition("/")[2] for word in words))
                is_commit = any(
                    re.fullmatch(r"--detach|[0-9a-f]{7,40}|v?\d+\.[\d.]+|.*[~^]\d*", each) for each in words
                )
                if is_commit or "HEAD is now at" in output or not {"rebase", "bisect"}.isdisjoint(words):
                    self._possible.add(DETACHED)


def branch_now(folder: Path) -> str | None:
    """The branch of the repository or worktree that holds a folder, or None if that cannot be told."""
    git = next((each / ".git" for each in (folder, *folder.parents) if os.path.exists(each / ".git")), None)
    if git is None:
        return None
    try:
        if not git.is_dir():
            git = git.parent / _read(git).removeprefix("gitdir: ")
        head = _read(git / "HEAD")
    except OSError:
        return None
    if re.fullmatch(r"[0-9a-f]{40,64}", head):
        return DETACHED
    name = head.removeprefix("ref: refs/heads/")
    return None if name in (head, ".invalid") else name  # A reftable repository keeps the real HEAD elsewhere.


def _read(path: Path) -> str:
    return read_regular(path, _MAX_HEAD_BYTES).decode(errors="replace").strip()
