"""The timeline: a lane for each subagent, on a time axis that folds long pauses.

The axis is linear, at one scale throughout, except for folds: long gaps in which nothing starts or ends. A night's
pause thus leaves room for the one-second calls on either side of it. "Long" is relative to a short call, which is
the lower quartile of the calls' lengths. Lanes are limited: tasks that failed or met a fault are kept first.
"""

import heapq
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from relevo.agents.state import Journal, RoundBegan
from relevo.schemas.duration import format_duration
from relevo.schemas.settings import ancestry
from relevo.sim.report.attempts import AttemptView, CallView
from relevo.sim.report.retractions import Incident

_OPEN_LANES = 16
_MAX_LANES = 1200
_MAX_MARKS = 20_000
_MAX_MARKS_IN_A_LANE = 1000
_MAX_ROWS = 4
_MAX_FOLDS = 60
_FOLD_WIDTH = 0.14
_ALL_FOLDS_WIDTH = 0.4
_MOST_FOLDED = 0.7
_MIN_FOLD_IN_CALLS = 20
_STEPS_S = (
    *(digit / 10**power for power in (3, 2, 1) for digit in (1, 2, 5)),
    *(unit * n for unit in (1, 60) for n in (1, 2, 5, 10, 15, 30)),
    *(3600 * n for n in (1, 2, 3, 6, 12)),
    *(86400 * digit * 10**power for power in range(6) for digit in (1, 2, 5)),
)
_TICK_ROOM = 0.07
_TICK_ROOM_ON_A_PHONE = 0.17


class Fold(NamedTuple):
    """A gap of `seconds` that is not drawn to scale."""

    left: float
    width: float
    seconds: float


class Tick(NamedTuple):
    """A label on the time axis."""

    x: float
    label: str
    fits_a_phone: bool


