"""A session as it was recorded, set beside its project as it is now."""

import os
from dataclasses import dataclass
from pathlib import Path

from relevo.claude_code.staleness.compare import Comparison, Project
from relevo.claude_code.transcript.conversation import Conversation
from relevo.claude_code.transcript.lineage import Lineage
from relevo.claude_code.transcript.locate import folder_key, project_of
from relevo.claude_code.transcript.reader import Transcript
from relevo.schemas.errors import InputError


@dataclass(frozen=True)
class Recording:
    transcript: Transcript
    conversation: Conversation
    project: Project
    files: list[Comparison]
    is_whole: bool
    """False if what came before a compaction cannot be found."""

    @property
    def changed(self) -> list[Comparison]:
        return sorted((file for file in self.files if file.status == "changed"), key=lambda file: file.name)


def read_recording(path: Path, moved_to: Path | None = None, *, fallback: Path | None = None) -> Recording:
    """The project is at `moved_to`, else where it was recorded, else at `fallback`."""
    try:
        transcript = Transcript(path)
        lineage = Lineage(transcript)
        conversation = Conversation(lineage.rows())
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}); give a Claude Code transcript") from None
    if lineage.is_empty:
        if transcript.bad_lines:
            raise InputError(f"{path}: it holds no conversation; give a transcript in UTF-8, one JSON object a line")
        what = "holds no conversation" if transcript.size else "is empty"
        raise InputError(f"{path}: it {what}, so there is nothing to resume; start a new session, or name another")
    project = project_of(transcript, moved_to)
    if not project.exists and (folder := fallback or _here_if_filed_here(path)):
        project = project_of(transcript, folder)
    files = list(project.compare(conversation.observations.files))
    return Recording(transcript, conversation, project, files, lineage.is_whole)


def _here_if_filed_here(path: Path) -> Path | None:
    here = os.getcwd()
    return Path(here) if folder_key(here) == path.parent.name else None
