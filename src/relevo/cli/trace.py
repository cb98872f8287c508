"""`relevo trace`."""

import click


@click.command()
@click.argument("file")
@click.option("--task", metavar="PATH", help="Only this task and its subtasks.")
@click.option("--event", "events", multiple=True, metavar="NAME", help="Only this event, or a family such as claim.")
def trace(file: str, task: str | None, events: tuple[str, ...]) -> None:
    """Read a trace that `relevo run --trace FILE` saved."""
    from relevo.cli.terminal import warn
    from relevo.cli.trace_lines import show_event
    from relevo.sim.trace_file import read_trace, select

    found, warnings = read_trace(file)
    shown = select(found, task, events)
    for event in shown:
        show_event(event)
    warn(warnings if shown else [*warnings, "no event in this trace matches"])
