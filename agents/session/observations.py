"""Observations as outcomes and summaries show them, and the bounds on those."""

import re
from collections.abc import Iterable
from operator import attrgetter

from pydantic_core import to_json

from relevo.agents.session.frozen import frozen
from relevo.agents.state import Call, Returned, SessionState, State, TaskState, entries_in
from relevo.schemas.outcome import FailedCall, Observation
from relevo.schemas.secrets import scrub_text
from relevo.schemas.text import encodable

MAX_ARGUMENT_CHARS = 500
MAX_RESULT_CHARS = 2000
MAX_ANSWER_CHARS = 10_000
MAX_REFRESH_CHARS = 24_000
_MAX_IN_OUTCOME = 200
_MAX_CARRIED = 20
_MAX_CARRIED_CHARS = 12_000


def as_text(value: object) -> str:
    """A value as a model would read it. This never fails, since the call that gave it has already happened."""
    if isinstance(value, str):
        return encodable(value)
    try:
        return to_json(value, fallback=_without_address, bytes_mode="base64").decode()
    except Exception:
        return f"<{type(value).__qualname__}>"


def _without_address(value: object) -> str:
    """An address would make two runs of one program differ."""
    return re.sub(" at 0x[0-9a-fA-F]+", "", repr(value))


def excerpt(value: object, limit: int) -> str:
    """The start of a value's text, with no credential. Two different values may have the same excerpt."""
    return shortened(scrub_text(as_text(value), limit), limit)


def shortened(value: object, limit: int) -> str:
    """At most `limit` characters of a value's text. One that has been cut says so."""
    text = as_text(value)
    if len(text) <= limit:
        return text
    note = f"... [cut from {len(text):,} characters]"
    return text[: limit - len(note)] + note


def seen_by(state: State, tasks: Iterable[TaskState]) -> list[Observation]:
    """The latest valid observations of some tasks, in the order that their calls began."""
    calls: list[Call] = []
    for task in tasks:
        calls += task.finished
    calls = sorted(state.observations.valid(calls), key=attrgetter("id"))
    return public_observations(state, _without_repeats(state, calls)[-_MAX_IN_OUTCOME:])


def failed_calls(tasks: Iterable[TaskState]) -> list[FailedCall]:
    return [
        FailedCall(
            task=task.path,
            tool=failed.call.tool,
            call=failed.call.number,
            attempt=failed.call.attempt,
            arguments=failed.arguments,
            kind=failed.error or "crash",
            message=failed.message or "",
        )
        for task in tasks
        for failed in task.failed.values()
    ]


def within_budget(state: State, calls: Iterable[Call]) -> list[Call]:
    """The latest of the valid kept calls that fit in a fresh session's prompt."""
    kept = state.observations.kept
    chosen: list[Call] = []
    room = _MAX_CARRIED_CHARS
    for call in reversed(_without_repeats(state, state.observations.valid(filter(kept.__contains__, calls)))):
        size = len(kept[call].arguments or "") + len(kept[call].excerpt or "")
        if size <= room and len(chosen) < _MAX_CARRIED:
            chosen.append(call)
            room -= size
    return chosen[::-1]


def stale_reads(state: State, session: SessionState) -> list[Call]:
    """The read-only calls that went stale in the context before this one, and were not made here. The latest first."""
    if session.replaces is None:
        return []
    latest = {(call.tool, call.source, call.rerun): call for call in _calls_in(session.replaces) if call.rerun}
    for call in session.log:
        if isinstance(call, Call) and call.session is session.record:
            latest.pop((call.tool, call.source, call.rerun or ""), None)
    stale = [call for call in latest.values() if not state.observations.valid([call])]
    return sorted(stale, key=attrgetter("id"), reverse=True)


def refreshed_sources(state: State, session: SessionState, refreshes: list[Call]) -> set[str | None]:
    """The sources of which every read in the context before this one has been repeated with success."""
    if not refreshes or session.replaces is None:
        return set()
    again = {(call.tool, call.source, call.rerun) for call in refreshes}
    reads = [call for call in _calls_in(session.replaces) if call.effect is None]
    missed = {call.source for call in reads if (call.tool, call.source, call.rerun) not in again}
    return {call.source for call in refreshes} - missed


def _calls_in(session: SessionState) -> list[Call]:
    return [entry for record in session.log for entry in entries_in(record) if isinstance(entry, Call)]


def public_observations(state: State, calls: Iterable[Call]) -> list[Observation]:
    kept = state.observations.kept
    return [
        _with_result(kept[call]) if call in kept else frozen(Observation, call.tool, call.source, None, None)
        for call in calls
    ]


def _with_result(kept: Returned) -> Observation:
    return Observation(tool=kept.call.tool, source=kept.call.source, arguments=kept.arguments, result=kept.excerpt)


def _without_repeats(state: State, calls: list[Call]) -> list[Call]:
    """Of kept calls with the same tool, arguments and result, only the last."""
    kept = state.observations.kept
    if not kept:
        return calls
    latest: dict[object, Call] = {}
    for call in reversed(calls):
        content = (call.tool, call.source, kept[call].arguments, kept[call].excerpt) if call in kept else call
        latest.setdefault(content, call)
    return list(reversed(latest.values()))
