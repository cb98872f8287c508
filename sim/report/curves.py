"""A sweep as curves, and the places where one policy overtakes another."""

from collections.abc import Iterator, Sequence
from itertools import combinations, groupby, pairwise
from typing import NamedTuple

from relevo.schemas.comparison import METRICS, Interval, Point, Sweep
from relevo.sim.report.scale import BY_IMPORTANCE, Scale, ends

_CLOSEST_POINTS = 0.04


class Crossing(NamedTuple):
    """`leader` is clearly the better at the point `before`, and `overtaker` at the point `after`."""

    leader: str
    overtaker: str
    before: Point
    after: Point
    x: float
    y: float


class Plot(NamedTuple):
    metric: str
    scale: Scale
    crossings: list[Crossing]

    def overlapping(self, point: Point, policy: str) -> list[str]:
        """The policies whose marks fall on this one's, itself among them, so that they can be set side by side."""
        heights = {name: round(self.scale.place(f[self.metric].mean) * 50) for name, f in point.policies.items()}
        return [name for name, height in heights.items() if height == heights[policy]]


class Curves(NamedTuple):
    sweep: Sweep
    points: list[Point]
    places: list[float]
    is_to_scale: bool
    plots: list[Plot]

    def series(self, policy: str, metric: str) -> list[Interval]:
        return [point.policies[policy][metric] for point in self.points]

    def by_verdict(self) -> list[list[Point]]:
        """The points, with neighbours that come to the same conclusion together."""
        return [list(alike) for _, alike in groupby(self.points, lambda point: point.verdict[:1])]


def draw_curves(sweep: Sweep) -> Curves:
    """A plot for each metric that is not the same throughout."""
    numbers = [point.x for point in sweep.points if point.x is not None]
    points = sorted(sweep.points, key=lambda p: p.x or 0) if len(numbers) == len(sweep.points) else sweep.points
    to_scale = _to_scale(sorted(numbers)) if len(numbers) == len(points) else None
    places = to_scale or [n / (len(points) - 1) if len(points) > 1 else 0.5 for n in range(len(points))]
    plots = []
    for name in BY_IMPORTANCE:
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
            n = next(n for n in range(before, after) if gaps[n + 1] <= 0)
            part = gaps[n] / (gaps[n] - gaps[n + 1])
            x = places[n] + part * (places[n + 1] - places[n])
            y = scale.place(means[n][0] + part * (means[n + 1][0] - means[n][0]))
            leader, overtaker = (b, a) if (sign > 0) == (METRICS[metric].unit == "share") else (a, b)
            yield Crossing(leader, overtaker, points[before], points[after], x, y)


def _clear_sign(point: Point, a: str, b: str, metric: str) -> int:
    """1 if `b` is clearly above `a`, -1 if clearly below. Only the first policy has paired differences."""
    of_a, of_b = point.policies[a][metric], point.policies[b][metric]
    if a == next(iter(point.policies)):
        is_clear = point.differences[b][metric].clear
    else:
        is_clear = of_a.low is not None and (ends(of_a)[1] < ends(of_b)[0] or ends(of_b)[1] < ends(of_a)[0])
    return (of_b.mean > of_a.mean) - (of_b.mean < of_a.mean) if is_clear else 0
