"""Where trouble can strike: the calls, sources, claims and moments that runs have shown."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from relevo.agents.state.journal import History
from relevo.agents.state.records import Call, Claim, Returned, RoundBegan
from relevo.schemas.errors import InputError
from relevo.schemas.fault import Fault

_MAX_MOMENTS = 500
_MAX_GLOB_CHARS = 400


class Site(NamedTuple):
    """One call of one attempt. `at` is its tool's name or, where that would not single it out, its number."""

    task: str
    attempt: int
    at: str | int
    tool: str

    def fault(self, **fields: object) -> Fault:
        return Fault.model_validate({"task": pattern(self.task), "at": self.at, "attempt": self.attempt, **fields})


@dataclass
class Terrain:
    """Each dict is a set that keeps the order in which things were first seen, so that draws from it repeat."""

    sites: dict[Site, None] = field(default_factory=dict)
    targets: dict[tuple[str, str], None] = field(default_factory=dict)
    """A kind of event, and a source or key that it can name."""
    moments: dict[float, None] = field(default_factory=dict)
    rounds: int = 1

    def add(self, other: "Terrain") -> None:
        self.sites |= other.sites
        self.targets |= other.targets
        self.rounds = max(self.rounds, other.rounds)
        if len(self.moments) < _MAX_MOMENTS:
            self.moments |= other.moments


def survey(history: History) -> Terrain:
    """What one run shows."""
    terrain = Terrain(rounds=max(1, len(history.of(RoundBegan))))
    for call in history.of(Call):
        if not call.replayed:
            site = Site(call.task, call.attempt, call.tool, call.tool)
            is_singled_out = site not in terrain.sites and _can_spell("task", call.tool)
            terrain.sites[site if is_singled_out else site._replace(at=call.number)] = None
        if call.source:
            terrain.targets["change", call.source] = None
    for claim in history.of(Claim):
        if claim.key:
            terrain.targets["revert" if claim.kind == "decision" else "refute", claim.key] = None
    terrain.moments = dict.fromkeys([0.0, *(round(returned.t, 3) for returned in history.of(Returned))])
    return terrain


def pattern(task: str) -> str:
    """A task's path as a fault names it. A star stands in for whatever a fault's one-line form could not carry."""
    return task if _can_spell(task, "tool") else re.sub(r"[^\w/.-]+", "*", task[:_MAX_GLOB_CHARS]) + "*"


@lru_cache(maxsize=4096)
def _can_spell(task: str, tool: str) -> bool:
    try:
        fault = Fault.parse(f"{task}:crash@{tool}")
    except InputError:
        return False
    return (fault.task, fault.at) == (task, tool) and tool.isprintable() and len(task + tool) < _MAX_GLOB_CHARS
