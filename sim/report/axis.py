"""The time axis of a timeline, which folds long pauses.

The axis is linear, at one scale throughout, except for folds: long gaps in which nothing starts or ends. A night's
pause thus leaves room for the one-second calls on either side of it. "Long" is relative to a short call, which is
the lower quartile of the calls' lengths.
"""

import heapq
import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from relevo.schemas.duration import format_duration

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
        labelled = spaced(self._candidates(), _TICK_ROOM)
        on_a_phone = spaced(labelled.items(), _TICK_ROOM_ON_A_PHONE)
        return [Tick(x, label, x in on_a_phone) for x, label in sorted(labelled.items())]

    def _candidates(self) -> Iterator[tuple[float, str]]:
        stretches = list(zip(self._times[::2], self._times[1::2], strict=True))
        for label, alike in groupby((start for start, _ in stretches), format_duration):
            yield self.place(next(alike)), label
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


def spaced(labels: Iterable[tuple[float, str]], room: float) -> dict[float, str]:
    """Leaves out each label that is closer than `room` to an earlier one."""
    kept: dict[float, str] = {}
    for x, label in labels:
        if all(abs(x - other) >= room for other in kept):
            kept[x] = label
    return kept
