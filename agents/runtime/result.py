"""Turning a run's state into the `Run` that its caller gets."""

from collections.abc import Sequence
from typing import Literal

from relevo.agents.session.summary import summarize_run
from relevo.agents.state.ledger import explain
from relevo.agents.state.records import Decided, Ended, Flag, Noted, Record, Reopened, RoundBegan, RunBegan, Settled
from relevo.agents.state.state import State
from relevo.agents.state.tasks import Job
from relevo.schemas.outcome import Status
from relevo.schemas.run import Metrics, Round, Run


def build_run(state: State, jobs: Sequence[Job], stopped: Literal["max_rounds", "stuck"] | None) -> Run:
    """The run so far, of the given top-level tasks."""
    records = state.journal.history.of_any(RoundBegan, Decided, Ended, Flag, Settled, Reopened, Noted)
    began = state.journal.history.of(RunBegan)[-1]
    summary = summarize_run(state, jobs)
    metrics = Metrics(
        tool_calls=state.progress.tool_calls,
        repeated_calls=state.progress.repeated_calls,
        tokens=state.meter.tokens,
        cost=round(state.meter.cost, 3),
        seconds=round(state.journal.now(), 6),
    )
    return Run(
        name=began.name,
        policy=began.policy,
        seed=began.seed,
        status=_status(state, jobs),
        stopped=stopped,
        rounds=_rounds(state, records),
        summary=summary,
        metrics=metrics,
        warnings=list({r.fields["message"]: None for r in records if isinstance(r, Noted) and r.event == "warning"}),
    )


def _status(state: State, jobs: Sequence[Job]) -> Status:
    left_stale = {member for job in state.progress.gone_stale if any(job.stale_claims()) for member in job.ancestry()}
    if all(job.is_complete and job not in left_stale for job in jobs):
        return "complete"
    claims = (claim for job in jobs for member in job.family(open_branches=True) for claim in member.claims.values())
    return "partial" if any(not c.retractions and c.kind != "hypothesis" for c in claims) else "failed"


def _rounds(state: State, records: Sequence[Record]) -> list[Round]:
    rounds: list[Round] = []
    for record in records:
        if isinstance(record, RoundBegan):
            rounds.append(Round(round=record.number, t=round(record.t, 6), decisions=[], outcomes=[], events=[]))
        elif isinstance(record, Ended):
            if "/" not in record.outcome.task:
                rounds[-1].outcomes.append(record.outcome)
        elif isinstance(record, Decided):
            rounds[-1].decisions.append(record.decision)
        elif rounds and (words := _in_words(record)):
            rounds[-1].events.append(words)
    jobs = state.progress.jobs
    for each in rounds:
        each.outcomes.sort(key=lambda outcome: jobs[outcome.task].place)
    return rounds


def _in_words(record: Record) -> str | None:
    match record:
        case Flag():
            return explain(record)
        case Settled() if record.losers:
            return f"{record.winner} wins, and joins the main line" if not record.line else f"{record.winner} wins"
        case Reopened():
            return f"{record.task} reopens: {record.why}"
        case Noted() if record.event != "warning":
            return record.fields.get("story")
    return None
