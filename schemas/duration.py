"""Durations as people write them: 90, 250ms, 1h30m, 2 weeks."""

import math
import re
from datetime import timedelta
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

from relevo.schemas.errors import InputError

_UNITS = {
    name: seconds
    for seconds, names in [
        (0.001, "ms msec msecs millisecond milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (604800, "w wk wks week weeks"),
    ]
    for name in names.split()
}
_PART = re.compile(r"\s*(\d+(?:\.\d*)?|\.\d+)\s*([a-z]+)\s*")
_MAX_SECONDS = 100 * 365 * 86400


def parse_duration(value: object) -> float:
    """Seconds, from a number, a timedelta or text."""
    seconds = _to_seconds(value)
    if not 0 <= seconds <= _MAX_SECONDS:
        raise InputError(
            f"{repr(value)[:60]} is not a duration from 0 to 100 years; write seconds, or 250ms, 1h30m, 2 weeks"
        )
    return seconds


def _to_seconds(value: object) -> float:
    """NaN if `value` is not a duration."""
    if type(value) is float:
        return value
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return math.nan
    try:
        return float(value)
    except (ValueError, OverflowError):
        text = str(value).lower()
    if len(text) > 100 or _PART.sub("", text) or not text:
        return math.nan
    return sum(float(amount) * _UNITS.get(unit, math.nan) for amount, unit in _PART.findall(text))


def format_duration(seconds: float) -> str:
    """The two largest units, in a form that `parse_duration` reads."""
    if seconds == 0 or 1 <= seconds < 59.95:
        return f"{round(seconds, 1):g}s"
    if seconds < 1:
        return f"{round(seconds * 1000, 1):g}ms"
    minutes, rest = divmod(round(seconds), 60)
    parts = [(minutes // 1440, "d"), (minutes // 60 % 24, "h"), (minutes % 60, "m"), (rest, "s")]
    first = next(index for index, (amount, _) in enumerate(parts) if amount)
    return "".join(f"{amount}{unit}" for amount, unit in parts[first : first + 2] if amount)


Duration = Annotated[
    float,
    BeforeValidator(parse_duration),
    WithJsonSchema({"type": ["number", "string"], "description": "Seconds, or text such as 250ms, 1h30m, 2 weeks"}),
]
