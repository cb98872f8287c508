"""Holding a run against what its scenario expects."""

from collections.abc import Iterator

from relevo.agents.state import Decided, Ended, Journal
from relevo.schemas.run import Run
from relevo.schemas.settings import Expect


def unmet(expect: Expect, run: Run, journal: Journal) -> Iterator[str]:
    """Each expectation that does not hold, in words."""
    if expect.status not in (None, run.status):
        yield f"expected the status {expect.status}, but it is {run.status}"
    if expect.correct not in (None, run.metrics.correct):
        yield f"expected the result to be {'correct' if expect.correct else 'incorrect'}, but it is not"
    for section in ("confirmed", "hypotheses", "discarded", "pending"):
        if wanted := getattr(expect, section):
            keys = {item.key for item in getattr(run.summary, section)}
            yield from (f"expected {key} among the summary's {section}" for key in wanted if key not in keys)
    decisions = {(record.decision.task, record.decision.action) for record in journal.of(Decided)}
    for task, action in expect.decisions.items():
        if (task, action) not in decisions:
            yield f"expected the decision {action} for {task}"
    errors = {(ended.outcome.task, ended.outcome.error.kind) for ended in journal.of(Ended) if ended.outcome.error}
    for task, kind in expect.errors.items():
        if (task, kind) not in errors:
            yield f"expected an attempt of {task} to end with {kind}"
