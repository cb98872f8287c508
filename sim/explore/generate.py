"""Generates trials: every single fault, and then random combinations of faults and events.

Faults are aimed only at calls that some run really made. The clean run gives the first `FaultSpace`, and the
single-fault runs add the calls of retries and fallbacks. Combinations are then drawn from that space.

Combinations use swarm testing: each trial enables its own random subset of the kinds. If all kinds were always on,
those that end a task for good would crowd out long chains of milder ones.
"""

import random
from collections import defaultdict
from collections.abc import Collection

from relevo.schemas.fault import Fault
from relevo.schemas.settings import Event
from relevo.sim.explore.trial import EVENT_KINDS, FaultSpace, Site, Subject, Trial, task_glob

_TRIED_FIRST = (
    "crash",
    "lost_reply",
    "overflow",
    "hang",
    "silent",
    "truncated",
    "rate_limit",
    "denied",
    "cancel",
    "slow",
)
"""Each of these ends a call in its own way. The other kinds are much like `crash`, which needs no shrinking."""
_DAY_S = 86400
_ENABLED_SHARES = (0.15, 0.4, 0.8)
_SIZES = (1, 2, 2, 2, 3, 3, 4, 6)
_TIMES = (1, 1, 1, 1, 1, 2, 2, "always")
_OUTAGES_S = (None, None, None, 10, 300, "ever", "ever")
_DELAYS_S = (0.5, 1, 5, 60, 3600)
_RETRY_AFTERS_S = (None, None, 0, 90, 8 * _DAY_S)
_PAUSES_S = (3600, 30 * _DAY_S)
_OFFSETS_S = (0, 0.25, 0.75)


def single_faults(subject: Subject, seed: int) -> list[list[Trial]]:
    """Every kind at every site, in batches of one kind. So a search that stops early has still visited every site."""
    outages = (None, "ever") if subject.has_outages else (None,)
    size = subject.batch_size
    batches = []
    for kind in sorted(subject.kinds, key=[*_TRIED_FIRST, *subject.kinds].index):
        sites = [site for site, kinds in subject.space.sites.items() if kind in kinds]
        trials = [Trial(seed, (site.fault(kind=kind, outage=outage),)) for site in sites for outage in outages]
        batches += [trials[start : start + size] for start in range(0, len(trials), size)]
    return batches


class Combinations:
    """Draws trials from a fault space, leaving out the faults whose (task, kind) is in `avoided`."""

    def __init__(self, space: FaultSpace, avoided: Collection[tuple[str, str]], seed: int, has_outages: bool) -> None:
        self._has_outages = has_outages
        self._kinds = list(dict.fromkeys(kind for kinds in space.sites.values() for kind in kinds))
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
            if kind in EVENT_KINDS:
                events.append(self._event(rng, kind))
                continue
            site = self._site(rng, previous)
            if (task_glob(site.task), kind) not in self._avoided:
                previous = site
                faults.append(self._fault(rng, site, kind))
        seed, shuffle = (rng.getrandbits(31), rng.random() < 0.5) if self._rounds else (self._seed, False)
        return Trial(seed, tuple(dict.fromkeys(faults)), tuple(events), shuffle)

    def _enable_kinds(self, rng: random.Random) -> list[str]:
        # Kinds of event are few, so each counts twice.
        kinds = [*self._kinds, *self._targets, *self._targets, *(["pause"] if self._rounds else [])]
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

    def _fault(self, rng: random.Random, site: Site, kind: str) -> Fault:
        outage = rng.choice(_OUTAGES_S) if self._has_outages else None
        fields: dict[str, object] = {"outage": outage} if outage else {"times": rng.choice(_TIMES)}
        if kind == "slow":
            fields["delay"] = rng.choice(_DELAYS_S)
        elif kind == "rate_limit":
            fields["retry_after"] = rng.choice(_RETRY_AFTERS_S)
        return site.fault(kind=kind, **fields)