class TimeAxis:
    """Maps a time to a place from 0 to 1, by linear interpolation between the edges of the folds."""

    def __init__(self, moments: Iterable[float], call_lengths_s: Iterable[float]) -> None:
        times = sorted({0.0, *moments})
        end = times[-1] or 1.0
        lengths = sorted(filter(None, call_lengths_s))
        short_call_s = lengths[len(lengths) // 4] if lengths else end
        folded = _choose_folds(times, short_call_s)
        unfolded_s = end - sum(stop - start for start, stop in folded)
        widths = _fold_widths([(stop - start) / short_call_s for start, stop in folded], unfolded_s / short_call_s)
        self._per_second = (1 - sum(widths)) / unfolded_s
        self._times, self._places = [0.0], [0.0]
        self.folds: list[Fold] = []
        for (start, stop), width in zip(folded, widths, strict=True):
            left = self._places[-1] + (start - self._times[-1]) * self._per_second
            self.folds.append(Fold(left, width, stop - start))
            self._times += [start, stop]
            self._places += [left, left + width]
        self._times.append(end)
        self._places.append(1.0)

    def place(self, t: float) -> float:
        after = bisect_right(self._times, t)
        if after == len(self._times):
            return 1.0
        start, stop = self._times[after - 1], self._times[after]
        left, right = self._places[after - 1], self._places[after]
        return left + (right - left) * (t - start) / (stop - start)

    def ticks(self) -> list[Tick]:
        """The time at the end of each fold, and round offsets from it, as far as there is room for their labels."""
        labelled = _spaced(self._candidates(), _TICK_ROOM)
        on_a_phone = _spaced(labelled.items(), _TICK_ROOM_ON_A_PHONE)
        return [Tick(x, label, x in on_a_phone) for x, label in sorted(labelled.items())]

    def _candidates(self) -> Iterator[tuple[float, str]]:
        stretches = list(zip(self._times[::2], self._times[1::2], strict=True))
        for start, _ in stretches:
            yield self.place(start), format_duration(start)
        step = next((step for step in _STEPS_S if step * self._per_second >= _TICK_ROOM * 1.2), _STEPS_S[-1])
        for start, stop in stretches:
            for n in range(1, min(int((stop - start) / step + 1e-9), 20) + 1):
                yield self.place(start + n * step), ("+" if start else "") + format_duration(n * step)


def _choose_folds(times: Sequence[float], short_call_s: float) -> list[tuple[float, float]]:
    """Folds the longest gaps, as far as each is much longer than a short call and folding at least halves its width."""
    gaps = heapq.nlargest(_MAX_FOLDS, pairwise(times), key=lambda gap: gap[1] - gap[0])
    unfolded_s, chosen = times[-1], 0
    for number, (start, stop) in enumerate(gaps, 1):
        unfolded_s -= stop - start
        if stop - start < _MIN_FOLD_IN_CALLS * short_call_s or unfolded_s < short_call_s / 2:
            break
        width = _fold_width(number)
        if (stop - start) / unfolded_s * (1 - width * number) >= 2 * width:
            chosen = number
    return sorted(gaps[:chosen])


def _fold_width(folds: int) -> float:
    return min(_FOLD_WIDTH, _ALL_FOLDS_WIDTH / max(folds, 1))


def _fold_widths(folds: Sequence[float], unfolded: float) -> list[float]:
    """Given lengths in short calls. A longer fold is wider and, given room, none is as narrow as a short call."""
    weights = [math.log(length, _MIN_FOLD_IN_CALLS / 2) for length in folds]
    total = sum(weights)
    share = max(_fold_width(len(folds)) * len(folds), min(total / (total + unfolded), _MOST_FOLDED))
    return [share * weight / total for weight in weights]


def _spaced(labels: Iterable[tuple[float, str]], room: float) -> dict[float, str]:
    kept: dict[float, str] = {}
    for x, label in labels:
        if all(abs(x - other) >= room for other in kept):
            kept[x] = label
    return kept


class Pin(NamedTuple):
    """A decision or, with a call, the fault that struck it."""

    t: float
    attempt: AttemptView
    struck: CallView | None = None


class Lane(NamedTuple):
    """The attempts and calls of one task."""

    path: str
    attempts: list[AttemptView]
    calls: list[tuple[CallView, int]]
    """Each with its row: calls that overlap are stacked."""
    rows: int
    pins: list[Pin]


class Timeline(NamedTuple):
    """Everything that the timeline's template draws."""

    axis: TimeAxis
    rounds: list[tuple[RoundBegan, float]]
    """Each with the time when its last attempt ended."""
    lanes: list[Lane]
    more_lanes: list[Lane]
    """Those that are folded away at first."""
    subagents: int
    undrawn: int
    """The calls and attempts of these lanes that there was no room for."""


def draw_timeline(journal: Journal, attempts: Sequence[AttemptView], incidents: Sequence[Incident]) -> Timeline:
    by_task: defaultdict[str, list[AttemptView]] = defaultdict(list)
    for attempt in attempts:
        by_task[attempt.started.task].append(attempt)
    paths = sorted(by_task, key=lambda path: _interest(by_task[path]), reverse=True)[:_MAX_LANES]
    lanes, room = [], _MAX_MARKS
    for place, path in enumerate(paths):
        fair_share = room // (len(paths) - place)
        lanes.append(_lane(path, by_task[path], min(fair_share, _MAX_MARKS_IN_A_LANE)))
        room -= len(lanes[-1].attempts) + len(lanes[-1].calls)
    marks = sum(1 + len(attempt.calls) for path in paths for attempt in by_task[path])

    def tree_order(lane: Lane) -> list[int]:
        return [by_task[path][0].started.id for path in ancestry(lane.path) if path in by_task]

    ends = {attempt.round: attempt.end for attempt in sorted(attempts, key=lambda attempt: attempt.end)}
    rounds = [(began, ends.get(began.number, began.t)) for began in journal.of(RoundBegan)]
    calls = [(view.call.t, view.end) for attempt in attempts for view in attempt.calls]
    spans = [*calls, *((attempt.started.t, attempt.end) for attempt in attempts)]
    moments = [*(t for span in spans for t in span), *(incident.t for incident in incidents), journal.records[-1].t]
    return Timeline(
        axis=TimeAxis(moments, (end - start for start, end in calls or spans)),
        rounds=rounds,
        lanes=sorted(lanes[:_OPEN_LANES], key=tree_order),
        more_lanes=sorted(lanes[_OPEN_LANES:], key=tree_order),
        subagents=len(by_task),
        undrawn=marks - (_MAX_MARKS - room),
    )


def _interest(attempts: Sequence[AttemptView]) -> tuple[bool, bool]:
    is_unfinished = attempts[-1].status != "complete"
    had_fault = any(call.fault for attempt in attempts for call in attempt.calls)
    return is_unfinished, had_fault or not all(attempt.is_routine for attempt in attempts)


def _lane(path: str, attempts: Sequence[AttemptView], room: int) -> Lane:
    """With too little room, the last attempts and the calls that went wrong come first."""
    kept = list(attempts[-room:])
    calls = sorted((view for attempt in kept for view in attempt.calls), key=lambda v: not (v.error or v.fault))
    stacked = list(_stack(sorted(calls[: room - len(kept)], key=lambda view: view.call.id)))
    pins = [Pin(attempt.started.t, attempt) for attempt in kept if attempt.decided]
    drawn = {view.call for view, _ in stacked}
    pins += [Pin(v.call.t, attempt, v) for attempt in kept for v in attempt.calls if v.fault and v.call in drawn]
    rows = 1 + max((row for _, row in stacked), default=0)
    return Lane(path, kept, stacked, rows, sorted(pins, key=lambda pin: pin.t))


def _stack(calls: Sequence[CallView]) -> Iterator[tuple[CallView, int]]:
    """Puts each call in the first row that is free when it starts, or else in the last row."""
    busy_until = [0.0] * _MAX_ROWS
    for view in calls:
        row = next((row for row, t in enumerate(busy_until) if t <= view.call.t), _MAX_ROWS - 1)
        busy_until[row] = view.end
        yield view, row
