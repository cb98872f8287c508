"""Logging to a logger or a file that the user gave.

Events are logged from inside an agent's calls, so an exception from the logger would look like the agent's own.
Here it costs the event, and earns the run one warning.
"""

import logging
from collections.abc import Callable
from typing import Any, Protocol

from relevo.agents.user_code import describe, origin

_RESERVED = {"message", "asctime", *vars(logging.makeLogRecord({}))}
"""The names that the standard library refuses in a log record's `extra`."""


class Logger(Protocol):
    """A structlog logger. The event `warning` goes to its `warning` method, if it has one."""

    def info(self, event: str, /, **fields: Any) -> Any: ...


class UserLogger:
    """Passes events to the user's logger, and adds its first failure to `warnings`."""

    def __init__(self, logger: Logger, warnings: list[str]) -> None:
        self._logger = logger
        self._warnings = warnings

    def info(self, event: str, /, **fields: Any) -> None:
        try:
            _log(self._method_for(event), event, fields)
        except (Exception, SystemExit) as error:
            if not self._warnings:
                place = origin(error) or "trace"
                self._warnings.append(
                    f"{place}: logging {event} raised {describe(error)}; the trace lacks events, but the run went on"
                )

    def _method_for(self, event: str) -> Callable[..., Any]:
        if event == "warning":
            return getattr(self._logger, "warning", self._logger.info)
        return self._logger.info


def _log(method: Callable[..., Any], event: str, fields: dict[str, Any]) -> None:
    """Only a logger's last processor decides whether fields become `extra`, so they are renamed only once refused."""
    try:
        method(event, **fields)
    except KeyError:
        if _RESERVED.isdisjoint(fields):
            raise
        method(event, **{f"{name}_" if name in _RESERVED else name: value for name, value in fields.items()})
