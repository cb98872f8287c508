"""The `relevo` command. Each subcommand imports what it needs when it runs, so that `--help` is instant."""

import sys
from typing import Any

import click

from relevo.cli.catalog import scenarios, schema
from relevo.cli.decide import decide
from relevo.cli.run import run
from relevo.cli.trace import trace
from relevo.schemas.errors import InputError
from relevo.schemas.text import one_line

_BAD_INPUT = 2
_INTERRUPTED = 130


class _Relevo(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            click.echo(one_line(str(error)), err=True)
            sys.exit(_BAD_INPUT)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(_INTERRUPTED)


@click.group(cls=_Relevo, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="relevo")
def main() -> None:
    """Simulate a coordinator and failing subagents, and see why each session is resumed, forked or started afresh.

    Start with: relevo run lost-morning
    """


for command in (run, decide, trace, scenarios, schema):
    main.add_command(command)
