"""The `relevo` command. Each subcommand imports what it needs when it runs, so that `--help` is instant."""

import sys
from importlib import import_module
from typing import Any

import click

from relevo.schemas.errors import InputError, unknown
from relevo.schemas.text import one_line

_MODULES = {
    "record": "record",
    "run": "run",
    "decide": "decide",
    "trace": "trace",
    "report": "report",
    "explore": "explore",
    "compare": "compare",
    "fit": "fit",
    "session": "session",
    "claude": "claude",
    "scenarios": "catalog",
    "schema": "catalog",
}
_BAD_INPUT = 2
_INTERRUPTED = 130


class _Relevo(click.Group):
    """Loads each subcommand on demand, and turns bad input into one line and an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _MODULES:
            ctx.fail(one_line(unknown("command", cmd_name, _MODULES)))
        command: click.Command = getattr(import_module(f"relevo.cli.{_MODULES[cmd_name]}"), cmd_name)
        for each in (command, *getattr(command, "commands", {}).values()):
            each.short_help = (each.help or "").partition("\n")[0]  # Wrapped in a list, where click would cut it.
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            for line in (str(error), *(f"  {note}" for note in getattr(error, "__notes__", ()))):
                click.echo(one_line(line), err=True)
            sys.exit(_BAD_INPUT)
        except MemoryError:
            click.echo("there is not enough memory for this; try a smaller input, or a larger limit", err=True)
            sys.exit(_BAD_INPUT)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(_INTERRUPTED)


@click.group(cls=_Relevo, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="relevo")
def main() -> None:
    """See how failures travel through a multi-agent LLM program, and choose how each session goes on.

    For your own program: `relevo record app.py`, and then `relevo explore app.py`. For a demo: `relevo run
    lost-morning`.
    """
