"""Reading a saved trace."""

import io
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from relevo.agents.tracing.writer import EVENTS
from relevo.schemas.errors import InputError, unknown
from relevo.schemas.file_kinds import FilePath, refuse_other_kinds
from relevo.schemas.text import count

Event = dict[str, Any]

MAX_LINE_BYTES = 64 * 2**20
_MAX_TRACE_BYTES = 2**30
_MAX_SECONDS = 1e15


def read_trace(path: FilePath, warnings: list[str]) -> Iterator[Event]:
    """A trace's events, one at a time. Adds a warning if some lines are not events, as after a kill."""
    refuse_other_kinds(path, "trace")
    has_events, bad_lines, first_bad_line = False, 0, 0
    with opened_trace(path) as file:
        text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors="replace")
        for number, line in enumerate(iter(partial(text.readline, MAX_LINE_BYTES), ""), 1):
            check_line_length(len(line), path, number)
            if event := parse_event(line):
                has_events = True
                yield event
            elif line.strip():
                bad_lines, first_bad_line = bad_lines + 1, first_bad_line or number
    place = f"{os.fspath(path)}:{first_bad_line or 1}"
    if not has_events:
        raise InputError(f"{place}: this is not a trace; save one with `relevo run TARGET --trace FILE`")
    if bad_lines:
        warnings.append(f"{place}: not an event; skipped {count(bad_lines, 'such line')}")


@contextmanager
def opened_trace(path: FilePath) -> Iterator[io.BufferedReader]:
    name = os.fspath(path)
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > _MAX_TRACE_BYTES:
                raise InputError(f"{name}:1: larger than the limit of {_MAX_TRACE_BYTES // 2**20} MiB; split the file")
            yield file
    except OSError as error:
        raise InputError(f"{name}: cannot read it ({error.strerror}); check the path") from None


def check_line_length(length: int, path: FilePath, number: int) -> None:
    if length >= MAX_LINE_BYTES:
        limit = f"the limit of {MAX_LINE_BYTES // 2**20} MiB"
        raise InputError(
            f"{os.fspath(path)}:{number}: a line is longer than {limit}; check the path, or delete that line"
        )


def select(events: Iterable[Event], task: str | None, names: Sequence[str]) -> Iterator[Event]:
    """The events of a task and its subtasks that have one of `names`, or are of that family.

    At the end, it refuses a task or a name that no event had.
    """
    paths: dict[str, None] = {}
    seen_names: dict[str, None] = {}
    for event in events:
        seen_names[event["event"]] = None
        if event.get("task"):
            paths[str(event["task"])] = None
        if matches(event, task, names):
            yield event
    check_event_names(names, seen_names)
    if task is not None and not any(_is_in(path, task, "/") for path in paths):
        raise InputError(f"--task: {unknown('task', task, paths)}")


def check_event_names(names: Sequence[str], others: Iterable[str] = ()) -> None:
    """Refuses a name that is neither Relevo's nor among `others`."""
    known = dict.fromkeys([*EVENTS, *others])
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
