"""Turning a run's state into the `Run` that its caller gets."""

from collections.abc import Sequence
from typing import Literal

from relevo.agents.session import has_work, stale_answers, summarize_run
from relevo.agents.state import (
    Decided,
    Ended,
    Flag,
    Record,
    Reopened,
    RoundBegan,
    RunBegan,
    Settled,
    State,
    TaskState,
    Warned,
    WorldEvent,
    explain,
)
from relevo.schemas.outcome import Status
from relevo.schemas.run import Metrics, Round, Run


def build_run(
    state: State, tasks: Sequence[TaskState], stopped: Literal["max_rounds", "max_tokens", "stuck"] | None
) -> Run:
    """The run so far. Its status is that of `tasks`, and the rest also covers any earlier tasks in its store."""
    began = state.journal.of(RunBegan)[-1]
    metrics = Metrics(
        tool_calls=sum(task.calls for task in state.tasks.by_path.values()),
        repeated_calls=state.tasks.repeated_calls,
        tokens=state.sessions.tokens,
        cost=round(state.sessions.cost, 3),
        seconds=round(state.now(), 6),
    )
    warnings = [warned.message for warned in state.journal.of(Warned)]
    return Run(
        name=began.name,
        policy=began.policy,
        seed=began.seed,
        status=_status(state, tasks),
        stopped=stopped,
        rounds=_rounds(state),
        summary=summarize_run(state, state.tasks.top_level()),
        metrics=metrics,
        warnings=list(dict.fromkeys(warnings)),
    )


def _status(state: State, tasks: Sequence[TaskState]) -> Status:
    stale = [*state.tasks.gone_stale(), *(task for task, _ in stale_answers(state))]
    left_stale = {member for task in stale for member in task.ancestry()}
    if all(task.is_complete and task not in left_stale for task in tasks):
        return "complete"
    members = (member for task in tasks for member in task.subtree(open_branches=True))
    return "partial" if has_work(state, members) else "failed"


def _rounds(state: State) -> list[Round]:
    rounds: list[Round] = []
    for record in state.journal.of_any(RoundBegan, Decided, Ended, Flag, Settled, Reopened, WorldEvent):
        if isinstance(record, RoundBegan):
            rounds.append(Round(round=record.number, t=round(record.t, 6), decisions=[], outcomes=[], events=[]))
        elif not rounds:
            continue
        elif isinstance(record, Ended):
            if "/" not in record.outcome.task:
                rounds[-1].outcomes.append(record.outcome)
        elif isinstance(record, Decided):
            rounds[-1].decisions.append(record.decision)
        elif words := _in_words(record):
            rounds[-1].events.append(words)
    tasks = state.tasks.by_path
    for each in rounds:
        each.outcomes.sort(key=lambda outcome: tasks[outcome.task].index)
    return rounds


def _in_words(record: Record) -> str | None:
    match record:
        case Flag():
            return explain(record)
        case Settled() if record.losers and record.branch_path:
            return f"{record.winner} wins"
        case Settled() if record.losers:
            return f"{record.winner} wins, and joins the main line"
        case Reopened():
            return f"{record.task} reopens: {record.why}"
        case WorldEvent():
            return record.story
    return None
