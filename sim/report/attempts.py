"""A journal regrouped by attempt, which is the unit that a reader follows."""

from dataclasses import dataclass, field

from relevo.agents.state import Call, Decided, Ended, FaultInjected, Journal, Returned, RoundBegan, Settled, Started
from relevo.schemas.decision import Move
from relevo.schemas.outcome import Error, Outcome


@dataclass(slots=True, eq=False)
class CallView:
    """A task's call or a program's request, and how it ended. One that never did lasts until the end of the run."""

    t: float
    end: float
    number: int | None
    tool: str
    attempt: int = 1
    arguments: str = ""
    notes: list[str] = field(default_factory=list)
    """Such as `retry 2`, or the key of an effect."""
    result: str = "no result"
    detail: str = ""
    """The error's message, or the start of the result."""
    has_failed: bool = False
    fault: str | None = None
    """The kind of fault that was injected into it."""


@dataclass(slots=True, eq=False)
class AttemptView:
    """An attempt, with the decision that began it, its calls and its outcome."""

    started: Started
    round: int
    end: float
    decided: Decided | None = None
    number: int = 0
    """Its decision's place among the run's decisions, from 1."""
    outcome: Outcome | None = None
    calls: list[CallView] = field(default_factory=list)
    verdict: str = ""
    """For a branch's last attempt, that it won or why it lost."""
    is_implied: bool = False
    """The journal has its calls, but not yet its start."""

    @property
    def attempt(self) -> int:
        return self.started.attempt

    @property
    def status(self) -> str:
        return self.outcome.status if self.outcome else "open"

    @property
    def error(self) -> Error | None:
        return self.outcome.error if self.outcome else None

    @property
    def blamed_call(self) -> CallView | None:
        """The call of its own that its error came from."""
        if not self.error or self.error.where.task != self.started.task:
            return None
        return next((call for call in self.calls if call.number == self.error.where.call), None)

    @property
    def move(self) -> Move | None:
        if self.decided and self.decided.decision.move == "rewind":
            return "rewind"
        return self.started.action


def attempts_in(journal: Journal) -> list[AttemptView]:
    """Every attempt, in the order begun.

    A `Session` writes an attempt's start only when it ends, so its attempt is taken to begin with its first call.
    """
    end = journal.records[-1].t
    attempts: list[AttemptView] = []
    latest: dict[str, AttemptView] = {}
    calls: dict[Call, CallView] = {}
    decisions: dict[str, tuple[Decided, int]] = {}
    round_number = decision_number = 0
    for record in journal.of_any(RoundBegan, Decided, Started, Call, Returned, FaultInjected, Ended, Settled):
        match record:
            case Call(replayed=False):
                if record.task not in latest or latest[record.task].outcome:
                    started = Started(record.task, record.attempt + 1, record.session)
                    started.id, started.t = record.id, record.t
                    latest[record.task] = AttemptView(started, round_number, end, is_implied=True)
                    attempts.append(latest[record.task])
                calls[record] = _begun(record, latest[record.task].attempt, end)
                latest[record.task].calls.append(calls[record])
            case Returned() if record.call in calls:
                view = calls.pop(record.call)
                view.end, view.result, view.has_failed = record.t, record.error or "ok", bool(record.error)
                view.arguments, view.detail = record.arguments or "", record.message or record.excerpt or ""
            case Started() if record.task in latest and latest[record.task].is_implied and not record.action:
                latest[record.task].is_implied = False
            case Started():
                decided, number = decisions.pop(record.task, (None, 0))
                latest[record.task] = AttemptView(record, round_number, end, decided, number)
                attempts.append(latest[record.task])
            case Ended(outcome=outcome):
                latest[outcome.task].end, latest[outcome.task].outcome = record.t, outcome
            case Decided():
                decision_number += 1
                decisions[record.decision.task] = record, decision_number
            case RoundBegan():
                round_number = record.number
            case FaultInjected():
                latest[record.task].calls[-1].fault = record.kind
            case Settled():
                for path, verdict in {record.winner: "won, and joined the main line", **record.losers}.items():
                    if path in latest:
                        latest[path].verdict = verdict
    return attempts


def _begun(call: Call, attempt: int, end: float) -> CallView:
    notes = [
        call.source and f"source {call.source}",
        call.effect and f"effect {call.effect}",
        call.inside and f"inside {call.inside.tool}",
        call.doubt,
    ]
    return CallView(call.t, end, call.number, call.tool, attempt, notes=[note for note in notes if note])
