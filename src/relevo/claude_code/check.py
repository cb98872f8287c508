"""The result of `relevo claude check`: the decision on a saved session, its summary, and what was not verified."""

from collections import Counter
from collections.abc import Iterator, Sequence

from relevo.agents.session import ask, with_causes, with_text
from relevo.claude_code.command import command_for
from relevo.claude_code.importer import MAIN, ImportedSession
from relevo.claude_code.resume_warnings import resume_warnings
from relevo.claude_code.saved_session import SavedSession
from relevo.claude_code.transcript.subagents import SUBAGENT_TOOLS
from relevo.schemas.claude import SessionCheck
from relevo.schemas.decision import Decision, Policy, Reason
from relevo.schemas.outcome import Claim, Outcome
from relevo.schemas.summary import Pending, Summary
from relevo.schemas.text import count, encodable, one_line

_RESULT_NOUNS = {
    "Bash": "shell command",
    **dict.fromkeys(("Grep", "Glob", "LS"), "file lookup"),
    **dict.fromkeys(("WebFetch", "WebSearch"), "web request"),
    **dict.fromkeys(SUBAGENT_TOOLS, "subagent"),
}
_BOOKKEEPING = ("Todo", "Task", "ToolSearch", "EnterPlanMode", "ExitPlanMode", "AskUserQuestion", "SendMessage")
_MAX_FILE_LINES = 5
_MAX_LISTING_CHARS = 300
_MAX_REQUEST_CHARS = 400


def judge(
    saved: SavedSession, policy: Policy, now: float, refuted: Sequence[str] = (), alternatives: int = 0
) -> SessionCheck:
    transcript, conversation = saved.transcript, saved.conversation
    imported = ImportedSession(saved, now, refuted)
    state, session = imported.state, imported.state.sessions.by_name[MAIN]
    signals = state.sessions.signals(session, now, alternatives)
    decision = ask(policy, signals)
    if not transcript.has_main_chain:
        reason = Reason(code="not_a_session", detail="this is a subagent's transcript, which cannot be resumed")
        decision = Decision(action="fresh_summary", reasons=[reason])
    decision.task = encodable(transcript.path.stem)
    decision.reasons = with_causes(decision.reasons, state, session)
    return SessionCheck(
        id=decision.task,
        name=encodable(transcript.name),
        transcript=encodable(transcript.path),
        project=encodable(saved.project.folder),
        age=signals.age,
        size_bytes=transcript.size,
        context_tokens=conversation.context_tokens,
        decision=decision,
        changed=[encodable(file.name) for file in saved.changed],
        how_changed={encodable(file.name): file.why for file in saved.changed},
        unchanged=sorted(encodable(file.name) for file in saved.files if file.status == "same"),
        unfinished_subagents=imported.unfinished,
        not_verified=list(map(encodable, _not_verified(saved))),
        warnings=list(map(encodable, _warnings(saved, imported))),
        summary=_summarize(saved, imported),
        command=command_for(decision.action, saved, refuted),
    )


def _not_verified(saved: SavedSession) -> Iterator[str]:
    totals: Counter[str] = Counter()
    for tool, number in saved.conversation.observations.unverifiable.items():
        if tool in _RESULT_NOUNS or not tool.startswith(_BOOKKEEPING):
            totals[_RESULT_NOUNS.get(tool, "other tool call")] += number
    yield from (f"the output of {count(number, noun)}" for noun, number in totals.items())
    yield from (f"{file.name}: {file.why}" for file in saved.files if file.status == "unknown")
    if not saved.is_whole:
        yield "all that was read before its compaction: the transcript that it was forked from is not beside it"


def _warnings(saved: SavedSession, imported: ImportedSession) -> Iterator[str]:
    transcript = saved.transcript
    if not saved.project.exists:
        yield f"the project folder {saved.project.folder} is missing; if it has moved, say where with --cwd"
    yield from resume_warnings(saved)
    if transcript.bad_lines:
        yield f"skipped {count(transcript.bad_lines, 'unreadable line')} of the transcript"
    if transcript.broken_links:
        yield f"the transcript has {count(transcript.broken_links, 'broken link')}; what came before still counts"
    known = saved.conversation.observations.files
    names = ", ".join(sorted({file.name for file in imported.second_hand if file.path not in known}))
    if names and saved.project.exists:
        yield f"subagents' reports may be stale, since files that they saw have changed: {one_line(names, 300)}"
    for text in imported.unmatched:
        yield f'no remark reads like "{one_line(text, 80)}", so all are withheld; quote it to keep the others'


def _summarize(saved: SavedSession, imported: ImportedSession) -> Summary:
    """The core's summary, plus the to-dos and subagents that only a transcript has."""
    conversation = saved.conversation
    summary = imported.session.summary
    todos = [Pending(key=f"todo {n}", text=encodable(text)) for n, text in enumerate(conversation.todos.open(), 1)]
    work = [*todos, *map(_as_pending, imported.unfinished)]
    # The ledger's own pending list also holds each withheld remark, whose key alone tells a reader nothing.
    changed = [
        Pending(key=encodable(file.name), text=f"changed since it was seen: {file.why}") for file in saved.changed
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
    if imported.withheld:
        notes.append(f"Withheld: {count(imported.withheld, 'remark')} that may rest on files that have changed")
    summary.text = with_text(brief, notes).text
    return summary


def _as_pending(outcome: Outcome) -> Pending:
    assert outcome.error
    # Neither its prompt nor its last words, either of which may quote a file.
    return Pending(key=outcome.task, text=f"this subagent never finished ({outcome.error.kind})")


def _listing(names: Sequence[str]) -> str:
    shown: list[str] = []
    for name in names:
        if shown and len(", ".join([*shown, name])) > _MAX_LISTING_CHARS:
            return f"{', '.join(shown)} and {len(names) - len(shown):,} more"
        shown.append(name)
    return ", ".join(shown)
