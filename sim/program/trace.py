"""A program's run as the events of a trace. An agent stands where a task would, and each request is an attempt."""

import os
from collections.abc import Iterator
from typing import Any

from relevo.agents.tracing import write_events
from relevo.schemas.program import ProgramRun, SentRequest

_STATUSES = {"recovered": "complete", "went_on": "partial"}
Event = dict[str, Any]


def write_trace(path: str | os.PathLike[str], run: ProgramRun) -> list[str]:
    """Returns any warning about the file."""
    events = [event for request in run.requests for event in _events(request)]
    start = {"event": "run.start", "t": 0.0, "format": 1, "name": run.name, "seed": 0, "policy": "none"}
    end = {
        "event": "run.end",
        "t": run.seconds,
        "status": _STATUSES.get(run.outcome, "failed"),
        "metrics": {"tool_calls": len(run.requests), "seconds": run.seconds},
        **run.model_dump(include={"outcome", "ending", "exit", "violations"}),
    }
    left = [{"event": "replay.off_recording", "t": run.seconds, "task": None, "message": run.ending}]
    middle = sorted(events, key=lambda event: event["t"]) + (left if run.outcome == "off_recording" else [])
    return write_events(path, [start, *middle, end])


def _events(request: SentRequest) -> Iterator[Event]:
    call = {"t": request.t, "task": request.agent, **request.model_dump(include={"attempt", "call", "tool"})}
    yield {"event": "tool.call", **call, "source": None, "effect": None, "where": request.where}
    if request.fault:
        yield {"event": "fault.injected", **call, "kind": request.fault}
    if request.seconds is not None:
        error = None if request.answered else request.fault or "no reply"
        ended = {"t": round(request.t + request.seconds, 6), "seconds": request.seconds}
        yield {"event": "tool.result", **call, **ended, "error": error, "status": request.status}
