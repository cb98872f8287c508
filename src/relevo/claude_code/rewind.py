"""Finds the last point at which a session held nothing stale or refuted.

The cut comes before the first sight of a file that has changed, even if the agent has read it again since. It comes
before the launch of a subagent that saw a changed file, any other output that quotes one, any remark that a hand-over
would withhold, and the first mention of a refuted conclusion. It must not part a read from the agent's own later edit,
so it moves back past such reads too. Last, what it keeps is compared with the disk as a session of its own.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from relevo.claude_code.conversation import Conversation
from relevo.claude_code.importer import ImportedSession
from relevo.claude_code.saved_session import SavedSession
from relevo.claude_code.staleness.compare import FileComparison
from relevo.claude_code.staleness.messages import Change, Remark
from relevo.claude_code.timeline import Cut, Timeline
from relevo.claude_code.transcript.reader import History
from relevo.claude_code.transcript.rows import Row, ToolUse, as_text
from relevo.claude_code.transcript.subagents import SUBAGENT_TOOLS
from relevo.schemas.decision import Decision

_MAX_TRIES = 3
_RETRACTIONS = {"file_changed", "hypothesis_refuted"}


def is_cured_by_a_rewind(decision: Decision) -> bool:
    """Whether something has been retracted, and a cut could remove every reason to start afresh."""
    codes = {reason.code for reason in decision.reasons}
    return bool(codes & _RETRACTIONS) and codes <= {*_RETRACTIONS, "too_large", "alternatives"}


def find_cut(
    saved: SavedSession, imported: ImportedSession, refuted: Sequence[str], latest: int | None = None
) -> Cut | None:
    """None if no cut is valid, or if none keeps a file that the agent saw. `latest` is a bound on its position."""
    transcript, timeline = saved.transcript, saved.conversation.timeline
    # Past a broken link, the CLI's history is not the one that was checked.
    if imported.unmatched or transcript.broken_links or not (saved.is_whole and saved.project.exists):
        return None
    stale = _stale_positions(saved.conversation, saved.files, imported)
    stale += [timeline.launched_at.get(call, 0) for call in imported.stale_launches]
    cut = _last_cut(timeline, min([*stale, (latest or timeline.position) + 1]))
    if cut is None or not imported.has_every_change:
        return None
    history = History(transcript)
    cut = _last_cut(timeline, 1 + _count_clean(islice(history.rows(), cut.position), imported.changes, refuted))
    for _ in range(_MAX_TRIES):
        if cut is None:
            break
        kept = Conversation(islice(history.rows(), cut.position))
        files = list(saved.project.compare(kept.observations.files))
        stale = _stale_positions(kept, files, imported)
        if not stale:
            return cut if any(file.status == "same" for file in files) else None
        cut = _last_cut(timeline, min(stale))
    return None


def _stale_positions(conversation: Conversation, files: list[FileComparison], imported: ImportedSession) -> list[int]:
    """Where the agent first saw each file that has changed, and made each remark that is withheld."""
    paths = {file.path for file in files if file.status == "changed" or file.is_superseded}
    positions = [conversation.timeline.first_seen.get(path, 0) for path in paths | conversation.observations.superseded]
    remarks = conversation.messages.remarks
    return positions + [remark.position for remark in remarks if imported.safe_sentences(remark) != remark.everything]


def _last_cut(timeline: Timeline, before: int) -> Cut | None:
    """The last cut before a position that does not come between a read and its revision."""
    revisions = sorted((position, timeline.first_seen.get(path, 0)) for path, position in timeline.revised_at.items())
    for cut in reversed(timeline.cuts):
        while revisions and revisions[-1][0] > cut.position:
            before = min(before, revisions.pop()[1])
        if cut.position < before:
            return cut if cut.uuid else None
    return None


def _count_clean(rows: Iterable[Row], changes: Sequence[Change], refuted: Sequence[str]) -> int:
    """How many rows come before the first that quotes a changed file, or holds a refuted conclusion."""
    uses: dict[str, ToolUse] = {}
    clean = 0
    for row in rows:
        uses.update((use.id, use) for use in row.uses(row.cwd))
        prose = list(_prose(row, uses))
        if any(Remark(part).says(conclusion) for text in prose for part in _parts(text) for conclusion in refuted):
            break
        outputs = [result.text + json.dumps(uses[result.id].arguments) for result in row.results() if result.id in uses]
        if any(change.removed.is_quoted_by(text) for change in changes for text in prose):
            break
        said = [Remark(text) for text in row.texts if row.kind == "assistant"]
        if any(remark.repeating(change.removed) for remark in said for change in changes):
            break
        # Other files share lines with a changed one, so an output must also name it, as a search does.
        if any(change.name in text and change.removed.is_quoted_by(text) for change in changes for text in outputs):
            break
        # A shell command may print a file without naming it.
        printed = [result.text for result in row.results() if result.id in uses and uses[result.id].tool == "Bash"]
        if any(change.removed.is_quoted_by(text) for change in changes for text in printed):
            break
        clean += 1
    return clean


def _prose(row: Row, uses: dict[str, ToolUse]) -> Iterator[str]:
    """What a model wrote: messages, thoughts, plans, a compaction's summary, and subagents' prompts and reports."""
    if row.kind == "assistant" or row.fields.get("isCompactSummary"):
        yield from row.texts
        yield from (as_text(block.get("thinking")) for block in row.blocks("thinking"))
        for use in row.uses(row.cwd):
            yield from (as_text(use.arguments.get(name)) for name in ("plan", "prompt"))
    else:
        texts = [*row.texts, json.dumps(row.fields.get("attachment"), ensure_ascii=False)]
        yield from (text for text in texts if "<task-notification>" in text)
    for result in row.results():
        if result.id in uses and uses[result.id].tool in (*SUBAGENT_TOOLS, "TaskOutput"):
            yield result.text


def _parts(text: str) -> Iterator[str]:
    """A remark keeps only the ends of a long text, and none of its code."""
    text = text.replace("```", "").replace("~~~", "")
    return (text[start : start + 4000] for start in range(0, len(text), 3000))
