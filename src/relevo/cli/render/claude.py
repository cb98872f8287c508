"""Prints Claude Code's sessions and the verdict on each."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from relevo.cli.render.terminal import COLOURS, Span, echo, say, show_decision, show_omitted
from relevo.schemas.claude import ListedSession, SessionCheck
from relevo.schemas.duration import format_duration
from relevo.schemas.outcome import Outcome
from relevo.schemas.text import count, one_line

_MAX_LISTED = 20
_MAX_FINDING_CHARS = 400
_MIN_TITLE_CHARS = 20
_SHORT_ID_CHARS = 8


def show_sessions(sessions: Sequence[ListedSession], folder: Path) -> None:
    if not sessions:
        say(f"No Claude Code sessions for {folder}.")
        return
    header = f"{'ID':<{_SHORT_ID_CHARS}}  {'AGE':>7}  {'TOKENS':>9}  {'VERDICT':<13}  "
    room = max(_MIN_TITLE_CHARS, shutil.get_terminal_size().columns - len(header))
    say(("NAME", "dim"), prefix=(header, "dim"))
    for each in sessions:
        action = each.decision.action
        figures = f"{each.id[:_SHORT_ID_CHARS]:<{_SHORT_ID_CHARS}}  {_age(each):>7}  {each.context_tokens:>9,}  "
        title: Span = (one_line(each.name or each.summary.goal, room), "bold" if each.name else "")
        say((f"{action:<13}", COLOURS[action]), "  ", title, prefix=figures, hang=" " * len(header))
        if problems := _problems(each):
            say((problems, "dim"), prefix=" " * (len(header) - 15))


def show_check(check: SessionCheck) -> None:
    say((check.name or check.id, "bold"), (f"  idle for {_age(check)}, {check.context_tokens:,} tokens", "dim"))
    if check.summary.goal:
        say((one_line(check.summary.goal, 150), "dim"))
    echo()
    show_decision(check.decision)
    for warning in check.warnings:
        say(warning, prefix=("  warning: ", "yellow"), hang="    ")
    changed: list[list[Span]] = [[(name, "red"), (f"  {why}", "dim")] for name, why in check.how_changed.items()]
    _show_section(
        f"Changed: {len(changed):,} of {count(len(changed) + len(check.unchanged), 'file')} compared", changed
    )
    if check.unchanged and not changed:
        echo()
        say(("Unchanged: ", "bold"), f"{count(len(check.unchanged), 'file')}, still as the agent saw them")
    if check.unfinished_subagents:
        echo()
        say(("Subagents that never finished", "bold"))
    for outcome in check.unfinished_subagents[:_MAX_LISTED]:
        _show_subagent(outcome)
    show_omitted(len(check.unfinished_subagents), _MAX_LISTED)
    _show_section("Not verified", [[item] for item in check.not_verified])
    if check.rewind_command:
        echo()
        say(("To rewind instead, and keep the turns from before anything stale:", "bold"))
        echo(check.rewind_command)
    echo()
    say((_how_to_run(check), "bold"))
    echo(check.command)


def _show_section(title: str, items: Sequence[Sequence[Span]]) -> None:
    if items:
        echo()
        say((title, "bold"))
    for spans in items[:_MAX_LISTED]:
        say(*spans, prefix="  ", hang="    ")
    show_omitted(len(items), _MAX_LISTED)


def _show_subagent(outcome: Outcome) -> None:
    say((outcome.task, "yellow"), f": {outcome.error.message}" if outcome.error else "", prefix="  ", hang="    ")
    for label, names in [("saw", [claim.key for claim in outcome.confirmed]), ("stale", outcome.pending)]:
        if names:
            say(one_line(", ".join(names), _MAX_FINDING_CHARS), prefix=(f"    {label:<6}", "dim"))
    for claim in outcome.hypotheses:
        say(one_line(claim.text, _MAX_FINDING_CHARS), prefix=("    said  ", "dim"))


def _how_to_run(check: SessionCheck) -> str:
    if check.decision.action == "fork":
        return "Run once for each approach:"
    if any(reason.code == "alternatives" for reason in check.decision.reasons):
        return "Run once for each approach, since a fork would inherit the fault:"
    return "Run:"


def _problems(session: ListedSession) -> str:
    problems = [f"{count(len(session.changed), 'file')} changed"] if session.changed else []
    problems += [reason.code.replace("_", " ") for reason in session.decision.reasons if reason.code.startswith("too_")]
    if session.unfinished_subagents:
        problems.append(count(len(session.unfinished_subagents), "unfinished subagent"))
    return ", ".join(problems)


def _age(session: ListedSession) -> str:
    return format_duration(round(session.age))
