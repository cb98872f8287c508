"""Traces: writing them as a run goes, reading them back, and turning them into spans."""

from relevo.agents.tracing.otel import export_spans, write_otlp
from relevo.agents.tracing.reader import Event, check_event_names, matches, read_trace, select
from relevo.agents.tracing.spans import spans_of
from relevo.agents.tracing.tail import TraceTail
from relevo.agents.tracing.writer import EVENTS, TraceTarget, collect_events, tracing, write_events

__all__ = [
    "EVENTS",
    "Event",
    "TraceTail",
    "TraceTarget",
    "check_event_names",
    "collect_events",
    "export_spans",
    "matches",
    "read_trace",
    "select",
    "spans_of",
    "tracing",
    "write_events",
    "write_otlp",
]
