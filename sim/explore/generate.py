"""Generates trials: every single fault, and then random combinations of faults and events.

Faults are aimed only at calls that some run really made. The clean run gives the first `FaultSpace`, and the
single-fault runs add the calls of retries and fallbacks. Combinations are then drawn from that space.

Combinations use swarm testing: each trial enables its own random subset of the kinds. If all kinds were always on,
those that end a task for good would crowd out long chains of milder ones. Keep the order of the random draws:
changing it changes what every seed means.
"""

import random
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, get_args

from relevo.agents.state import Call, ClaimRecord, Journal, Returned, RoundBegan
from relevo.schemas.errors import InputError
from relevo.schemas.fault import FailureKind, Fault, FaultKind
from relevo.schemas.settings import Event
from relevo.sim.explore.trial import Trial

_MAX_MOMENTS = 500
_MAX_GLOB_CHARS = 400
FAULT_KINDS: tuple[FaultKind, ...] = get_args(FailureKind)

_TRIED_FIRST = ("lost_reply", "overflow", "hang", "silent", "rate_limit", "denied", "cancel", "slow")
"""Each of these ends a call in its own way. The other kinds are plain errors, which are much alike."""
_DAY_S = 86400
_ENABLED_SHARES = (0.15, 0.4, 0.8)
_SIZES = (1, 2, 2, 2, 3, 3, 4, 6)
_TIMES = (1, 1, 1, 1, 1, 2, 2, "always")
_DELAYS_S = (0.5, 1, 5, 60, 3600)
_RETRY_AFTERS_S = (None, None, 0, 90, 8 * _DAY_S)
_PAUSES_S = (3600, 30 * _DAY_S)
_OFFSETS_S = (0, 0.25, 0.75)


class Site(NamedTuple):
    """One call of one attempt. `at` is its tool's name or, where that would not single it out, its number."""

    task: str
    attempt: int
    at: str | int
    tool: str

    def fault(self, **fields: object) -> Fault:
        return Fault.model_validate({"task": task_glob(self.task), "at": self.at, "attempt": self.attempt, **fields})


@dataclass
class FaultSpace:
    """What faults and events can be aimed at. Each dict is an ordered set, so that draws from it are repeatable."""

    sites: dict[Site, None] = field(default_factory=dict)
    targets: dict[tuple[str, str], None] = field(default_factory=dict)
    """A kind of event, and a source or key that it can name."""
    moments: dict[float, None] = field(default_factory=dict)
    """The virtual times at which calls returned."""
    rounds: int = 1

    def add(self, other: "FaultSpace") -> None:
        self.sites |= other.sites
        self.targets |= other.targets
        self.rounds = max(self.rounds, other.rounds)
        if len(self.moments) < _MAX_MOMENTS:
            self.moments |= other.moments


def collect_sites(journal: Journal, max_call_number: float = float("inf")) -> FaultSpace:
    """Returns the fault space that one run shows."""
    space = FaultSpace(rounds=max(1, len(journal.of(RoundBegan))))
    for call in journal.of(Call):
        if not call.replayed:
            site = Site(call.task, call.attempt, call.tool, call.tool)
            if site in space.sites or not _is_parseable("task", call.tool):
                site = site._replace(at=call.number)
            if isinstance(site.at, str) or site.at <= max_call_number:
                space.sites[site] = None
        if call.source:
            space.targets["change", call.source] = None
    for claim in journal.of(ClaimRecord):
        if claim.key:
            kind = "revert" if claim.kind == "decision" else "refute"
            space.targets[kind, claim.key] = None
    space.moments = dict.fromkeys([0.0, *(round(returned.t, 3) for returned in journal.of(Returned))])
    return space


def task_glob(task: str) -> str:
    """A task's path as a fault names it. A star replaces whatever the one-line fault syntax cannot express."""
    if _is_parseable(task, "tool"):
        return task
    return re.sub(r"[^\w/.-]+", "*", task[:_MAX_GLOB_CHARS]) + "*"


@lru_cache(maxsize=4096)
def _is_parseable(task: str, tool: str) -> bool:
    try:
        fault = Fault.parse(f"{task}:crash@{tool}")
    except InputError:
        return False
    return (fault.task, fault.at) == (task, tool) and tool.isprintable() and len(task + tool) < _MAX_GLOB_CHARS


