"""Where `relevo trace` gets its events: a trace or a store, read once or followed."""

import os
import time
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

from relevo.agents.state import State
from relevo.agents.store import StoreTail
from relevo.agents.tracing import Event, TraceTail, collect_events, read_trace
from relevo.cli.render.terminal import warn
from relevo.schemas.errors import InputError
from relevo.schemas.file_kinds import kind_of

_POLL_S = 0.2


class Saved(NamedTuple):
    """The events so far, warnings once those are read, and the wall time of the last event, in nanoseconds."""

    events: Iterable[Event]
    warnings: list[str]
    ended_ns: int


def read_saved(path: str) -> Saved:
    if kind_of(path) != "store":
        warnings: list[str] = []
        return Saved(read_trace(path, warnings), warnings, os.stat(path).st_mtime_ns if os.path.exists(path) else 0)
    tail, events = _open_store(path)
    tail.catch_up()
    if not events:
        raise InputError(f"{path}: the store holds no run yet; start one with it first")
    return Saved(events, [], round(tail.written_at * 1e9))


def follow_events(path: str) -> Iterator[Event]:
    """Gives events as they are written, until the run has ended. A replaced file is read from its start."""
    while True:
        _wait_for(path)
        follow = _follow_store if kind_of(path) == "store" else _follow_trace
        has_ended = yield from follow(path)
        if has_ended:
            return
        warn([f"{path} was replaced or removed; starting again"])


def _wait_for(path: str) -> None:
    """An empty file may yet become either a trace or a store."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{path}: this is not a file; --follow takes a trace or a store")
    if not _has_content(path):
        warn([f"{path} holds nothing yet; waiting for it, until Ctrl-C"])
    while not _has_content(path):
        time.sleep(_POLL_S)


def _has_content(path: str) -> bool:
    try:
        return os.path.getsize(path) > 0
    except FileNotFoundError:
        return False
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}); check the path") from None


def _follow_trace(path: str) -> Generator[Event, None, bool]:
    tail, last = TraceTail(path), None
    while True:
        events = tail.read()
        if events is None:
            return False
        if tail.warnings and not events and last is None:
            next(read_trace(path, []))  # It says what the file is instead.
        yield from events
        warn(tail.warnings)
        tail.warnings.clear()
        if events:
            last = events[-1]["event"]
        if tail.has_more:
            continue
        if last == "run.end":
            return True
        time.sleep(_POLL_S)


def _follow_store(path: str) -> Generator[Event, None, bool]:
    tail, events = _open_store(path)
    while kind_of(path) == "store" and tail.catch_up():
        yield from events
        events.clear()
        if not tail.is_running and tail.written_at:  # A new store is there just before its run is.
            return True
        time.sleep(_POLL_S)
    return False


def _open_store(path: str) -> tuple[StoreTail, list[Event]]:
    state = State(lambda: 0.0)
    return StoreTail(path, state), collect_events(state)
