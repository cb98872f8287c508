"""The report of a comparison: each policy's intervals, and each sweep as curves.

A crossing is marked only where one policy is clearly ahead at one point and clearly behind at a later one, so noise
draws none. Positions are fractions of a chart's size, from 0 to 1.
"""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, groupby, pairwise
from typing import NamedTuple

from relevo.schemas.comparison import METRICS, Comparison, Interval, Point, Standings, Sweep
from relevo.schemas.duration import format_duration
from relevo.schemas.text import one_line
from relevo.sim.report.axis import spaced
from relevo.sim.report.page import write_page

_MAX_SWEEPS = 50
_CLOSEST_POINTS = 0.04
_BY_IMPORTANCE = tuple(dict.fromkeys(["correct", "cost", "seconds", "wasted_calls", "repeated_calls", *METRICS]))
_MAX_STEPS = 5
_MAX_LABEL_CHARS = 14
_CHARS_ACROSS_A_PLOT = 27
"""On a phone."""
_CLOCK_UNITS_S = (86400, 3600, 60)


def write_comparison_report(
    path: str | os.PathLike[str], comparison: Comparison, changes: Sequence[str] = (), faults: Sequence[str] = ()
) -> None:
    """`changes` and `faults` are what was given as `--set` and `--fault`."""
    write_page(
        path,
        "comparison.html",
        comparison=comparison,
        changes=changes,
        faults=faults,
        winners=_winners(comparison),
        policies=list(comparison.policies),
        metrics={name: METRICS[name] for name in _BY_IMPORTANCE},
        sweeps=[_draw_curves(sweep) for sweep in comparison.sweeps[:_MAX_SWEEPS]],
        charted=[name for name in _BY_IMPORTANCE if _is_worth_a_chart(comparison, name)],
        cautions=_cautions,
        Scale=Scale,
        ends=ends,
        figure=figure,
    )


def _is_worth_a_chart(standings: Standings, metric: str) -> bool:
    """Not if it would show one mark several times, unless the verdict rests on it."""
    means = {figures[metric].mean for figures in standings.policies.values()}
    return metric in ("correct", "cost") or len(standings.policies) == 1 or len(means) > 1


def _cautions(standings: Standings) -> tuple[dict[str, float], bool]:
    """How many invariants each policy broke in a run, if any, and whether some interval needs more runs."""
    broken = {name: mean for name, figures in standings.policies.items() if (mean := figures["violations"].mean)}
    rows: list[Mapping[str, Interval]] = [*standings.policies.values(), *standings.differences.values()]
    return broken, any(interval.rough for row in rows for interval in row.values())


def _winners(comparison: Comparison) -> dict[tuple[str, ...], list[str]]:
    """The settings under which each group of policies does best. Empty if one policy is among the best under all."""
    settings: dict[str, Standings] = {
        " and ".join(f"{key}={value}" for key, value in {sweep.key: point.value, **sweep.given}.items()): point
        for sweep in comparison.sweeps
        for point in sweep.points
    }
    winners: dict[tuple[str, ...], list[str]] = {}
    for name, standings in settings.items():
        if any(figures["correct"].mean for figures in standings.policies.values()):
            winners.setdefault(tuple(sorted(standings.best)), []).append(name)
    return {} if set(comparison.best).intersection(*winners) else winners


