"""The git branch that a session believes it is on, and the one that its folder is on now. Git is never run.

Each row names a branch, but the CLI notices a switch late, or not at all. So a row counts only when its branch differs
from the row before, and the agent's own switches are read from its commands.
"""

import os
import re
from pathlib import Path

from relevo.claude_code.transcript.disk import read_regular
from relevo.claude_code.transcript.rows import Row

DETACHED = "HEAD"
"""What the CLI records for a detached HEAD, and also outside a repository."""
_MAX_HEAD_BYTES = 4096
_SWITCHED = re.compile(r"^Switched to (?:a new |and reset )?branch '(.+)'$", re.MULTILINE)
_MAY_SWITCH = re.compile(r"\b(?:git|gh pr) (?:checkout|switch|rebase|bisect|branch -[mM])\b([^;&|\n]*)")


class GitBranch:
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
        self.folder = row.cwd
        if recorded != self._recorded:
            self.name = self._recorded = recorded
            self._possible.clear()
        elif recorded != self.name and row.kind == "user" and row.texts:
            self._possible.add(recorded)  # The user may have switched back before this prompt.

    def on_command(self, command: str, output: str) -> None:
        for arguments in _MAY_SWITCH.findall(command):
            switched = _SWITCHED.findall(output)
            if switched and not re.search(r"\bcd ", command):
                self.name = switched[-1]
                self._possible.clear()
            else:  # It may have named a branch or a file, here or in another repository.
                self._possible.update(re.findall(r"[^\s'\"]+", f"{arguments} {arguments.replace('origin/', '')}"))
                self._possible.update(switched, [DETACHED] * ("HEAD is now at" in output))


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
