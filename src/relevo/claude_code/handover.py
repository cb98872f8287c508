"""The summary of a recorded session: the core's own, with the to-dos and subagents that only a transcript has."""

from collections.abc import Sequence

from relevo.agents.session.summary import summarize_session, with_text
from relevo.claude_code.importer import MAIN, Journaled
from relevo.claude_code.recording import Recording
from relevo.schemas.outcome import Claim, Outcome
from relevo.schemas.summary import Pending, Summary
from relevo.schemas.text import count, encodable, one_line

_MAX_FILE_LINES = 5
_MAX_LISTING_CHARS = 300
_MAX_REQUEST_CHARS = 400


def hand_over(recording: Recording, journaled: Journaled) -> Summary:
    state, conversation = journaled.state, recording.conversation
    summary = summarize_session(state, journaled.session, [state.progress.jobs[MAIN]])
    todos = [Pending(key=f"todo {n}", text=encodable(text)) for n, text in enumerate(conversation.todos.open(), 1)]
    work = [*todos, *map(_left_over, journaled.unfinished)]
    # The ledger's own pending list also holds each withheld remark, whose key alone tells a reader nothing.
    changed = [
        Pending(key=encodable(file.name), text=f"changed since it was seen: {file.why}") for file in recording.changed
    ]
    summary.pending = [*work, *changed]

    # A long session reads hundreds of files, which must not crowd out the rest.
    brief = summary.model_copy()
    if len(summary.confirmed) > _MAX_FILE_LINES:
        latest_first = summary.confirmed[::-1]
        text = f"still as seen: {_listing([claim.key for claim in latest_first])}"
        brief.confirmed = [Claim(key=count(len(latest_first), "file"), kind="finding", text=text)]
    if len(changed) > _MAX_FILE_LINES:
        text = f"changed since they were seen: {_listing([item.key for item in changed])}"
        brief.pending = [*work, Pending(key=count(len(changed), "file"), text=text)]
    notes = []
    if conversation.last_request != conversation.first_request:
        notes.append(f"Latest request: {one_line(conversation.last_request, _MAX_REQUEST_CHARS)}")
    if journaled.withheld:
        notes.append(f"Withheld: {count(journaled.withheld, 'remark')} that may rest on files that have changed")
    summary.text = with_text(brief, notes).text
    return summary


def _left_over(outcome: Outcome) -> Pending:
    assert outcome.error
    # Neither its prompt nor its last words, either of which may quote a file.
    return Pending(key=outcome.task, text=f"this subagent never finished ({outcome.error.kind})")


def _listing(names: Sequence[str]) -> str:
    shown: list[str] = []
    for name in names:
        if shown and sum(map(len, [*shown, name])) + 2 * len(shown) > _MAX_LISTING_CHARS:
            return f"{', '.join(shown)} and {len(names) - len(shown):,} more"
        shown.append(name)
    return ", ".join(shown)
