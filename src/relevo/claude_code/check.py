"""The result of `relevo claude check`: the decision on a saved session, its hand-over, and what was not verified."""

from collections import Counter
from collections.abc import Iterator, Sequence

from relevo.agents.session import ask
from relevo.claude_code.command import command_for, rewind_command
from relevo.claude_code.findings import Findings, shown
from relevo.claude_code.handover import DEFAULT_LINES, hand_over
from relevo.claude_code.rewind import already_run, valid_cuts
from relevo.claude_code.saved_session import SavedSession
from relevo.claude_code.transcript.subagents import SUBAGENT_TOOLS
from relevo.schemas.claude import SessionCheck
from relevo.schemas.decision import Decision, FlagKind, Policy, Reason, Signals
from relevo.schemas.errors import InputError
from relevo.schemas.summary import Summary
from relevo.schemas.text import count, encodable

_RESULT_NOUNS = {
    "Bash": "shell command",
    **dict.fromkeys(("Grep", "Glob", "LS"), "file lookup"),
    **dict.fromkeys(("WebFetch", "WebSearch"), "web request"),
    **dict.fromkeys(SUBAGENT_TOOLS, "subagent"),
}
_BOOKKEEPING = ("Todo", "Task", "ToolSearch", "EnterPlanMode", "ExitPlanMode", "AskUserQuestion", "SendMessage")
_CURED_BY_A_REWIND = {"file_changed", "hypothesis_refuted", "too_large", "alternatives"}


def judge(
    saved: SavedSession,
    policy: Policy,
    now: float,
    refuted: Sequence[str] = (),
    alternatives: int = 0,
    lines: int = DEFAULT_LINES,
) -> SessionCheck:
    transcript, activity, findings = saved.transcript, saved.activity, Findings(saved, refuted)
    causes: dict[FlagKind, str] = {}
    if changed := saved.changed:
        causes["file_changed"] = encodable(f"file:{changed[0].name} changed: {changed[0].why}")
    if refuted:
        causes["hypothesis_refuted"] = f'the user knows "{shown(refuted[0], 200)}" to be wrong'
    signals = Signals(
        age=max(0.0, now - (transcript.modified_at if activity.active_at is None else activity.active_at)),
        flags=tuple(causes),
        context_tokens=activity.context_tokens if activity.compacted_to is None else activity.compacted_to,
        overflowed=findings.last_error is not None and findings.last_error.kind == "overflow",
        alternatives=alternatives,
    )
    decision = _decide(saved, policy, signals, {str(code): detail for code, detail in causes.items()})
    is_curable = causes and {reason.code for reason in decision.reasons} <= _CURED_BY_A_REWIND
    cuts = valid_cuts(findings) if is_curable else []
    can_rewind = cuts and ask(policy, Signals(age=signals.age, context_tokens=cuts[-1].tokens)).action == "resume"
    return SessionCheck(
        id=decision.task,
        name=encodable(transcript.name),
        transcript=encodable(transcript.path),
        project=encodable(saved.project.folder),
        age=signals.age,
        size_bytes=transcript.size,
        context_tokens=activity.context_tokens,
        decision=decision,
        changed=[encodable(file.name) for file in changed],
        how_changed={encodable(file.name): file.why for file in changed},
        unchanged=sorted(encodable(file.name) for file in saved.files if file.status == "same"),
        unfinished_subagents=findings.unfinished,
        not_verified=list(map(encodable, _not_verified(saved))),
        warnings=list(map(encodable, _warnings(findings))),
        summary=hand_over(findings, lines),
        command=command_for(decision.action, saved, refuted, lines),
        rewind_command=rewind_command(cuts[-1].uuid, saved, refuted, lines) if can_rewind else None,
    )


def summarize_after(saved: SavedSession, uuid: str, refuted: Sequence[str], lines: int) -> Summary:
    """What a session that is rewound to the row `uuid` must be told. It raises if that would keep anything stale."""
    findings = Findings(saved, refuted)
    cut = next((cut for cut in valid_cuts(findings) if cut.uuid == uuid), None)
    if cut is None:
        raise InputError(f"--after {uuid}: a rewind to there is not valid now; run `relevo claude check` again")
    return hand_over(findings, lines, cut.position, already_run(findings, cut))


def _decide(saved: SavedSession, policy: Policy, signals: Signals, causes: dict[str, str]) -> Decision:
    """The policy knows only that something changed or was refuted. `causes` says what."""
    task, answer = encodable(saved.transcript.path.stem), ask(policy, signals)
    if not saved.transcript.has_main_chain:
        reason = Reason(code="not_a_session", detail="this is a subagent's transcript, which cannot be resumed")
        return Decision(task=task, action="fresh_summary", reasons=[reason])
    reasons = [Reason(code=each.code, detail=causes.get(each.code, each.detail)) for each in answer.reasons]
    return Decision(task=task, action=answer.action, reasons=reasons)


def _not_verified(saved: SavedSession) -> Iterator[str]:
    totals: Counter[str] = Counter()
    for tool, number in saved.activity.files.unverifiable.items():
        if tool in _RESULT_NOUNS or not tool.startswith(_BOOKKEEPING):
            totals[_RESULT_NOUNS.get(tool, "other tool call")] += number
    yield from (f"the output of {count(number, noun)}" for noun, number in totals.items() if number)
    yield from (f"{file.name}: {file.why}" for file in saved.files if file.status == "unknown")
    if not saved.history.is_whole:
        yield "all that was read before its compaction: the transcript that it goes on from was not found"


def _warnings(findings: Findings) -> Iterator[str]:
    saved, transcript = findings.saved, findings.saved.transcript
    if not saved.project.exists:
        yield f"the project folder {saved.project.folder} is missing; if it has moved, say where with --cwd"
    yield from saved.surprises()
    if transcript.bad_lines:
        yield f"skipped {count(transcript.bad_lines, 'unreadable line')} of the transcript"
    if transcript.broken_links:
        yield f"the transcript has {count(transcript.broken_links, 'broken link')}; what came before still counts"
    for text in findings.unmatched:
        yield f'no remark says "{shown(text, 80)}" word for word, so all are withheld; quote it to keep the others'
