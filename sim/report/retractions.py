"""The claims and sessions that each flag retracted, and the changes in the world that nobody flagged."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from relevo.agents.state.journal import History
from relevo.agents.state.ledger import explain
from relevo.agents.state.records import Claim, Flag, Noted, Session
from relevo.sim.checks.ground_truth import UPSETS


class Loss(NamedTuple):
    """A claim that a flag retracted."""

    claim: Claim
    depth: int
    """How many retracted claims stand between it and the flag."""
    redone: Claim | None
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

    @property
    def raiser(self) -> str | None:
        """No task's path starts with a slash, so a store marks the flags from outside its run with one."""
        by = self.flag.by if self.flag else None
        return "relevo session flag" if by and by.startswith("/") else by


def incidents_in(history: History) -> list[Incident]:
    """In the order that they happened."""
    incidents: dict[object, Incident] = {}
    for record in history.of_any(Flag, Noted):
        if isinstance(record, Flag):
            incidents[record] = Incident(record.t, explain(record), record)
        elif isinstance(record, Noted) and record.event in UPSETS and record.fields.get("story"):
            incidents[record] = Incident(record.t, record.fields["story"])
    for session in history.of(Session):
        for flag in session.retractions:
            incidents[flag].sessions.append(session.name)
    retracted: defaultdict[Flag, list[Claim]] = defaultdict(list)
    successors: dict[Claim, Claim] = {}
    latest: dict[str, Claim] = {}
    for claim in history.of(Claim):
        old = latest.get(claim.key)
        if old and old.retractions and claim.session:
            successors[old] = claim
        latest[claim.key] = claim
        for flag in claim.retractions:
            retracted[flag].append(claim)
    for flag, claims in retracted.items():
        for claim, depth in _as_tree(claims):
            redone = successors.get(claim)
            if redone and flag in redone.retractions:
                redone = None
            incidents[flag].losses.append(Loss(claim, depth, redone))
    return list(incidents.values())


def _as_tree(claims: list[Claim]) -> list[tuple[Claim, int]]:
    """Each claim with its depth, under the latest of the others that it names as a premise."""
    below: dict[object, list[Claim]] = {None: []}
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
