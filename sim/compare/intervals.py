"""95% confidence intervals: for a mean and for a share, alone and as a difference taken seed by seed."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

from relevo.schemas.comparison import Difference, Interval
from relevo.sim.compare.distributions import beta_cdf, beta_quantile, t_critical

CONFIDENCE = 0.95
MIN_DIFFERING_SEEDS = 6
"""Five tosses of a fair coin all agree more than 5% of the time, so fewer seeds than this cannot show a difference."""

_TAIL = (1 - CONFIDENCE) / 2
_Z = NormalDist().inv_cdf(1 - _TAIL)


def of_mean(values: Sequence[float]) -> Interval:
    """Student's interval, for a quantity that is never negative."""
    interval = _student(values)
    if interval.low is not None:
        interval.low = max(interval.low, 0.0)
    return interval


def of_share(values: Sequence[float]) -> Interval:
    """The exact interval of Clopper and Pearson, for zeros and ones. It keeps a width at 0 and at 100%."""
    hits = round(sum(values))
    misses = len(values) - hits
    return Interval(
        mean=hits / len(values),
        low=beta_quantile(_TAIL, hits, misses + 1) if hits else 0,
        high=beta_quantile(1 - _TAIL, hits + 1, misses) if misses else 1,
    )


def between_means(ours: Sequence[float], theirs: Sequence[float]) -> Difference:
    """Student's interval of the paired differences."""
    gaps = [a - b for a, b in zip(ours, theirs, strict=True)]
    return _judged(_student(gaps), len(gaps) - gaps.count(0) >= MIN_DIFFERING_SEEDS)


def between_shares(ours: Sequence[float], theirs: Sequence[float]) -> Difference:
    """Bonett and Price's interval for paired shares. It is clear only if McNemar's exact test agrees."""
    gaps = [a - b for a, b in zip(ours, theirs, strict=True)]
    wins, losses, padded = gaps.count(1), gaps.count(-1), len(gaps) + 2
    mean, centre = (wins - losses) / len(gaps), (wins - losses) / padded
    margin = _Z * math.sqrt(((wins + losses + 2) / padded - centre**2) / padded)
    interval = Interval(mean=mean, low=max(min(centre - margin, mean), -1), high=min(max(centre + margin, mean), 1))
    return _judged(interval, wins != losses and beta_cdf(0.5, max(wins, losses), min(wins, losses) + 1) < _TAIL)


def _student(values: Sequence[float]) -> Interval:
    size = len(values)
    # Rounding would otherwise give a constant a mean beside itself, and an interval that leaves it out.
    mean = values[0] if min(values) == max(values) else fmean(values)
    if size == 1:
        return Interval(mean=mean, low=None, high=None, rough=True)
    variance = math.fsum((value - mean) ** 2 for value in values) / (size - 1)
    margin = t_critical(CONFIDENCE, size - 1) * math.sqrt(variance / size)
    skew = fmean(((value - mean) / math.sqrt(variance)) ** 3 for value in values) if variance else 0
    # Cochran's rule of thumb for when a mean is close enough to normal, with a floor for small samples.
    return Interval(mean=mean, low=mean - margin, high=mean + margin, rough=size < 28 + 25 * skew**2)


def _judged(interval: Interval, has_enough_evidence: bool) -> Difference:
    """Without enough evidence, the interval is stretched to take in zero."""
    low, high = interval.low, interval.high
    if low is None or high is None:
        return Difference(mean=interval.mean, low=None, high=None, rough=True, clear=False)
    if not has_enough_evidence:
        low, high = min(low, 0), max(high, 0)
    return Difference(mean=interval.mean, low=low, high=high, rough=interval.rough, clear=low > 0 or high < 0)
