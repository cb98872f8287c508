"""A linear scale for a metric, with round ticks and labels in the metric's unit."""

import math
from collections.abc import Iterable, Iterator

from relevo.schemas.comparison import METRICS, Interval
from relevo.schemas.duration import format_duration

BY_IMPORTANCE = tuple(dict.fromkeys(["correct", "cost", "seconds", "wasted_calls", "repeated_calls", *METRICS]))
_MAX_STEPS = 5
_CLOCK_UNITS_S = (86400, 3600, 60)


class Scale:
    """It takes in each interval, and zero unless told not to. Places are shares of its length, from 0 to 1."""

    def __init__(self, intervals: Iterable[Interval], unit: str, *, from_zero: bool = True) -> None:
        values = [value for interval in intervals for value in ends(interval)] + [0.0] * from_zero
        low, high = min(values), max(values)
        if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-9):
            high = low + max(1.0, abs(low))
        step = next(step for step in _round_steps(high - low, unit) if _span(low, high, step) <= _MAX_STEPS)
        first = math.floor(low / step + 1e-9)
        self.ticks = [(first + n) * step for n in range(_span(low, high, step) + 1)]

    def place(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


def ends(interval: Interval) -> tuple[float, float]:
    """An interval's ends. After one run there may be none, and the mean stands for both."""
    if interval.low is None or interval.high is None:
        return interval.mean, interval.mean
    return interval.low, interval.high


def figure(value: float, unit: str, *, signed: bool = False) -> str:
    """A metric's value for a reader. A difference of shares is in percentage points."""
    sign, size = "\N{MINUS SIGN}" if value < 0 else "+" if signed and value else "", abs(value)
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
