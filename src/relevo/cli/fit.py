"""`relevo fit`."""

import click


@click.command()
@click.argument("paths", metavar="STORE|TRANSCRIPT...", nargs=-1, required=True)
def fit(paths: tuple[str, ...]) -> None:
    """Print a scenario fitted to a store or to Claude Code transcripts.

    Save it, and `relevo compare` shows which policy suits that work. It holds no prompt and no file's contents.
    """
    from relevo.fit import fit_scenario

    click.echo(fit_scenario(paths), nl=False)
