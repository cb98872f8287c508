"""How long a server asked its client to wait."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from relevo.agents.errors.responses import ErrorResponse
from relevo.schemas.duration import parse_duration
from relevo.schemas.errors import InputError

# A monthly quota is the longest real wait. More is a mistake, such as a timestamp, and would stall the run.
_MAX_SECONDS = 31 * 86400
_RETRY_DELAY = re.compile(r"retryDelay\W{1,8}([\d.]+s)")
_IN_WORDS = re.compile(r"(?:try again|retry) (?:in|after) ((?:\d[\d.]{0,20} ?[a-z]+){1,3})", re.IGNORECASE)


def requested_wait(response: ErrorResponse) -> float | None:
    """Seconds, from the most exact form that holds a sensible value."""
    headers = response.headers
    forms = [
        headers.get("retry-after-ms", "") + "ms",
        headers.get("x-ms-retry-after-ms", "") + "ms",
        headers.get("retry-after"),
        _seconds_until(headers.get("retry-after", ""), headers.get("date", "")),
        *_RETRY_DELAY.findall(response.text),
        *_IN_WORDS.findall(response.text),
    ]
    return next((wait for wait in map(to_seconds, forms) if wait is not None), None)


def to_seconds(wait: object) -> float | None:
    """None if `wait` is not a sensible duration."""
    try:
        seconds = parse_duration(wait)
    except InputError:
        return None
    return seconds if seconds <= _MAX_SECONDS else None


def _seconds_until(date: str, server_date: str) -> float | None:
    """Counts from the server's own time if it gave that, since the two clocks may differ."""
    then = _parse_date(date)
    if then is None:
        return None
    now = _parse_date(server_date) or datetime.now(UTC)
    return max(0.0, (then - now).total_seconds())


def _parse_date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date.replace(tzinfo=date.tzinfo or UTC)
