"""The trace: a run's journal as structlog events, written as they happen."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from typing import Any, Protocol, TextIO, cast

from relevo.agents.state.ledger import explain
from relevo.agents.state.records import (
    Call,
    Claim,
    Decided,
    Ended,
    Flag,
    Noted,
    Reopened,
    Resolved,
    Returned,
    RoundBegan,
    RunBegan,
    Settled,
    Started,
)
from relevo.agents.state.sessions import claims_in
from relevo.agents.state.state import State
from relevo.agents.tracing.file import TraceWriter
from relevo.schemas.errors import InputError
from relevo.schemas.run import Run

EVENTS = (
    "run.start",
    "round.start",
    "lifecycle.decision",
    "subagent.start",
    "tool.call",
    "tool.result",
    "fault.injected",
    "effect.repeated",
    "effect.resolved",
    "claim.written",
    "flag.raised",
    "claim.retracted",
    "fork.settled",
    "subagent.outcome",
    "task.reopened",
    "world.pause",
    "world.change",
    "world.refute",
    "world.revert",
    "world.mistake",
    "world.repeat",
    "warning",
    "run.end",
)


class Logger(Protocol):
    def info(self, event: str, /, **fields: Any) -> Any: ...


TraceTarget = str | os.PathLike[str] | TextIO | Logger


@contextmanager
def tracing(state: State, target: TraceTarget | None) -> Iterator[list[str]]:
    """Traces what is written inside the block: as JSON Lines to a path or an open file, or to a structlog logger.

    Yields a list that, after the block, holds any warning about the trace itself.
    """
    warnings: list[str] = []
    with ExitStack() as stack:
        if isinstance(target, str | os.PathLike):
            _Tracer(state, _json_logger(stack.enter_context(closing(TraceWriter(target, warnings)))))
        elif hasattr(target, "bind"):
            _Tracer(state, cast(Logger, target))
        elif hasattr(target, "write") and not isinstance(target, io.RawIOBase | io.BufferedIOBase):
            _Tracer(state, _json_logger(target))
        elif target is not None:
            raise InputError(f"cannot trace to {target!r}; give a path, an open text file or a structlog logger")
        yield warnings


def run_ended(run: Run) -> Noted:
    """The record that closes a trace."""
    fields = run.model_dump(include={"status", "stopped", "metrics", "violations", "unmet"})
    return Noted("run.end", fields)


def _json_logger(file: Any) -> Logger:
    import structlog  # Slow to import, and most runs have no trace.

    def event_first(_logger: object, _level: str, fields: Any) -> Any:
        return {"event": fields.pop("event"), **fields}

    logger: Logger = structlog.BoundLogger(
        structlog.WriteLogger(file), [event_first, structlog.processors.JSONRenderer()], {}
    )
    return logger


class _Tracer:
    def __init__(self, state: State, logger: Logger) -> None:
        self._state = state
        self._logger = logger
        self._retractions_told = len(state.ledger.retracted)
        on, log = state.journal.on, self._log
        on(RunBegan, lambda r: log("run.start", format=1, name=r.name, seed=r.seed, policy=r.policy))
        on(RoundBegan, lambda r: log("round.start", round=r.number))
        on(Decided, self._on_decided)
        on(Started, self._on_started)
        on(Call, self._on_call)
        on(Returned, self._on_returned)
        on(Claim, self._on_claim)
        on(Flag, self._on_flag)
        on(Settled, self._on_settled)
        on(Ended, self._on_ended)
        on(Reopened, lambda r: log("task.reopened", task=r.task, why=r.why))
        on(Resolved, lambda r: log("effect.resolved", effect=r.effect, happened=r.happened))
        on(Noted, lambda r: log(r.event, **r.fields))

    def _log(self, event: str, /, **fields: Any) -> None:
        self._logger.info(event, t=round(self._state.journal.records[-1].t, 6), **fields)

    def _on_decided(self, decided: Decided) -> None:
        signals = {**asdict(decided.signals), "age": round(decided.signals.age, 6)}
        self._log("lifecycle.decision", **decided.decision.model_dump(), round=self._state.round, **signals)

    def _on_started(self, started: Started) -> None:
        self._log(
            "subagent.start",
            task=started.task,
            attempt=started.attempt,
            session=started.session.name,
            action=started.action,
            believes=list(dict.fromkeys(claim.key for claim in claims_in(started.session))),
        )

    def _on_call(self, call: Call) -> None:
        event = "effect.repeated" if call.replayed else "tool.call"
        self._log(event, **_naming(call), source=call.source, effect=call.effect)

    def _on_returned(self, returned: Returned) -> None:
        if not returned.call.replayed:
            seconds = round(returned.t - returned.call.t, 6)
            self._log("tool.result", **_naming(returned.call), error=returned.error, seconds=seconds)

    def _on_claim(self, claim: Claim) -> None:
        if claim.session:
            self._log("claim.written", task=claim.task, key=claim.key, kind=claim.kind, text=claim.text)
        self._tell_retractions()

    def _on_flag(self, flag: Flag) -> None:
        self._log("flag.raised", flag=flag.kind, target=flag.target, why=flag.why, by=flag.by or flag.spares)
        self._tell_retractions()

    def _on_settled(self, settled: Settled) -> None:
        self._log("fork.settled", task=settled.task, winner=settled.winner, losers=list(settled.losers))
        self._tell_retractions()

    def _on_ended(self, ended: Ended) -> None:
        outcome = ended.outcome
        self._log(
            "subagent.outcome",
            task=outcome.task,
            attempt=outcome.attempt,
            status=outcome.status,
            confirmed=[claim.key for claim in outcome.confirmed],
            pending=outcome.pending,
            error=outcome.error and outcome.error.model_dump(),
        )

    def _tell_retractions(self) -> None:
        retracted = self._state.ledger.retracted
        for claim, flag in retracted[self._retractions_told :]:
            result = "stale" if flag.kind == "file_changed" else "discarded"
            reason = explain(flag, claim.key)
            self._log("claim.retracted", task=claim.task, key=claim.key, result=result, flag=flag.kind, reason=reason)
        self._retractions_told = len(retracted)


def _naming(call: Call) -> dict[str, object]:
    return {"task": call.task, "attempt": call.attempt, "call": call.number, "tool": call.tool}
