"""What would surprise a resumed session, other than a changed file. Both `check` and the hook say it."""

from collections.abc import Iterator

from relevo.claude_code.saved_session import SavedSession
from relevo.claude_code.staleness.branch import DETACHED, branch_now
from relevo.claude_code.transcript.rows import as_path
from relevo.schemas.text import count, one_line

_MAX_BRANCH_CHARS = 100


def resume_warnings(saved: SavedSession) -> Iterator[str]:
    branch, project = saved.conversation.observations.branch, saved.project
    now = branch_now(project.folder) if project.exists else None
    if now and not branch.allows(now):
        # The session may have moved into another repository or worktree, and recorded that one's branch.
        there = branch_now(project.locate(as_path(branch.folder)))
        if there and not branch.allows(there):
            place = "has a detached HEAD" if there == DETACHED else f'is on "{one_line(there, _MAX_BRANCH_CHARS)}"'
            then = one_line(branch.name, _MAX_BRANCH_CHARS)
            yield f'the session was on the git branch "{then}", and the folder now {place}'
    if dropped := saved.transcript.dropped_replies:
        yield (
            f"a resume leaves out {count(dropped, 'message')} of the agent's work, because a later prompt is linked to "
            f"an old progress record; that work is not checked here, and is still in {saved.transcript.path}"
        )
