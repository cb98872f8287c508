"""`relevo trace`."""

import click

from relevo.cli import options


@click.command()
@click.argument("file")
@click.option("--task", metavar="PATH", help="Only this task and its subtasks.")
@click.option("--event", "events", multiple=True, metavar="NAME", help="Only this event, or a family such as claim.")
@click.option("--otel", metavar="OUT", help="Save it as OpenTelemetry spans (OTLP JSON Lines), and show nothing else.")
def trace(file: str, task: str | None, events: tuple[str, ...], otel: str | None) -> None:
    """Read a trace that `relevo run --trace FILE` saved."""
    from relevo.agents.tracing import read_trace, select, spans_of, write_otlp
    from relevo.cli.render.terminal import say, warn
    from relevo.cli.render.trace import show_event
    from relevo.schemas.errors import InputError
    from relevo.schemas.text import count

    options.check_outputs(file, otel=otel)
    if otel is not None and events:
        raise InputError("--event: a span needs the events that begin and end it; leave out --event or --otel")
    found, warnings = read_trace(file)
    shown = select(found, task, events)
    if otel is None:
        for event in shown:
            show_event(event)
    else:
        kept = {id(event) for event in shown}
        spans = spans_of(event for event in found if id(event) in kept or event["event"].startswith("run."))
        write_otlp(otel, spans, file)
        say(f"Saved {count(len(spans), 'span')} in {otel}")
    warn(warnings if shown else [*warnings, "no event in this trace matches"])
