"""The world outside a run. It is all that differs between a real run and a simulated one."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from relevo.agents.calls import Disk, OnVersion, StageFactory
from relevo.agents.session import Versions
from relevo.schemas.decision import Decision, Signals

if TYPE_CHECKING:  # A run without a store does not pay for importing SQLite.
    from relevo.agents.store import StoredRun


_MAX_JITTER_S = 30
_jitter = random.SystemRandom()  # It leaves the user's seeded generator alone.


@dataclass(frozen=True)
class Host:
    """What a coordinator is given to run in."""

    start_clock: Callable[[StoredRun | None], Callable[[], float]]
    """Gives a clock of the seconds since the start of the run, which goes on from a stored run if there is one."""
    decide: Callable[[str, Signals], Decision]
    """Says how the session of the task at a path goes on."""
    policy_name: str
    versions: Versions | None = None
    on_version: OnVersion | None = None
    """Is told each version that is seen."""
    stages: Sequence[StageFactory] = ()
    jitter: Callable[[float], float] | None = None
    """Gives what to add to a wait before a retry, so that tasks which failed together do not retry together."""
    seed: int | None = None
    """None if the run is real."""
    may_use_threads: bool = True
    """False if no agent can start a thread, as with scripts."""
    disk: Disk | None = None
    """The store of a real run. A simulation waits for no disk."""


def random_jitter(wait_s: float) -> float:
    return _jitter.uniform(0, min(wait_s / 2, _MAX_JITTER_S))


def start_real_clock(stored: StoredRun | None) -> Callable[[], float]:
    """Wall time, which passes while no process runs."""
    began_at = time.time() - (stored.time_now() if stored else 0)
    return lambda: time.time() - began_at
