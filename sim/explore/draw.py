"""Choosing the trials: every single fault, and then combinations by seed."""

import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import get_args

from relevo.schemas.fault import Fault, FaultKind
from relevo.schemas.settings import Event
from relevo.sim.explore.terrain import Site, Terrain, pattern
from relevo.sim.explore.trial import Trial

FAULT_KINDS: tuple[FaultKind, ...] = get_args(FaultKind)

_DAY_S = 86400
_SHARES_SWITCHED_ON = (0.15, 0.4, 0.8)
_SIZES = (1, 2, 2, 2, 3, 3, 4, 6)
_TIMES = (1, 1, 1, 1, 1, 2, 2, "always")
_DELAYS_S = (0.5, 1, 5, 60, 3600)
_RETRY_AFTERS_S = (None, None, 0, 90, 8 * _DAY_S)
_PAUSES_S = (3600, 30 * _DAY_S)
_OFFSETS_S = (0, 0.25, 0.75)


def single_faults(sites: Collection[Site], seed: int) -> Iterator[Trial]:
    """Every kind at every site. Kind by kind, so that a search cut short has still been everywhere."""
    return (Trial(seed, (site.fault(kind=kind),)) for kind in FAULT_KINDS for site in sites)


class Combinations:
    """Draws trials over a terrain, leaving out the (task, kind) of each fault in `avoided`.

    Each trial first switches on its own subset of the kinds. Were all kinds always on, those that end a task for good
    would crowd out the long chains of milder ones.
    """

    def __init__(self, terrain: Terrain, avoided: Collection[tuple[str, str]], seed: int) -> None:
        self._seed = seed
        self._avoided = avoided
        self._rounds = terrain.rounds
        self._moments = list(terrain.moments)
        self._sites: dict[str, dict[int, list[Site]]] = {}
        for site in terrain.sites:
            self._sites.setdefault(site.task, {}).setdefault(site.attempt, []).append(site)
        self._tasks = list(self._sites)
        self._targets: defaultdict[str, list[str]] = defaultdict(list)
        for kind, target in terrain.targets:
            self._targets[kind].append(target)

    def trial(self, number: int) -> Trial:
        """It depends on its number alone, and not on the trials before it."""
        luck = random.Random(f"{self._seed}/{number}")
        kinds = self._switch_on(luck)
        struck: list[Site] = []
        faults, events = [], []
        for kind in luck.choices(kinds, k=luck.choice(_SIZES)):
            if kind not in FAULT_KINDS:
                events.append(self._event(luck, kind))
            elif (pattern((site := self._site(luck, struck)).task), kind) not in self._avoided:
                struck.append(site)
                faults.append(_fault(luck, site, kind))
        return Trial(luck.getrandbits(31), tuple(dict.fromkeys(faults)), tuple(events), luck.random() < 0.5)

    def _switch_on(self, luck: random.Random) -> list[str]:
        # Kinds of event are few, so each counts twice.
        kinds = [*(FAULT_KINDS if self._tasks else ()), *self._targets, *self._targets, "pause"]
        share = luck.choice(_SHARES_SWITCHED_ON)
        return [kind for kind in kinds if luck.random() < share] or [luck.choice(kinds)]

    def _site(self, luck: random.Random, struck: Sequence[Site]) -> Site:
        """Often in a task that is struck already: in its fallback, or in its retry."""
        if struck and luck.random() < 0.6:
            task, attempt = struck[-1].task, struck[-1].attempt + (luck.random() < 0.7)
        else:
            task, attempt = luck.choice(self._tasks), 1 + (luck.random() < 0.15)
        seen = self._sites[task]
        return luck.choice(seen.get(attempt) or seen[max(seen)])._replace(attempt=attempt)

    def _event(self, luck: random.Random, kind: str) -> Event:
        after_round = luck.randint(1, self._rounds)
        if kind == "pause":
            return Event(after_round=after_round, pause=luck.choice(_PAUSES_S))
        # The clean run's moments come first, and every run passes through those.
        moment = self._moments[int(luck.random() ** 3 * len(self._moments))] + luck.choice(_OFFSETS_S)
        when = {"after_round": after_round} if luck.random() < 0.35 else {"at": round(moment, 3)}
        return Event.model_validate({**when, kind: luck.choice(self._targets[kind])})


def _fault(luck: random.Random, site: Site, kind: str) -> Fault:
    fields: dict[str, object] = {"kind": kind, "times": luck.choice(_TIMES)}
    if kind == "slow":
        fields["delay"] = luck.choice(_DELAYS_S)
    elif kind == "rate_limit":
        fields["retry_after"] = luck.choice(_RETRY_AFTERS_S)
    return site.fault(**fields)
