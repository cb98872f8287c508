"""The result of `relevo claude check`: the decision on a saved session, its summary, and what was not verified."""

from collections import Counter
from collections.abc import Iterator, Sequence

from relevo.agents.session import ask, with_causes
from relevo.claude_code.command import command_for, rewind_command
from relevo.claude_code.handover import Handover
from relevo.claude_code.importer import MAIN, ImportedSession
from relevo.claude_code.layout import DEFAULT_LINES
from relevo.claude_code.resume_warnings import resume_warnings
from relevo.claude_code.rewind import find_cut, is_cured_by_a_rewind
from relevo.claude_code.saved_session import SavedSession
from relevo.claude_code.transcript.subagents import SUBAGENT_TOOLS
from relevo.schemas.claude import SessionCheck
from relevo.schemas.decision import Decision, Policy, Reason, Signals
from relevo.schemas.errors import InputError
from relevo.schemas.summary import Summary
from relevo.schemas.text import count, encodable, one_line

_RESULT_NOUNS = {
    "Bash": "shell command",
    **dict.fromkeys(("Grep", "Glob", "LS"), "file lookup"),
    **dict.fromkeys(("WebFetch", "WebSearch"), "web request"),
    **dict.fromkeys(SUBAGENT_TOOLS, "subagent"),
}
_BOOKKEEPING = ("Todo", "Task", "ToolSearch", "EnterPlanMode", "ExitPlanMode", "AskUserQuestion", "SendMessage")


def judge(
    saved: SavedSession,
    policy: Policy,
    now: float,
    refuted: Sequence[str] = (),
    alternatives: int = 0,
    lines: int = DEFAULT_LINES,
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
    handover = Handover(saved, imported)
    handover.summary.text = handover.text(lines)
    cut = find_cut(saved, imported, refuted) if is_cured_by_a_rewind(decision) else None
    if cut and ask(policy, Signals(age=signals.age, context_tokens=cut.tokens)).action != "resume":
        cut = None
    changed = [*saved.changed, *imported.changed_under_reports]
    return SessionCheck(
        id=decision.task,
        name=encodable(transcript.name),
        transcript=encodable(transcript.path),
        project=encodable(saved.project.folder),
        age=signals.age,
        size_bytes=transcript.size,
        context_tokens=conversation.context_tokens,
        decision=decision,
        changed=[encodable(file.name) for file in changed],
        how_changed={encodable(file.name): file.why for file in changed},
        unchanged=sorted(encodable(file.name) for file in saved.files if file.status == "same"),
        unfinished_subagents=imported.unfinished,
        not_verified=list(map(encodable, _not_verified(saved))),
        warnings=list(map(encodable, _warnings(saved, imported))),
        summary=handover.summary,
        command=command_for(decision.action, saved, refuted, lines),
        rewind_command=rewind_command(cut.uuid, saved, refuted, lines) if cut else None,
    )


def summarize_after(saved: SavedSession, uuid: str, now: float, refuted: Sequence[str], lines: int) -> Summary:
    """What a session that is rewound to the row `uuid` must be told. It raises if that would keep anything stale."""
    imported = ImportedSession(saved, now, refuted)
    cut = next((cut for cut in saved.conversation.timeline.cuts if cut.uuid == uuid), None)
    if cut is None or find_cut(saved, imported, refuted, cut.position) != cut:
        raise InputError(f"--after {uuid}: a rewind to there is not valid now; run `relevo claude check` again")
    handover = Handover(saved, imported)
    return handover.summary.model_copy(update={"text": handover.text(lines, cut.position)})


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
    for text in imported.unmatched:
        yield f'no remark reads like "{one_line(text, 80)}", so all are withheld; quote it to keep the others'
