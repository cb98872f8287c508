"""The trace: a run's journal as structlog events, written as they happen."""

import io
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from typing import Any, TextIO, cast

from relevo.agents.state import (
    Call,
    ClaimRecord,
    Decided,
    Ended,
    Flag,
    Note,
    Record,
    Reopened,
    Resolved,
    Returned,
    RoundBegan,
    RunBegan,
    Settled,
    Started,
    State,
    explain,
)
from relevo.agents.tracing.user_logger import Logger, UserLogger
from relevo.schemas.errors import InputError
from relevo.schemas.file_kinds import cannot_write, check_output
from relevo.schemas.secrets import scrub

EVENTS = (
    "run.start",
    "round.start",
    "lifecycle.decision",
    "subagent.start",
    "tool.call",
    "tool.result",
    "model.usage",
    "fault.injected",
    "effect.repeated",
    "effect.resolved",
    "claim.written",
    "flag.raised",
    "claim.retracted",
    "fork.settled",
    "subagent.outcome",
    "task.reopened",
    "replay.finished",
    "replay.off_recording",
    "world.pause",
    "world.change",
    "world.refute",
    "world.revert",
    "world.mistake",
    "world.repeat",
    "warning",
    "run.end",
)


_MAX_BELIEFS = 100

TraceTarget = str | os.PathLike[str] | TextIO | Logger


@contextmanager
def tracing(state: State, target: TraceTarget | None) -> Iterator[list[str]]:
    """Traces what is written inside the block: as JSON Lines to a path or an open file, or to a structlog logger.

    Yields a list that, after the block, holds any warning about the trace itself.
    """
    warnings: list[str] = []
    with ExitStack() as stack:
        if isinstance(target, str | os.PathLike):
            file = stack.enter_context(closing(_TraceFile(target, warnings)))
            state.sinks.append(_Tracer(state, _json_logger(file)))
        elif hasattr(target, "bind"):
            state.sinks.append(_Tracer(state, UserLogger(cast(Logger, target), warnings)))
        elif hasattr(target, "write") and not isinstance(target, io.RawIOBase | io.BufferedIOBase):
            state.sinks.append(_Tracer(state, UserLogger(_json_logger(target), warnings)))
        elif target is not None:
            raise InputError(f"cannot trace to {target!r}; give a path, an open text file or a structlog logger")
        yield warnings


def write_events(path: str | os.PathLike[str], events: Iterable[dict[str, Any]]) -> list[str]:
    """Saves a trace that has no journal behind it. Returns any warning about the file."""
    warnings: list[str] = []
    with closing(_TraceFile(path, warnings)) as file:
        logger = _json_logger(file)
        for event in events:
            logger.info(event["event"], **{name: value for name, value in event.items() if name != "event"})
    return warnings


def collect_events(state: State) -> list[dict[str, Any]]:
    """A list that grows by the events of each record that reaches the state's sinks."""
    collector = _Collector()
    state.sinks.append(_Tracer(state, collector))
    return collector.events


class _Collector:
    """A logger that keeps events as they would be read back from a file."""

    def __init__(self) -> None:
        self.events: list[dict[str, Any]] = []

    def info(self, event: str, /, **fields: Any) -> None:
        self.events.append(json.loads(json.dumps({"event": event, **fields}, default=repr)))


def _json_logger(file: Any) -> Logger:
    import structlog  # Slow to import, and most runs have no trace.

    def event_first(_logger: object, _level: str, fields: Any) -> Any:
        return {"event": fields.pop("event"), **fields}

    logger: Logger = structlog.BoundLogger(
        structlog.WriteLogger(file), [event_first, structlog.processors.JSONRenderer()], {}
    )
    return logger


