"""The time limit of a search."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic, time

from relevo.schemas.duration import parse_duration
from relevo.schemas.errors import InputError

_GRACE_S = 1


@dataclass(frozen=True)
class Deadline:
    """A moment on the wall clock, since a worker on another machine must understand it too."""

    at: float = math.inf

    @classmethod
    def after(cls, time_limit: object) -> "Deadline":
        if time_limit is None:
            return cls()
        try:
            return cls(time() + parse_duration(time_limit))
        except InputError as error:
            raise InputError(f"time limit: {error}") from None

    def has_passed(self) -> bool:
        return time() >= self.at

    def for_a_run(self) -> Callable[[], bool] | None:
        """Says whether a run that begins now must stop. A short one may finish, so that its work is not lost."""
        began = monotonic()
        return None if self.at == math.inf else lambda: self.has_passed() and monotonic() - began > _GRACE_S
