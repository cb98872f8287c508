"""Puts a recorded session before the lifecycle engine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from relevo.agents.policy.builtin import ask
from relevo.agents.session.lifecycle import with_causes
from relevo.claude_code.command import command_for
from relevo.claude_code.handover import hand_over
from relevo.claude_code.importer import Journaled
from relevo.claude_code.recording import Recording
from relevo.claude_code.transcript.launches import SUBAGENT_TOOLS
from relevo.schemas.claude import SessionCheck
from relevo.schemas.decision import Decision, Policy, Reason
from relevo.schemas.text import count, encodable, one_line

_RESULT_NOUNS = {
    "Bash": "shell command",
    **dict.fromkeys(("Grep", "Glob", "LS"), "file lookup"),
    **dict.fromkeys(("WebFetch", "WebSearch"), "web request"),
    **dict.fromkeys(SUBAGENT_TOOLS, "subagent"),
}
_BOOKKEEPING = ("Todo", "Task", "ToolSearch", "EnterPlanMode", "ExitPlanMode", "AskUserQuestion", "SendMessage")


def judge(
    recording: Recording, policy: Policy, now: float, refuted: Sequence[str] = (), alternatives: int = 0
) -> SessionCheck:
    transcript, conversation = recording.transcript, recording.conversation
    journaled = Journaled(recording, now, refuted)
    signals = replace(journaled.state.sessions.signals(journaled.session), alternatives=alternatives)
    decision = ask(policy, signals)
    if not transcript.has_main_line:
        reason = Reason(code="not_a_session", detail="this is a subagent's transcript, which cannot be resumed")
        decision = Decision(action="fresh_summary", reasons=[reason])
    decision.task = encodable(transcript.path.stem)
    decision.reasons = with_causes(decision.reasons, journaled.session.retractions)
    return SessionCheck(
        id=decision.task,
        name=encodable(transcript.name),
        transcript=encodable(transcript.path),
        project=encodable(recording.project.folder),
        age=signals.age,
        size_bytes=transcript.size,
        context_tokens=conversation.context_tokens,
        decision=decision,
        changed=[encodable(file.name) for file in recording.changed],
        how_changed={encodable(file.name): file.why for file in recording.changed},
        unchanged=sorted(encodable(file.name) for file in recording.files if file.status == "same"),
        unfinished_subagents=journaled.unfinished,
        not_verified=list(map(encodable, _not_verified(recording))),
        warnings=list(map(encodable, _warnings(recording, journaled))),
        summary=hand_over(recording, journaled),
        command=command_for(decision.action, recording, refuted),
    )


def _not_verified(recording: Recording) -> Iterator[str]:
    totals: dict[str, int] = {}
    for tool, number in recording.conversation.observations.unverifiable.items():
        if tool in _RESULT_NOUNS or not tool.startswith(_BOOKKEEPING):
            noun = _RESULT_NOUNS.get(tool, "other tool call")
            totals[noun] = totals.get(noun, 0) + number
    yield from (f"the output of {count(number, noun)}" for noun, number in totals.items())
    yield from (f"{file.name}: {file.why}" for file in recording.files if file.status == "unknown")
    if not recording.is_whole:
        yield "all that was read before its compaction: the transcript that it was forked from is not beside it"


def _warnings(recording: Recording, journaled: Journaled) -> Iterator[str]:
    transcript = recording.transcript
    if not recording.project.exists:
        yield f"the project folder {recording.project.folder} is missing; if it has moved, say where with --cwd"
    if transcript.bad_lines:
        yield f"skipped {count(transcript.bad_lines, 'unreadable line')} of the transcript"
    if transcript.broken_links:
        yield f"the transcript has {count(transcript.broken_links, 'broken link')}; what came before still counts"
    known = recording.conversation.observations.files
    names = ", ".join(sorted({file.name for file in journaled.second_hand if file.path not in known}))
    if names and recording.project.exists:
        yield f"subagents' reports may be stale, since files that they saw have changed: {one_line(names, 300)}"
    for text in journaled.unmatched:
        yield f'no remark reads like "{one_line(text, 80)}", so all are withheld; quote it to keep the others'