class _Tracer:
    """The sink that turns records into events."""

    def __init__(self, state: State, logger: Logger) -> None:
        self._state = state
        self._logger = logger
        self._retractions_read = len(state.ledger.retraction_log)

    def write(self, record: Record) -> None:
        t = round(record.t, 6)
        event = self._event(record)
        if event:
            self._logger.info(event[0], t=t, **scrub(event[1]))
        log = self._state.ledger.retraction_log
        for claim, flag in log[self._retractions_read :]:
            result = "discarded" if self._state.ledger.discarded_by(claim) is flag else "stale"
            fields = {"result": result, "flag": flag.kind, "reason": explain(flag, claim.key)}
            self._logger.info("claim.retracted", t=t, **scrub(_pick(claim, "task", "key") | fields))
        self._retractions_read = len(log)

    def commit(self) -> None:
        """Each event is logged as it comes."""

    def abort(self, error: BaseException) -> None:
        """A trace tells what happened, even if that was half a step."""

    def _event(self, record: Record) -> tuple[str, dict[str, Any]] | None:
        match record:
            case Call():
                name = "effect.repeated" if record.replayed else "tool.call"
                marks = _nesting(record) | ({"refresh": True} if record.is_refresh else {})
                return name, {**_naming(record), "source": record.source, "effect": record.effect, **marks}
            case Returned() if not record.call.replayed:
                seconds = round(record.t - record.call.t, 6)
                failure = _pick(record, "message", "arguments") if record.message else {}
                return "tool.result", {**_naming(record.call), "error": record.error, "seconds": seconds, **failure}
            case ClaimRecord() if record.session:
                return "claim.written", _pick(record, "task", "key", "kind", "text")
            case Flag():
                by = record.by or record.exempt_task
                return "flag.raised", {"flag": record.kind, **_pick(record, "target", "why"), "by": by}
            case Decided():
                signals = {**asdict(record.signals), "age": round(record.signals.age, 6)}
                return "lifecycle.decision", {**record.decision.model_dump(), "round": self._state.round, **signals}
            case Started():
                claims = self._state.sessions.by_record[record.session].latest_claims(_MAX_BELIEFS)
                believes = list(dict.fromkeys(claim.key for claim in claims))
                fields = {"session": record.session.name, "action": record.action, "believes": believes}
                return "subagent.start", {**_pick(record, "task", "attempt"), **fields}
            case Ended(outcome=outcome):
                return "subagent.outcome", {
                    **_pick(outcome, "task", "attempt", "status"),
                    "confirmed": [claim.key for claim in outcome.confirmed],
                    "pending": outcome.pending,
                    "error": outcome.error and outcome.error.model_dump(),
                    "failed_calls": [call.model_dump() for call in outcome.failed_calls],
                }
            case Settled():
                return "fork.settled", {**_pick(record, "task", "winner"), "losers": list(record.losers)}
            case Reopened():
                return "task.reopened", _pick(record, "task", "why")
            case Resolved():
                return "effect.resolved", _pick(record, "effect", "happened")
            case RoundBegan():
                return "round.start", {"round": record.number}
            case RunBegan():
                return "run.start", {"format": 1, **_pick(record, "name", "seed", "policy")}
            case Note():
                return record.event, record.fields
        return None


def _pick(record: object, *names: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}


def _naming(call: Call) -> dict[str, object]:
    return {"task": call.task, "attempt": call.attempt, "call": call.number, "tool": call.tool}


def _nesting(call: Call) -> dict[str, object]:
    """A call's number means something only within its own attempt."""
    outer, agent = call.inside, {"agent": call.agent} if call.agent else {}
    if outer and (outer.task, outer.attempt) == (call.task, call.attempt):
        return {"inside": outer.number, **agent}
    return {**agent}


class _TraceFile:
    """Once a run is under way, a full disk costs the rest of the trace, and not the run."""

    def __init__(self, path: str | os.PathLike[str], warnings: list[str]) -> None:
        self._path = os.fspath(path)
        self._warnings = warnings
        self._is_empty = True
        check_output(path, "trace")
        try:
            self._file = open(path, "w", encoding="ascii", newline="\n", buffering=1)  # noqa: SIM115
        except OSError as error:
            raise cannot_write(self._path, "trace", error) from None

    def write(self, line: str) -> None:
        if self._file.closed:
            return
        try:
            self._file.write(line)
        except OSError as error:
            self.close()
            if self._is_empty:
                raise cannot_write(self._path, "trace", error) from None
            self._warnings.append(f"{self._path}: the trace stops short ({error.strerror}), but the run went on")
        self._is_empty = False

    def flush(self) -> None:
        """Each line is flushed as it is written."""

    def close(self) -> None:
        with suppress(OSError):  # It would try the line that failed again.
            self._file.close()
