"""The time limit of a search."""

import math
from dataclasses import dataclass
from time import time

from relevo.schemas.duration import parse_duration
from relevo.schemas.errors import InputError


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
