"""`relevo session`: look into a store, and tell it what has happened since."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any

import click

from relevo.cli import options
from relevo.schemas.errors import InputError, unknown

if TYPE_CHECKING:
    from relevo.agents.store import StoreReader
    from relevo.schemas.decision import FlagKind

_store = click.option("--store", required=True, metavar="FILE", help="The file that the run was kept in.")
_cwd = click.option(
    "--cwd",
    type=click.Path(exists=True, file_okay=False),
    metavar="DIR",
    help="Where the run's folder is now, if it or the store has moved.",
)


class _SessionCommands(click.Group):
    """Lists subcommands in the order of this file, and suggests one after a typo."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        return self.commands.get(cmd_name) or ctx.fail(unknown("command", cmd_name, self.commands))


@click.group(cls=_SessionCommands)
def session() -> None:
    """See the sessions in a store, flag what has changed, and ask how to go on.

    All of this works while a run is going. Only flag, resolve and retry write to the store.
    """


@session.command("list")
@_store
@_cwd
@options.as_json
def list_(store: str, cwd: str | None, as_json: bool) -> None:
    """List the sessions, with their age and validity."""
    from relevo.agents.store import overview
    from relevo.cli.render.session import show_overview
    from relevo.cli.render.terminal import print_result

    found = overview(_read_store(store, cwd))
    print_result(found, lambda found: show_overview(found, store), as_json)


@session.command()
@click.argument("name")
@_store
@_cwd
@options.as_json
def show(name: str, store: str, cwd: str | None, as_json: bool) -> None:
    """Show what a session holds, and how its tasks ended."""
    from relevo.agents.store import detail
    from relevo.cli.render.session import show_detail
    from relevo.cli.render.terminal import print_result

    print_result(detail(_read_store(store, cwd), name), show_detail, as_json)


@session.command()
@click.option("--changed", multiple=True, metavar="SOURCE", help="A source has changed, such as file:auth.py.")
@click.option("--refuted", multiple=True, metavar="KEY", help="A claim has turned out to be false.")
@click.option("--reverted", multiple=True, metavar="KEY", help="A decision has been taken back.")
@click.option("--withdrawn", multiple=True, metavar="TEXT", help="A constraint no longer applies.")
@click.option("--why", default="", metavar="TEXT", help="The reason, which later summaries give.")
@_store
@options.as_json
def flag(
    changed: list[str],
    refuted: list[str],
    reverted: list[str],
    withdrawn: list[str],
    why: str,
    store: str,
    as_json: bool,
) -> None:
    """Record a changed source, a refuted claim, a reverted decision or a withdrawn constraint."""
    from relevo.agents.store import StoreReader, raise_flags
    from relevo.cli.render.session import show_flagged
    from relevo.cli.render.terminal import print_result

    if not (changed or refuted or reverted or withdrawn):
        raise InputError("nothing to flag; give --changed SOURCE, --refuted KEY, --reverted KEY or --withdrawn TEXT")
    reader = StoreReader(store)
    targets: dict[FlagKind, list[str]] = {
        "file_changed": changed,
        "hypothesis_refuted": refuted,
        "decision_reverted": reverted,
    }
    flags = [reader.flag(kind, target, why) for kind in targets for target in dict.fromkeys(targets[kind])]
    print_result(raise_flags(reader, flags, list(map(reader.withdrawal, withdrawn))), show_flagged, as_json)


@session.command()
@click.argument("effect")
@click.option("--happened", is_flag=True, help="It took effect, and stands. It will not run again.")
@click.option("--not-happened", is_flag=True, help="It never took effect, or has been undone. It may run again.")
@click.option("--result", metavar="JSON", help="With --happened, what the tool would have returned.")
@_store
@options.as_json
def resolve(effect: str, happened: bool, not_happened: bool, result: str | None, store: str, as_json: bool) -> None:
    """Settle an unknown or stale effect, so that its task can go on.

    EFFECT is its key, or its tool's name if that leaves no doubt.
    """
    from relevo.agents.state import Resolved
    from relevo.agents.store import StoreReader
    from relevo.cli.render.terminal import print_json, say

    if happened == not_happened:
        raise InputError(f"say what became of {effect}: give either --happened or --not-happened")
    reader = StoreReader(store)
    found = reader.unsettled_effect(effect)
    if result is not None and (not_happened or found.status != "unknown"):
        raise InputError("--result is for an unknown effect that --happened; leave it out")
    reader.request([Resolved(found.key, happened, _parse_result(result))])
    if as_json:
        print_json(reader.state.effects.public(found))
    else:
        verdict = "happened, and will not run again" if happened else "did not happen, and may run again"
        say("Recorded that ", (found.call.tool, "bold"), f" in {found.call.task} {verdict}.")


@session.command()
@click.argument("task")
@_store
@options.as_json
def retry(task: str, store: str, as_json: bool) -> None:
    """Let a task that has given up go again, as when what it was denied has been approved."""
    from relevo.agents.store import StoreReader
    from relevo.cli.render.terminal import say

    reader = StoreReader(store)
    requests = reader.retry(task)
    reader.request(requests)
    if as_json:
        click.echo(json.dumps({"retried": [each.task for each in requests]}, indent=2))
    else:
        say("Recorded that ", (task, "bold"), " may go again. The next run with this store takes it up.")


@session.command()
@click.argument("name")
@click.option("--alternatives", default=0, type=click.IntRange(0), metavar="N", help="How many approaches to try.")
@options.policy
@click.option("--max-age", metavar="DURATION", help="The longest idle time to resume after, if not the run's own.")
@click.option("--max-context-tokens", type=int, metavar="N", help="The largest context to resume, likewise.")
@_store
@_cwd
@options.as_json
def decide(
    name: str, alternatives: int, policy: str, store: str, cwd: str | None, as_json: bool, **changes: Any
) -> None:
    """Ask whether to resume a session, fork it or start afresh."""
    from relevo.agents.session import decide_on, resolve_policy
    from relevo.cli.render.terminal import print_result, show_decision
    from relevo.schemas.decision import Limits
    from relevo.schemas.validation import explained

    reader = _read_store(store, cwd)
    with explained(Limits):
        limits = Limits(**dict(reader.setup.limits) | {k: v for k, v in changes.items() if v is not None})
    with options.user_output_on_stderr():
        decision = decide_on(reader.state, reader.session(name), resolve_policy(policy, limits), alternatives)
    print_result(decision, show_decision, as_json)


@session.command()
@click.argument("name", required=False)
@_store
@_cwd
@options.as_json
def summary(name: str | None, store: str, cwd: str | None, as_json: bool) -> None:
    """Print the summary to hand to a new session.

    Without a NAME it covers the whole run.
    """
    from relevo.cli.render.terminal import print_result, show_handover

    reader = _read_store(store, cwd)
    found = reader.summary(None if name is None else reader.session(name))
    print_result(found, show_handover, as_json)


def _read_store(store: str, cwd: str | None) -> StoreReader:
    from relevo.agents.store import StoreReader

    reader = StoreReader(store)
    reader.look_at_files(cwd and os.path.abspath(cwd))
    return reader


def _parse_result(text: str | None) -> object:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError):
        raise InputError(f"""--result {text!r:.60} is not JSON; write text in quotes, as in '"T-12"'""") from None
