"""Puts stretches into the rounds of a scenario, and works out when a simulation will run each step.

A stretch joins the current round if it began while that was running, and builds on nothing in it. Events are tied to
rounds, so a task that nothing else holds back until its round comes `after` one of the round before.
"""

from collections import Counter
from dataclasses import dataclass

from relevo.fit.work import SeenFlag, SeenStep, SeenWork, Stretch, elapsed

_LEAST_PAUSE_S = 1.0


@dataclass(slots=True)
class _PlannedRound:
    """`start` and `seconds` are on the simulation's clock, and `real_end` on the real one."""

    first: Stretch
    start: float
    seconds: float = 0
    real_end: float = 0


class Schedule:
    """The order of a scenario's tasks, and its events."""

    def __init__(self, work: SeenWork) -> None:
        self.ids: dict[Stretch, str] = {}
        self.after: dict[Stretch, list[Stretch]] = {}
        self.times: dict[SeenStep, tuple[float, float]] = {}
        """When each step begins, and how long it takes."""
        self.events: list[tuple[int, str, object]] = []
        """Each one's round, kind and value."""
        self._names: Counter[str] = Counter()
        self._rounds: list[_PlannedRound] = []
        self._round_of: dict[Stretch, int] = {}
        self._stretch_of: dict[SeenStep, Stretch] = {}
        self._latest: dict[str, Stretch] = {}
        self._is_round_over = True
        self._reopened: Stretch | None = None
        for item in work.timeline:
            if isinstance(item, Stretch):
                self._add(item)
            elif self._rounds:
                self._flag(item)

    def unique(self, name: str, kind: str) -> str:
        """The name the first time, and then `name~2` and so on."""
        self._names[kind + name] += 1
        return name if self._names[kind + name] == 1 else self.unique(f"{name}~{self._names[kind + name]}", kind)

    def _flag(self, flag: SeenFlag) -> None:
        self.events += [(len(self._rounds), flag.event, target) for target in flag.targets]
        self._is_round_over = True
        self._reopened = flag.reopens if flag.reopens in self.ids else self._reopened

    def _add(self, stretch: Stretch) -> None:
        session = stretch.context.session
        earlier = [self._latest[session]] if session in self._latest else []
        for step in stretch.steps:
            # A scenario can rest a step only on one that comes before it.
            step.needs = [need for need in dict.fromkeys(step.needs) if need in self._stretch_of]
            others = (self._stretch_of[need] for need in step.needs)
            earlier += [other for other in others if other.context.session != session]
            self._stretch_of[step] = stretch
        is_held_back = any(self._round_of[other] == len(self._rounds) for other in earlier)
        if self._is_round_over or is_held_back or stretch.start >= self._rounds[-1].real_end + _LEAST_PAUSE_S:
            self._begin_round(stretch)
        if len(self._rounds) > 1 and all(self._round_of[other] < len(self._rounds) - 1 for other in earlier):
            earlier.append(self._rounds[-2].first)
        self.ids[stretch] = self.unique(stretch.name.replace("/", "."), "task")
        self.after[stretch] = list(dict.fromkeys(earlier))
        self._round_of[stretch], self._latest[session] = len(self._rounds), stretch
        current, seconds = self._rounds[-1], 0.0
        ends = [*(step.at for step in stretch.steps[1:]), stretch.end]
        for step, end in zip(stretch.steps, ends, strict=True):
            self.times[step] = current.start + seconds, elapsed(step.at, end)
            seconds += elapsed(step.at, end)
        current.seconds, current.real_end = max(current.seconds, seconds), max(current.real_end, stretch.end)

    def _begin_round(self, stretch: Stretch) -> None:
        start = 0.0
        if self._rounds:
            last = self._rounds[-1]
            start, pause = last.start + last.seconds, elapsed(last.real_end, stretch.start)
            if pause >= _LEAST_PAUSE_S:
                self.events.append((len(self._rounds), "pause", pause))
                start += pause
        if self._reopened:  # Stale tasks run again in a round of their own.
            self._rounds.append(_PlannedRound(self._reopened, start))
        self._rounds.append(_PlannedRound(stretch, start))
        self._is_round_over, self._reopened = False, None
