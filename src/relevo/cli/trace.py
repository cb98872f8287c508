"""`relevo trace`."""

import click

from relevo.cli import options


@click.command()
@click.argument("file")
@click.option("--task", metavar="PATH", help="Only this task and its subtasks.")
@click.option("--event", "events", multiple=True, metavar="NAME", help="Only this event, or a family such as claim.")
@click.option("--otel", metavar="OUT", help="Save it as OpenTelemetry spans (OTLP JSON Lines), and show nothing else.")
@click.option("--follow", is_flag=True, help="Keep showing new events until the run ends.")
def trace(file: str, task: str | None, events: tuple[str, ...], otel: str | None, follow: bool) -> None:
    """Read a trace that `relevo run --trace FILE` saved, or the whole trace of a store."""
    from relevo.agents.tracing import select, spans_of, write_otlp
    from relevo.cli.render.terminal import say, warn
    from relevo.cli.render.trace import show_event
    from relevo.cli.trace_sources import read_saved
    from relevo.schemas.errors import InputError
    from relevo.schemas.text import count

    options.check_outputs(file, otel=otel)
    if otel is not None and events:
        raise InputError("--event: a span needs the events that begin and end it; leave out --event or --otel")
    if otel is not None and follow:
        raise InputError("--follow: spans are saved once, from a whole trace; leave out --follow or --otel")
    if follow:
        _follow(file, task, events)
        return
    found, warnings, ended_ns = read_saved(file)
    has_matched = False
    if otel is None:
        for event in select(found, task, events):
            show_event(event)
            has_matched = True
    else:
        found = list(found)
        kept = set(map(id, select(found, task, events)))
        spans = spans_of(event for event in found if id(event) in kept or event["event"].startswith("run."))
        write_otlp(otel, spans, ended_ns)
        say(f"Saved {count(len(spans), 'span')} in {otel}")
        has_matched = bool(kept)
    warn(warnings if has_matched else [*warnings, "no event in this trace matches"])


def _follow(file: str, task: str | None, names: tuple[str, ...]) -> None:
    from relevo.agents.tracing import check_event_names, matches
    from relevo.cli.render.terminal import warn
    from relevo.cli.render.trace import show_event
    from relevo.cli.trace_sources import follow_events

    check_event_names(names)
    has_shown = False
    for event in follow_events(file):
        if matches(event, task, names):
            show_event(event)
            has_shown = True
    if not has_shown:
        warn(["no event in this trace matches"])
