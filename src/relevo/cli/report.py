"""`relevo report`."""

import click

from relevo.cli import options


@click.command()
@click.argument("store")
@click.option("--output", required=True, metavar="FILE", help="Where to save the page.")
def report(store: str, output: str) -> None:
    """Save all that a store holds as one HTML page.

    It works while a run is going, and never changes the store.
    """
    from relevo.cli.render.terminal import say
    from relevo.sim.report import write_store_report

    options.check_outputs(store, output=output)
    write_store_report(output, store)
    say(f"Saved the report in {output}")
