"""Handing a saved trace to OpenTelemetry: through a tracer provider, or as an OTLP file."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any
from warnings import warn

from relevo.agents.tracing.reader import read_trace
from relevo.agents.tracing.spans import Attributes, Span, Value, spans_of
from relevo.schemas.file_kinds import write_output

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

_SCOPE = "relevo"
_SPANS_IN_A_LINE = 200  # Readers limit the length of a line.
_KIND_INTERNAL = 1
_KIND_CLIENT = 3
_STATUS_ERROR = 2


def export_spans(
    trace: str | os.PathLike[str], provider: TracerProvider | None = None, *, start: datetime | None = None
) -> int:
    """Plays a saved trace into a tracer provider, by default the global one. Returns the number of spans.

    A trace knows only the seconds since its start. Without `start`, it is taken to end when its file was last written.
    The run's span is a child of the current span, if there is one.
    """
    try:
        from opentelemetry import trace as api
    except ImportError:
        raise ImportError(
            'export_spans needs OpenTelemetry; in a clone of Relevo, run: pip install ".[otel]"'
        ) from None
    problems: list[str] = []
    spans = spans_of(read_trace(trace, problems))
    for problem in problems:
        warn(problem, stacklevel=2)
    origin_ns = round(start.timestamp() * 1e6) * 1000 if start else _origin_ns(os.stat(trace).st_mtime_ns, spans)
    tracer = api.get_tracer(_SCOPE, tracer_provider=provider)
    made: dict[Span, api.Span] = {}
    for span in spans:
        context = api.set_span_in_context(made[span.parent]) if span.parent else None
        kind = api.SpanKind.CLIENT if span.is_client else api.SpanKind.INTERNAL
        live = made[span] = tracer.start_span(
            span.name, context, kind, attributes=span.attributes, start_time=origin_ns + _ns(span.start)
        )
        for mark in span.marks:
            live.add_event(mark.name, mark.attributes, origin_ns + _ns(mark.t))
        if span.error is not None:
            live.set_status(api.StatusCode.ERROR, span.error)
        live.end(origin_ns + _ns(span.end))
    return len(spans)


def write_otlp(path: str | os.PathLike[str], spans: Sequence[Span], ended_ns: int) -> None:
    """Saves spans that ended at the wall time `ended_ns` in OpenTelemetry's file format: OTLP as JSON Lines."""
    encoded = list(_encoded(spans, _origin_ns(ended_ns, spans)))
    resource = {"attributes": _pairs({"service.name": _SCOPE})}
    lines = []
    for first in range(0, len(encoded), _SPANS_IN_A_LINE):
        batch = {"scope": {"name": _SCOPE}, "spans": encoded[first : first + _SPANS_IN_A_LINE]}
        request = {"resourceSpans": [{"resource": resource, "scopeSpans": [batch]}]}
        lines.append(json.dumps(request, separators=(",", ":")) + "\n")
    write_output(path, "span file", "".join(lines).encode())


def _origin_ns(ended_ns: int, spans: Sequence[Span]) -> int:
    """Backends refuse or hide spans from the future, which is where a simulated fortnight would otherwise end."""
    return max(0, ended_ns - _ns(max(span.end for span in spans)))


def _ns(seconds: float) -> int:
    return round(seconds * 1e6) * 1000


def _encoded(spans: Sequence[Span], origin_ns: int) -> Iterator[dict[str, Any]]:
    ids: dict[Span, tuple[str, str]] = {}
    for place, span in enumerate(spans):
        # Ids follow from the content, so that a file sent twice is one trace and not two.
        trace_id, parent_id = ids[span.parent] if span.parent else (_digest(16, origin_ns, place, span.attributes), "")
        ids[span] = trace_id, _digest(8, trace_id, place)
        yield {
            "traceId": trace_id,
            "spanId": ids[span][1],
            **({"parentSpanId": parent_id} if parent_id else {}),
            "name": span.name,
            "kind": _KIND_CLIENT if span.is_client else _KIND_INTERNAL,
            "startTimeUnixNano": str(origin_ns + _ns(span.start)),
            "endTimeUnixNano": str(origin_ns + _ns(span.end)),
            "attributes": _pairs(span.attributes),
            "events": [
                {"timeUnixNano": str(origin_ns + _ns(mark.t)), "name": mark.name, "attributes": _pairs(mark.attributes)}
                for mark in span.marks
            ],
            "status": {} if span.error is None else {"code": _STATUS_ERROR, "message": span.error},
        }


def _digest(size: int, *parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=size).hexdigest()


def _pairs(attributes: Attributes) -> list[dict[str, Any]]:
    return [{"key": key, "value": _any_value(value)} for key, value in attributes.items()]


def _any_value(value: Value) -> dict[str, Any]:
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case list():
            return {"arrayValue": {"values": [_any_value(item) for item in value]}}
    return {"stringValue": value}
