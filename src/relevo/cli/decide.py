"""`relevo decide`."""

from typing import Any

import click

from relevo.cli import options


@click.command()
@click.option("--age", default="0s", metavar="DURATION", help="Time since the session was last active, such as 14h.")
@click.option(
    "--flag", "flags", multiple=True, metavar="NAME", help="file_changed, hypothesis_refuted or decision_reverted."
)
@click.option("--alternatives", default=0, metavar="N", help="How many approaches there are to try.")
@click.option("--context-tokens", default=0, metavar="N", help="The size of the session's context.")
@click.option("--overflowed", is_flag=True, help="The context has overflowed.")
@options.policy
@options.as_json
def decide(as_json: bool, **signals: Any) -> None:
    """Ask whether to resume a session, fork it, or start from a fresh summary."""
    from relevo.agents import session
    from relevo.cli.render.terminal import print_result, show_decision

    with options.user_output_on_stderr():
        decision = session.decide(**signals)
    print_result(decision, show_decision, as_json)
