"""The claims and sessions that each flag retracted, and the changes in the world that nobody flagged."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from relevo.agents.state import ClaimRecord, Entry, Flag, Journal, SessionOpened, WorldEvent, explain


class Loss(NamedTuple):
    """A claim that a flag retracted."""

    claim: ClaimRecord
    depth: int
    """How many retracted claims stand between it and the flag."""
    redone: ClaimRecord | None
    """The next claim under its key that this flag did not retract."""


@dataclass
class Incident:
    """A flag or, without one, a change that the engine never heard of."""

    t: float
    words: str
    flag: Flag | None = None
    losses: list[Loss] = field(default_factory=list)
    sessions: list[str] = field(default_factory=list)
    """The names of the sessions that it poisoned."""


def incidents_in(journal: Journal, retractions: Mapping[Entry, tuple[Flag, ...]]) -> list[Incident]:
    """In the order that they happened."""
    incidents: dict[object, Incident] = {}
    for record in journal.of_any(Flag, WorldEvent):
        if isinstance(record, Flag):
            incidents[record] = Incident(record.t, explain(record), record)
        elif isinstance(record, WorldEvent) and record.alters_the_truth and record.story:
            incidents[record] = Incident(record.t, record.story)
    for session in journal.of(SessionOpened):
        for flag in retractions.get(session, ()):
            incidents[flag].sessions.append(session.name)
    retracted: defaultdict[Flag, list[ClaimRecord]] = defaultdict(list)
    successors: dict[ClaimRecord, ClaimRecord] = {}
    latest: dict[str, ClaimRecord] = {}
    for claim in journal.of(ClaimRecord):
        old = latest.get(claim.key)
        if old and old in retractions and claim.session:
            successors[old] = claim
        latest[claim.key] = claim
        for flag in retractions.get(claim, ()):
            retracted[flag].append(claim)
    for flag, claims in retracted.items():
        for claim, depth in _as_tree(claims):
            redone = successors.get(claim)
            if redone and flag in retractions.get(redone, ()):
                redone = None
            incidents[flag].losses.append(Loss(claim, depth, redone))
    return list(incidents.values())


def _as_tree(claims: list[ClaimRecord]) -> list[tuple[ClaimRecord, int]]:
    """Each claim with its depth, under the latest of the others that it names as a premise."""
    below: dict[object, list[ClaimRecord]] = {None: []}
    for claim in claims:
        premise = max((entry for entry in claim.because if entry in below), key=lambda entry: entry.id, default=None)
        below[premise].append(claim)
        below[claim] = []
    rows, stack = [], [(claim, 0) for claim in reversed(below[None])]
    while stack:
        claim, depth = stack.pop()
        rows.append((claim, depth))
        stack += [(child, depth + 1) for child in reversed(below[claim])]
    return rows
