"""Loads a session that Claude Code saved, and compares it with its project as it is now."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from relevo.claude_code.activity import Activity
from relevo.claude_code.staleness.branch import DETACHED, branch_now
from relevo.claude_code.staleness.compare import FileComparison, Project
from relevo.claude_code.transcript.locate import folder_key
from relevo.claude_code.transcript.reader import SessionHistory, TranscriptFile
from relevo.claude_code.transcript.subagents import Launch, SubagentFinder
from relevo.schemas.errors import InputError
from relevo.schemas.text import count, one_line

_MAX_BRANCH_CHARS = 100


class Subagent(NamedTuple):
    """One subagent of a session, and how each file that it saw compares today."""

    launch: Launch
    activity: Activity | None
    """None if its own rows are gone."""
    files: list[FileComparison]


@dataclass(frozen=True)
class SavedSession:
    """A transcript, what the agent did in it, and how each file that it saw compares today."""

    transcript: TranscriptFile
    history: SessionHistory
    activity: Activity
    project: Project
    files: list[FileComparison]
    subagents: list[Subagent]

    @cached_property
    def second_hand(self) -> list[tuple[FileComparison, Launch]]:
        """The files that have changed since a subagent saw them. The session holds only its report."""
        return [(file, each.launch) for each in self.subagents for file in each.files if file.status == "changed"]

    @cached_property
    def changed(self) -> list[FileComparison]:
        """What the agent saw itself settles a file, and otherwise what its subagents saw."""
        files = {file.path: file._replace(why=f"{file.why} (a subagent saw it)") for file, _ in self.second_hand}
        files |= {file.path: file for file in self.files if file.status != "unknown" or file.view.revised_at}
        return sorted((file for file in files.values() if file.status == "changed"), key=lambda file: file.name)

    def surprises(self) -> Iterator[str]:
        """What a resumed session would not expect, other than a changed file. Both `check` and the hook say it."""
        branch, project = self.activity.branch, self.project
        now = branch_now(project.folder) if project.exists else None
        if now and not branch.allows(now):
            # The session may have moved into another repository or worktree, and recorded that one's branch.
            there = branch_now(project.locate(branch.folder))
            if there and not branch.allows(there):
                place = "has a detached HEAD" if there == DETACHED else f'is on "{one_line(there, _MAX_BRANCH_CHARS)}"'
                then = one_line(branch.name, _MAX_BRANCH_CHARS)
                yield f'the session was on the git branch "{then}", and the folder now {place}'
        if dropped := self.transcript.dropped_replies:
            yield (
                f"a resume leaves out {count(dropped, 'message')} of the agent's work, because a later prompt is "
                f"linked to an old progress record; it is not checked here, and is still in {self.transcript.path}"
            )


def load_session(path: Path, moved_to: Path | None = None, *, fallback: Path | None = None) -> SavedSession:
    """The project is at `moved_to`, else where it was recorded, else at `fallback`."""
    try:
        transcript = TranscriptFile(path)
        history = SessionHistory(transcript)
        activity = Activity(history.rows())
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
    files = list(project.compare(activity.files.views))
    return SavedSession(transcript, history, activity, project, files, list(_subagents(transcript, activity, project)))


def _subagents(transcript: TranscriptFile, parent: Activity, project: Project) -> Iterator[Subagent]:
    finder = SubagentFinder(transcript, parent.launches)
    for launch in parent.launches.by_call.values():
        activity = None
        with suppress(OSError):
            rows = finder.take_rows(launch)
            activity = None if rows is None else Activity(rows, is_subagent=True)
        yield Subagent(launch, activity, list(project.compare(activity.files.views)) if activity else [])


def _project_of(transcript: TranscriptFile, moved_to: Path | None) -> Project:
    recorded = _recorded_root(transcript)
    folder = recorded.removeprefix("/") if os.name == "nt" else recorded
    return Project(recorded, Path(os.path.abspath(moved_to or folder)))


def _recorded_root(transcript: TranscriptFile) -> str:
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
