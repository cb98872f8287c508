"""Reading a saved trace."""

import json
import os
from collections.abc import Sequence
from typing import Any

from relevo.agents.tracing.writer import EVENTS
from relevo.schemas.errors import InputError, unknown
from relevo.schemas.file_kinds import refuse_other_kinds
from relevo.schemas.files import read_text
from relevo.schemas.text import count

Event = dict[str, Any]

MAX_TRACE_BYTES = 1024 * 2**20
_MAX_SECONDS = 1e15


def read_trace(path: str | os.PathLike[str]) -> tuple[list[Event], list[str]]:
    """A trace's events, and a warning if some lines are not events, as when a killed run tore the last one."""
    refuse_other_kinds(path, "trace")
    events, bad_lines = [], []
    for number, line in enumerate(read_text(path, MAX_TRACE_BYTES).split("\n"), 1):
        if event := parse_event(line):
            events.append(event)
        elif line.strip():
            bad_lines.append(number)
    place = f"{os.fspath(path)}:{bad_lines[0] if bad_lines else 1}"
    if not events:
        raise InputError(f"{place}: this is not a trace; save one with `relevo run TARGET --trace FILE`")
    return events, [f"{place}: not an event; skipped {count(len(bad_lines), 'such line')}"] if bad_lines else []


def select(events: Sequence[Event], task: str | None, names: Sequence[str]) -> list[Event]:
    """The events of a task and its subtasks that have one of `names`, or are of that family."""
    check_event_names(names, events)
    paths = dict.fromkeys(str(event["task"]) for event in events if event.get("task"))
    if task is not None and not any(_is_in(path, task, "/") for path in paths):
        raise InputError(f"--task: {unknown('task', task, paths)}")
    return [event for event in events if matches(event, task, names)]


def check_event_names(names: Sequence[str], events: Sequence[Event] = ()) -> None:
    """Refuses a name that is neither Relevo's nor among `events`."""
    known = dict.fromkeys([*EVENTS, *(event["event"] for event in events)])
    for name in names:
        if not any(_is_in(other, name, ".") for other in known):
            raise InputError(f"--event: {unknown('event', name, known)}")


def matches(event: Event, task: str | None, names: Sequence[str]) -> bool:
    if task is not None and not _is_in(str(event.get("task")), task, "/"):
        return False
    return not names or any(_is_in(event["event"], name, ".") for name in names)


def _is_in(name: str, family: str, separator: str) -> bool:
    return (name + separator).startswith(family + separator)


def parse_event(line: str) -> Event | None:
    try:
        event = json.loads(line.lstrip("\ufeff"))
    except (ValueError, RecursionError):
        return None
    match event:
        case {"event": str(), "t": int(t) | float(t)} if 0 <= t < _MAX_SECONDS:
            return dict(event)
    return None
