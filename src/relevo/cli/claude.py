"""`relevo claude`."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from relevo.cli import options
from relevo.cli.claude_hook import hook
from relevo.schemas.errors import InputError
from relevo.schemas.text import one_line

if TYPE_CHECKING:
    from relevo.claude_code.saved_session import SavedSession
    from relevo.schemas.claude import SessionCheck
    from relevo.schemas.decision import Policy

_SESSION_HELP = "SESSION is an id or its start, a name, or a transcript's path. Left out, it is the folder's latest."


def _parse_cwd(_: click.Context, __: click.Parameter, text: str | None) -> Path | None:
    if text is None:
        return None
    if not os.path.isdir(text):
        raise InputError(f"--cwd {text}: no such folder; give the folder where the project is now")
    return Path(os.path.abspath(text))


def _parse_now(_: click.Context, __: click.Parameter, text: str | None) -> float:
    from relevo.claude_code.transcript.rows import parse_time

    moment = time.time() if text is None else parse_time(text)
    if moment is None:
        raise InputError(f"--now {text}: not an ISO 8601 time; write one like 2026-03-01T09:30:00Z")
    return moment


def _parse_refuted(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    conclusions = dict.fromkeys(one_line(text).strip() for text in texts)
    if "" in conclusions:
        raise InputError('--refuted: the text is empty; give the conclusion, such as --refuted "The cache is to blame"')
    return list(conclusions)


_session = click.argument("session", required=False)
_cwd = click.option("--cwd", metavar="DIR", callback=_parse_cwd, help="Where the project folder is now.")
_now = click.option("--now", metavar="ISO", callback=_parse_now, help="Judge ages as of this time.")
_refuted = click.option(
    "--refuted", multiple=True, metavar="TEXT", callback=_parse_refuted, help="A conclusion that you know to be wrong."
)
_lines = click.option(
    "--lines", type=click.IntRange(5, 1000), default=30, show_default=True, metavar="N", help="The hand-over's length."
)
_max_age = click.option("--max-age", metavar="DURATION", help="The longest idle time to resume after.  [default: 7d]")
_max_tokens = click.option(
    "--max-context-tokens",
    type=click.IntRange(0),
    metavar="N",
    help="The largest context to resume.  [default: 150000]",
)


@click.group(commands=[hook])
def claude() -> None:
    """Tell whether a Claude Code session is safe to resume. It only reads, and needs no model or key."""


@claude.command("list")
@_cwd
@_now
@_max_age
@_max_tokens
@options.as_json
def list_sessions(cwd: Path | None, now: float, as_json: bool, **limits: Any) -> None:
    """List this folder's sessions, with a verdict on each."""
    from relevo.claude_code.check import judge
    from relevo.claude_code.saved_session import load_session
    from relevo.claude_code.transcript.locate import sessions_of
    from relevo.cli.render.claude import show_sessions
    from relevo.cli.render.terminal import print_json, warn
    from relevo.schemas.claude import SessionList

    folder = cwd or Path.cwd()
    policy = _policy(limits)
    found = SessionList(sessions=[], warnings=[])
    for path in sessions_of(folder):
        try:
            found.sessions.append(judge(load_session(path, cwd, fallback=folder), policy, now))
        except InputError as error:
            found.warnings.append(one_line(str(error)))
    warn(found.warnings)
    if as_json:
        print_json(found)
    else:
        show_sessions(found.sessions, folder)


@claude.command(epilog=_SESSION_HELP)
@_session
@_cwd
@_now
@_refuted
@_lines
@click.option("--alternatives", type=click.IntRange(0), default=0, metavar="N", help="How many approaches to try.")
@_max_age
@_max_tokens
@options.as_json
def check(as_json: bool, **given: Any) -> None:
    """Resume, fork or start afresh? Say why, and give the command."""
    from relevo.cli.render.claude import show_check
    from relevo.cli.render.terminal import print_result

    print_result(_check(**given), show_check, as_json)


@claude.command(epilog=_SESSION_HELP)
@_session
@_cwd
@_now
@_refuted
@_lines
@click.option("--after", metavar="ID", help="Only what came after this message, as a rewind's command asks.")
@options.as_json
def summary(as_json: bool, after: str | None, **given: Any) -> None:
    """Print the hand-over for a new session."""
    from relevo.claude_code.check import summarize_after
    from relevo.cli.render.terminal import print_result, show_handover, warn

    if after is None:
        found = _check(**given)
        warn(found.warnings)
        handover = found.summary
    else:
        handover = summarize_after(_load(given["session"], given["cwd"]), after, given["refuted"], given["lines"])
    print_result(handover, show_handover, as_json)


def _check(
    session: str | None,
    cwd: Path | None,
    now: float,
    refuted: list[str],
    lines: int,
    alternatives: int = 0,
    **limits: Any,
) -> SessionCheck:
    from relevo.claude_code.check import judge

    policy = _policy(limits)
    return judge(_load(session, cwd), policy, now, refuted, alternatives, lines)


def _load(session: str | None, cwd: Path | None) -> SavedSession:
    from relevo.claude_code.saved_session import load_session
    from relevo.claude_code.transcript.locate import find_session, sessions_of

    return load_session(find_session(session, cwd if cwd and sessions_of(cwd) else Path.cwd()), cwd)


def _policy(limits: dict[str, Any]) -> Policy:
    from relevo.agents.session import resolve_policy
    from relevo.schemas.decision import Limits
    from relevo.schemas.validation import explained

    with explained(Limits):
        return resolve_policy("default", Limits(**{name: value for name, value in limits.items() if value is not None}))
