"""95% confidence intervals for a mean and for a share, and for the difference of each between two policies.

Policies run on the same seeds, so differences are paired: they are taken seed by seed, which cancels the noise that
both runs share. A difference is `clear` only if its interval excludes zero and enough seeds differ. An interval is
`rough` if the sample is too small or too skewed for the normal approximation.
The beta and Student's t distributions are computed here, since SciPy would add 100 MB. Tests check them against it.

Shares use Clopper-Pearson, and means Student's t. A difference of shares is Bonett-Price, stretched to take in zero
unless McNemar's exact test finds a difference. A difference of means is the paired t, stretched likewise unless six
seeds differ. A sample is too small below 28 + 25 * skewness**2 runs.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist, fmean

from relevo.schemas.comparison import Difference, Interval

CONFIDENCE = 0.95
MIN_DIFFERING_SEEDS = 6
"""Five tosses of a fair coin all agree more than 5% of the time, so fewer seeds than this cannot show a difference."""

_TAIL = (1 - CONFIDENCE) / 2
_Z = NormalDist().inv_cdf(1 - _TAIL)
_MAX_TERMS = 100_000
_TINY = 1e-300
_PRECISION = 1e-14
_BISECTIONS = 60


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
    low = beta_quantile(_TAIL, hits, misses + 1) if hits else 0
    high = beta_quantile(1 - _TAIL, hits + 1, misses) if misses else 1
    return Interval(mean=hits / len(values), low=low, high=high)


def between_means(ours: Sequence[float], theirs: Sequence[float]) -> Difference:
    """Student's interval of the paired differences."""
    gaps = [a - b for a, b in zip(ours, theirs, strict=True)]
    return _as_difference(_student(gaps), len(gaps) - gaps.count(0) >= MIN_DIFFERING_SEEDS)


def between_shares(ours: Sequence[float], theirs: Sequence[float]) -> Difference:
    """Bonett and Price's interval for paired shares. It is clear only if McNemar's exact test agrees."""
    gaps = [a - b for a, b in zip(ours, theirs, strict=True)]
    wins, losses = gaps.count(1), gaps.count(-1)
    mean = (wins - losses) / len(gaps)
    padded = len(gaps) + 2  # The method adds one win and one loss.
    centre = (wins - losses) / padded
    margin = _Z * math.sqrt(((wins + losses + 2) / padded - centre**2) / padded)
    interval = Interval(mean=mean, low=max(min(centre - margin, mean), -1), high=min(max(centre + margin, mean), 1))
    is_significant = wins != losses and beta_cdf(0.5, max(wins, losses), min(wins, losses) + 1) < _TAIL
    return _as_difference(interval, is_significant)


def _student(values: Sequence[float]) -> Interval:
    size = len(values)
    # Rounding can move the mean of equal values, and the interval would then exclude the value itself.
    mean = values[0] if min(values) == max(values) else fmean(values)
    if size == 1:
        return Interval(mean=mean, low=None, high=None, rough=True)
    variance = math.fsum((value - mean) ** 2 for value in values) / (size - 1)
    margin = t_critical(CONFIDENCE, size - 1) * math.sqrt(variance / size)
    skew = fmean(((value - mean) / math.sqrt(variance)) ** 3 for value in values) if variance else 0
    # Cochran's rule of thumb for when a mean is close enough to normal, with a floor for small samples.
    return Interval(mean=mean, low=mean - margin, high=mean + margin, rough=size < 28 + 25 * skew**2)


def _as_difference(interval: Interval, has_enough_evidence: bool) -> Difference:
    """Without enough evidence, the interval is widened to include zero."""
    low, high = interval.low, interval.high
    if low is None or high is None:
        return Difference(mean=interval.mean, low=None, high=None, rough=True, clear=False)
    if not has_enough_evidence:
        low, high = min(low, 0), max(high, 0)
    return Difference(mean=interval.mean, low=low, high=high, rough=interval.rough, clear=low > 0 or high < 0)


def beta_cdf(x: float, a: float, b: float) -> float:
    if not 0 < x < 1:
        return float(x >= 1)
    if x * (a + b + 2) > a + 1:  # The fraction converges quickly only below the mean.
        return 1 - _lower_tail(1 - x, b, a)
    return _lower_tail(x, a, b)


def beta_quantile(share: float, a: float, b: float) -> float:
    low, high = 0.0, 1.0
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        if beta_cdf(middle, a, b) < share:
            low = middle
        else:
            high = middle
    return (low + high) / 2


@lru_cache(maxsize=16)
def t_critical(confidence: float, degrees: int) -> float:
    """The t that leaves `confidence` of the distribution between itself and its negative."""
    x = beta_quantile(confidence, 0.5, degrees / 2)
    return math.sqrt(degrees * x / (1 - x))


def _lower_tail(x: float, a: float, b: float) -> float:
    """The incomplete beta function's continued fraction, evaluated from the front by Lentz's method."""
    fraction, upper, lower = 1.0, 1.0, 0.0
    for term in range(1, _MAX_TERMS):
        m = term // 2
        factor = -(a + m) * (a + b + m) if term % 2 else m * (b - m)
        numerator = x * factor / ((a + term - 1) * (a + term))
        upper = 1 + numerator / upper or _TINY
        lower = 1 / (1 + numerator * lower or _TINY)
        fraction *= upper * lower
        if abs(upper * lower - 1) < _PRECISION:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / (a * fraction)
