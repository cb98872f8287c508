"""Traces: writing them as a run goes, reading them back, and turning them into spans."""

from relevo.agents.tracing.otel import export_spans, write_otlp
from relevo.agents.tracing.reader import Event, read_trace, select
from relevo.agents.tracing.spans import spans_of
from relevo.agents.tracing.writer import EVENTS, TraceTarget, tracing

__all__ = [
    "EVENTS",
    "Event",
    "TraceTarget",
    "export_spans",
    "read_trace",
    "select",
    "spans_of",
    "tracing",
    "write_otlp",
]
