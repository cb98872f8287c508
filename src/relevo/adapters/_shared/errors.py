"""From the errors of frameworks and model providers to Relevo's kinds."""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal

from relevo import ToolError

Kind = Literal["timeout", "crash", "rate_limit", "denied", "malformed", "overflow", "incomplete"]
Kinds = Mapping[type[Exception], Kind]
"""A framework's exceptions, of which the first that matches decides."""

_STATUSES: dict[object, Kind] = {
    401: "denied",
    402: "denied",
    403: "denied",
    408: "timeout",
    413: "overflow",
    429: "rate_limit",
    503: "rate_limit",
    504: "timeout",
    529: "rate_limit",
}
_TOO_LONG = re.compile(r"prompt is too long|context.(length|window|limit)", re.IGNORECASE)
_MAX_MESSAGE_CHARS = 2000


def kind_of_status(status: object, message: str) -> Kind | None:
    return "overflow" if status == 400 and _TOO_LONG.search(message) else _STATUSES.get(status)


def translate(error: Exception, kinds: Kinds) -> ToolError | None:
    """`error` as a `ToolError`, if its class or its HTTP status tells its kind."""
    kind = next((kind for cls, kind in kinds.items() if isinstance(error, cls)), None)
    response = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    if kind is None and isinstance(status, int):
        kind = kind_of_status(status, str(error))
    if kind is None:
        return None
    wait = getattr(error, "retry_after", None) or (getattr(response, "headers", None) or {}).get("retry-after")
    return ToolError(kind, f"{type(error).__name__}: {error}"[:_MAX_MESSAGE_CHARS], _seconds(wait))


def _seconds(wait: Any) -> float | None:
    try:
        return float(wait) if 0 <= float(wait) < math.inf else None
    except (TypeError, ValueError):
        return None  # It is absent, or a date. The usual backoff applies.
