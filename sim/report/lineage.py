"""The family tree of a run's sessions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from relevo.sim.report.attempts import AttemptView

_MAX_UNDECIDED = 1000


@dataclass
class Thread:
    """The attempts made under one session's name, through every resume and fresh start."""

    name: str
    stops: list["Stop"] = field(default_factory=list)


class Stop(NamedTuple):
    attempt: AttemptView
    forks: list[Thread]


def trace_lineage(attempts: Sequence[AttemptView], shown: Sequence[AttemptView]) -> list[Thread]:
    """The threads of the decisions in `shown`. Their first attempts and branches, up to a limit, are there too."""
    wanted = set(shown)
    names = {attempt.started.session.name for attempt in shown}
    roots: list[Thread] = []
    threads: dict[str, Thread] = {}
    room = _MAX_UNDECIDED
    for attempt in attempts:
        session = attempt.started.session
        trunk = threads.get(session.parent.name) if session.parent else None
        if attempt not in wanted:
            if attempt.decided or not room or not (trunk or session.name in names):
                continue
            room -= 1
        if session.name not in threads:
            threads[session.name] = Thread(session.name)
            (trunk.stops[-1].forks if trunk else roots).append(threads[session.name])
        threads[session.name].stops.append(Stop(attempt, []))
    return roots
