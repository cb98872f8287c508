"""Loads a session that Claude Code saved, and compares it with its project as it is now."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from relevo.claude_code.conversation import Conversation, Subagent
from relevo.claude_code.staleness.compare import FileComparison, Project
from relevo.claude_code.transcript.locate import folder_key
from relevo.claude_code.transcript.reader import History, Transcript
from relevo.schemas.errors import InputError


@dataclass(frozen=True)
class SavedSession:
    """A transcript, what the agent did in it, and how each file that it saw compares today."""

    transcript: Transcript
    conversation: Conversation
    project: Project
    files: list[FileComparison]
    is_whole: bool
    """False if what came before a compaction cannot be found."""

    @property
    def changed(self) -> list[FileComparison]:
        return sorted((file for file in self.files if file.status == "changed"), key=lambda file: file.name)

    def files_of(self, subagent: Subagent) -> list[FileComparison]:
        return list(self.project.compare(subagent.conversation.observations.files if subagent.conversation else {}))

    def changed_under_reports(self, files: Iterable[FileComparison]) -> list[FileComparison]:
        """Of subagents' files, those that have changed and that the session knows only from their reports."""
        known = self.conversation.observations.files
        stale = {file.name: file for file in files if file.status == "changed" and file.path not in known}
        return [stale[name] for name in sorted(stale)]


def load_session(path: Path, moved_to: Path | None = None, *, fallback: Path | None = None) -> SavedSession:
    """The project is at `moved_to`, else where it was recorded, else at `fallback`."""
    try:
        transcript = Transcript(path)
        history = History(transcript)
        conversation = Conversation(history.rows())
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}); give a Claude Code transcript") from None
    if history.is_empty:
        if transcript.bad_lines:
            raise InputError(f"{path}: it holds no conversation; give a transcript in UTF-8, one JSON object a line")
        what = "holds no conversation" if transcript.size else "is empty"
        raise InputError(f"{path}: it {what}, so there is nothing to resume; start a new session, or name another")
    project = _project_of(transcript, moved_to)
    if not project.exists:
        project = _project_of(transcript, fallback or _cwd_if_project(path) or moved_to)
    files = list(project.compare(conversation.observations.files))
    for file in files:
        if file.vanished:
            conversation.messages.drop_outdated(file.vanished, b"")
    return SavedSession(transcript, conversation, project, files, history.is_whole)


def _project_of(transcript: Transcript, moved_to: Path | None) -> Project:
    recorded = _recorded_root(transcript)
    folder = recorded.removeprefix("/") if os.name == "nt" else recorded
    return Project(recorded, Path(os.path.abspath(moved_to or folder)))


def _recorded_root(transcript: Transcript) -> str:
    """The agent may have moved into subfolders, so the root is the folder that the transcript is filed under."""
    folders = [PurePosixPath(folder) for folder in transcript.folders]
    for folder in folders:
        for candidate in (folder, *folder.parents):
            if folder_key(str(candidate)) == transcript.path.parent.name:
                return str(candidate)
    return str(folders[0]) if folders else ""


def _cwd_if_project(path: Path) -> Path | None:
    here = os.getcwd()
    return Path(here) if folder_key(here) == path.parent.name else None