class Scale:
    """A linear scale with round ticks. It covers every interval, and zero if `from_zero`."""

    def __init__(self, intervals: Iterable[Interval], unit: str, *, from_zero: bool = True) -> None:
        values = [value for interval in intervals for value in ends(interval)]
        if from_zero:
            values.append(0.0)
        low, high = min(values), max(values)
        if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-9):
            high = low + max(1.0, abs(low))
        step = next(step for step in _round_steps(high - low, unit) if _span(low, high, step) <= _MAX_STEPS)
        first = math.floor(low / step + 1e-9)
        self.ticks = [(first + n) * step for n in range(_span(low, high, step) + 1)]

    def place(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


class Crossing(NamedTuple):
    """`leader` is clearly the better at the point `before`, and `overtaker` at the point `after`."""

    leader: str
    overtaker: str
    before: Point
    after: Point
    x: float
    y: float


class Plot(NamedTuple):
    """The chart of one metric along a sweep."""

    metric: str
    scale: Scale
    crossings: list[Crossing]

    def overlapping(self, point: Point, policy: str) -> list[str]:
        """The policies whose marks fall on this one's, itself among them, so that they can be set side by side."""
        heights = {name: round(self.scale.place(f[self.metric].mean) * 50) for name, f in point.policies.items()}
        return [name for name, height in heights.items() if height == heights[policy]]


class Curves(NamedTuple):
    """A sweep's points in drawing order, their places on the x axis, and its plots."""

    sweep: Sweep
    points: list[Point]
    places: list[float]
    is_to_scale: bool
    plots: list[Plot]

    def series(self, policy: str, metric: str) -> list[Interval]:
        return [point.policies[policy][metric] for point in self.points]

    def labels(self) -> dict[float, str]:
        """The values that have room under the x axis, by their places. The two ends come first."""
        labels = [(x, one_line(p.value, _MAX_LABEL_CHARS)) for x, p in zip(self.places, self.points, strict=True)]
        room = (max((len(label) for _, label in labels), default=0) + 1) / _CHARS_ACROSS_A_PLOT
        return dict(sorted(spaced(labels[-1:] + labels, room).items()))

    def by_verdict(self) -> list[list[Point]]:
        """The points, with neighbours that come to the same conclusion together."""
        return [list(alike) for _, alike in groupby(self.points, lambda point: (point.verdict[:1], _cautions(point)))]


def _draw_curves(sweep: Sweep) -> Curves:
    """A plot for each metric that is not the same throughout."""
    numbers = [point.x for point in sweep.points if point.x is not None]
    points, to_scale = sweep.points, None
    if len(numbers) == len(points):
        points = sorted(points, key=lambda point: point.x or 0)
        to_scale = _to_scale(sorted(numbers))
    places = to_scale or [n / (len(points) - 1) if len(points) > 1 else 0.5 for n in range(len(points))]
    plots = []
    for name in _BY_IMPORTANCE:
        intervals = [figures[name] for point in points for figures in point.policies.values()]
        if len({interval.mean for interval in intervals}) > 1:
            scale = Scale(intervals, METRICS[name].unit, from_zero=False)
            plots.append(Plot(name, scale, list(_crossings(points, places, name, scale))))
    return Curves(sweep, points, places, to_scale is not None, plots)


def _to_scale(numbers: Sequence[float]) -> list[float] | None:
    """None for values such as 1m, 1h, 1d, most of which would fall on one spot."""
    length = numbers[-1] - numbers[0] if numbers else 0
    room = min(_CLOSEST_POINTS, 0.5 / max(len(numbers), 1)) * length
    if not 0 < length < float("inf") or any(b - a < room for a, b in pairwise(numbers)):
        return None
    return [(number - numbers[0]) / length for number in numbers]


def _crossings(points: Sequence[Point], places: Sequence[float], metric: str, scale: Scale) -> Iterator[Crossing]:
    for a, b in combinations(points[0].policies, 2):
        clear = [(n, sign) for n, point in enumerate(points) if (sign := _clear_sign(point, a, b, metric))]
        for (before, sign), (after, next_sign) in pairwise(clear):
            if sign == next_sign:
                continue
            means = [(point.policies[a][metric].mean, point.policies[b][metric].mean) for point in points]
            gaps = [(of_b - of_a) * sign for of_a, of_b in means]
            # Interpolate within the first segment on which the two lines meet.
            n = next(n for n in range(before, after) if gaps[n + 1] <= 0)
            part = gaps[n] / (gaps[n] - gaps[n + 1])
            x = places[n] + part * (places[n + 1] - places[n])
            y = scale.place(means[n][0] + part * (means[n + 1][0] - means[n][0]))
            higher_is_better = METRICS[metric].unit == "share"
            leader, overtaker = (b, a) if (sign > 0) == higher_is_better else (a, b)
            yield Crossing(leader, overtaker, points[before], points[after], x, y)


def _clear_sign(point: Point, a: str, b: str, metric: str) -> int:
    """1 if `b` is clearly above `a`, -1 if clearly below. Only the first policy has paired differences."""
    of_a, of_b = point.policies[a][metric], point.policies[b][metric]
    if a == next(iter(point.policies)):
        is_clear = point.differences[b][metric].clear
    else:
        is_clear = of_a.low is not None and (ends(of_a)[1] < ends(of_b)[0] or ends(of_b)[1] < ends(of_a)[0])
    if not is_clear or of_a.mean == of_b.mean:
        return 0
    return 1 if of_b.mean > of_a.mean else -1


def ends(interval: Interval) -> tuple[float, float]:
    """An interval's ends. After one run there may be none, and the mean stands for both."""
    if interval.low is None or interval.high is None:
        return interval.mean, interval.mean
    return interval.low, interval.high


def figure(value: float, unit: str, *, signed: bool = False) -> str:
    """A metric's value for a reader. A difference of shares is in percentage points."""
    sign, size = "", abs(value)
    if value < 0:
        sign = "\N{MINUS SIGN}"
    elif signed and value:
        sign = "+"
    if unit == "share":
        return f"{sign}{round(size * 100, 1):g}" if signed else f"{sign}{round(size * 100, 1):g}%"
    if unit == "seconds":
        return sign + format_duration(size)
    if 1e4 <= size < 1e10:
        return sign + (f"{size / 1e6:.4g}M" if size >= 1e6 else f"{size / 1e3:.4g}k")
    return sign + (f"{size:,.0f}" if 100 <= size < 1e4 else f"{size:.3g}")


def _round_steps(length: float, unit: str) -> Iterator[float]:
    base = next((s for s in _CLOCK_UNITS_S if unit == "seconds" and length >= 2 * s), 1)
    power = math.floor(math.log10(length / base / _MAX_STEPS))
    return (base * digit * 10.0**p for p in range(power, power + 3) for digit in (1, 2, 2.5, 5))


def _span(low: float, high: float, step: float) -> int:
    return math.ceil(high / step - 1e-9) - math.floor(low / step + 1e-9)