class SingleFaults(NamedTuple):
    """A batch of trials, each with one fault of the same kind."""

    start: int
    """The number of its first trial, in a list of all single faults that is in the order of `FAULT_KINDS`."""
    kind: FaultKind
    trials: list[Trial]


def single_faults(sites: Collection[Site], seed: int, batch_size: int) -> list[SingleFaults]:
    """Every kind at every site. Ordered by kind, so that a search which stops early has still visited every site."""
    batches = []
    for index, kind in enumerate(FAULT_KINDS):
        for place, site in enumerate(sites):
            number = index * len(sites) + place
            if place == 0 or number % batch_size == 0:
                batches.append(SingleFaults(number, kind, []))
            batches[-1].trials.append(Trial(seed, (site.fault(kind=kind),)))
    order = [*_TRIED_FIRST, *FAULT_KINDS]
    return sorted(batches, key=lambda batch: order.index(batch.kind))


class Combinations:
    """Draws trials from a fault space, leaving out the faults whose (task, kind) is in `avoided`."""

    def __init__(self, space: FaultSpace, avoided: Collection[tuple[str, str]], seed: int) -> None:
        self._seed = seed
        self._avoided = avoided
        self._rounds = space.rounds
        self._moments = list(space.moments)
        self._sites: dict[str, dict[int, list[Site]]] = {}
        for site in space.sites:
            self._sites.setdefault(site.task, {}).setdefault(site.attempt, []).append(site)
        self._tasks = list(self._sites)
        self._targets: defaultdict[str, list[str]] = defaultdict(list)
        for kind, target in space.targets:
            self._targets[kind].append(target)

    def trial(self, number: int) -> Trial:
        """A trial depends only on the seed and its number, so any worker can draw it."""
        rng = random.Random(f"{self._seed}/{number}")
        kinds = self._enable_kinds(rng)
        previous: Site | None = None
        faults, events = [], []
        for kind in rng.choices(kinds, k=rng.choice(_SIZES)):
            if kind not in FAULT_KINDS:
                events.append(self._event(rng, kind))
                continue
            site = self._site(rng, previous)
            if (task_glob(site.task), kind) not in self._avoided:
                previous = site
                faults.append(_fault(rng, site, kind))
        return Trial(rng.getrandbits(31), tuple(dict.fromkeys(faults)), tuple(events), shuffle=rng.random() < 0.5)

    def _enable_kinds(self, rng: random.Random) -> list[str]:
        # Kinds of event are few, so each counts twice.
        kinds = [*(FAULT_KINDS if self._tasks else ()), *self._targets, *self._targets, "pause"]
        share = rng.choice(_ENABLED_SHARES)
        return [kind for kind in kinds if rng.random() < share] or [rng.choice(kinds)]

    def _site(self, rng: random.Random, previous: Site | None) -> Site:
        """Prefers the task of the previous fault, to hit its fallback (same attempt) or its retry (next attempt)."""
        if previous and rng.random() < 0.6:
            task, attempt, retry_chance = previous.task, previous.attempt, 0.7
        else:
            task, attempt, retry_chance = rng.choice(self._tasks), 1, 0.15
        if rng.random() < retry_chance:
            attempt += 1
        by_attempt = self._sites[task]
        # An attempt that no run has reached probably makes the same calls as the last one seen.
        sites = by_attempt.get(attempt) or by_attempt[max(by_attempt)]
        return rng.choice(sites)._replace(attempt=attempt)

    def _event(self, rng: random.Random, kind: str) -> Event:
        after_round = rng.randint(1, self._rounds)
        if kind == "pause":
            return Event(after_round=after_round, pause=rng.choice(_PAUSES_S))
        # The cube favours the first moments. They are the clean run's, which every run passes through.
        index = int(rng.random() ** 3 * len(self._moments))
        moment = self._moments[index] + rng.choice(_OFFSETS_S)
        when = {"after_round": after_round} if rng.random() < 0.35 else {"at": round(moment, 3)}
        return Event.model_validate({**when, kind: rng.choice(self._targets[kind])})


def _fault(rng: random.Random, site: Site, kind: str) -> Fault:
    fields: dict[str, object] = {"kind": kind, "times": rng.choice(_TIMES)}
    if kind == "slow":
        fields["delay"] = rng.choice(_DELAYS_S)
    elif kind == "rate_limit":
        fields["retry_after"] = rng.choice(_RETRY_AFTERS_S)
    return site.fault(**fields)
