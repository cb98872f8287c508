"""From each policy's figures, seed by seed, to intervals, differences and the best policies."""

from collections.abc import Mapping, Sequence

from relevo.schemas.comparison import METRICS, Difference, Interval, Standings
from relevo.sim.compare import intervals
from relevo.sim.compare.verdict import verdict

Figures = Mapping[str, Sequence[float]]
"""For each metric, its value on each seed."""


def standings(figures: Mapping[str, Figures]) -> Standings:
    first, *others = figures
    result = Standings(
        policies={name: {metric: _interval(metric, own) for metric in METRICS} for name, own in figures.items()},
        differences={name: {m: _difference(m, figures[name], figures[first]) for m in METRICS} for name in others},
        best=_best(figures),
        verdict=[],
    )
    result.verdict = verdict(result, len(figures[first]["cost"]))
    return result


def _interval(metric: str, figures: Figures) -> Interval:
    return (intervals.of_share if METRICS[metric].unit == "share" else intervals.of_mean)(figures[metric])


def _difference(metric: str, ours: Figures, theirs: Figures) -> Difference:
    between = intervals.between_shares if METRICS[metric].unit == "share" else intervals.between_means
    return between(ours[metric], theirs[metric])


def _best(figures: Mapping[str, Figures]) -> list[str]:
    """Correctness comes first: a policy that gives up early is cheap, and no bargain."""

    def is_clearly_below(metric: str, ours: str, theirs: str) -> bool:
        difference = _difference(metric, figures[ours], figures[theirs])
        return difference.clear and difference.mean < 0

    sound = [name for name in figures if not any(is_clearly_below("correct", name, other) for other in figures)]
    sound.sort(key=lambda name: sum(figures[name]["cost"]))
    return [name for name in sound if not is_clearly_below("cost", sound[0], name)]
