"""Telling whether two runs of one trial went the same way."""

from itertools import zip_longest

from relevo.agents.state.journal import History
from relevo.agents.state.records import Call, Claim, Ended, Record

ADVICE = "seed its randomness, read time from anyio, and make its state anew in a function that returns the tasks"


def difference(first: History, second: History) -> str | None:
    """The first step at which two runs part. Wording does not count, as it changes nothing that Relevo does."""
    steps = (map(_step, history.of_any(Call, Claim, Ended)) for history in (first, second))
    for one, other in zip_longest(*steps, fillvalue="the run ended"):
        if one != other:
            return f"the same run went two ways: once {one}, and once {other}; {ADVICE}"
    return None


def reworded(first: History, second: History) -> str | None:
    """The key of a claim that two like runs put in different words."""
    pairs = zip(first.of(Claim), second.of(Claim), strict=False)
    return next((one.key for one, other in pairs if one.text != other.text), None)


def _step(record: Record) -> str:
    when = f"at {round(record.t, 9)}s"
    if isinstance(record, Call):
        return f"{record.task} called {record.tool}{f' on {record.source}' if record.source else ''} {when}"
    if isinstance(record, Claim):
        return f"{record.task} recorded {record.key} {when}"
    assert isinstance(record, Ended)
    outcome = record.outcome
    return f"{outcome.task} ended {f'with {outcome.error.kind}' if outcome.error else 'complete'} {when}"
