"""`repeatable`: two runs of one trial take the same steps at the same virtual times."""

from itertools import zip_longest

from relevo.agents.state import Call, ClaimRecord, Ended, Journal, Record

_ADVICE = (
    "seed its randomness, read time from anyio, give asyncio.as_completed a list, "
    "and make its state anew in a function that returns the tasks"
)


def first_divergence(first: Journal, second: Journal) -> str | None:
    """Describes the first step at which two runs differ. The text of claims is ignored: Relevo never acts on it."""
    steps = (map(_step, journal.of_any(Call, ClaimRecord, Ended)) for journal in (first, second))
    for one, other in zip_longest(*steps, fillvalue="the run ended"):
        if one != other:
            return f"the same run went two ways: once {one}, and once {other}; {_ADVICE}"
    return None


def reworded_claim(first: Journal, second: Journal) -> str | None:
    """Returns the key of the first claim whose text differs between two otherwise equal runs."""
    pairs = zip(first.of(ClaimRecord), second.of(ClaimRecord), strict=False)
    return next((one.key for one, other in pairs if one.text != other.text), None)


def _step(record: Record) -> str:
    when = f"at {round(record.t, 9)}s"
    if isinstance(record, Call):
        source = f" on {record.source}" if record.source else ""
        return f"{record.task} called {record.tool}{source} {when}"
    if isinstance(record, ClaimRecord):
        return f"{record.task} recorded {record.key} {when}"
    assert isinstance(record, Ended)
    outcome = record.outcome
    ending = f"with {outcome.error.kind}" if outcome.error else "complete"
    return f"{outcome.task} ended {ending} {when}"
