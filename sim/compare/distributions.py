"""The beta distribution and Student's t, which are all that the intervals need. SciPy would add 100 MB for them."""

import math
from functools import lru_cache

_MAX_TERMS = 100_000
_TINY = 1e-300
_PRECISION = 1e-14
_BISECTIONS = 60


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
        low, high = (middle, high) if beta_cdf(middle, a, b) < share else (low, middle)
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
        numerator = x * (-(a + m) * (a + b + m) if term % 2 else m * (b - m)) / ((a + term - 1) * (a + term))
        upper = 1 + numerator / upper or _TINY
        lower = 1 / (1 + numerator * lower or _TINY)
        fraction *= upper * lower
        if abs(upper * lower - 1) < _PRECISION:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / (a * fraction)
