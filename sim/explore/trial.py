"""All that a search knows of what it tests: a subject runs a trial, and gives its call sites and its verdict."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from relevo.schemas.errors import InputError
from relevo.schemas.exploration import Agent, Cell, Finding
from relevo.schemas.fault import Fault, FaultKind
from relevo.schemas.program import ProgramRun
from relevo.schemas.run import Run
from relevo.schemas.settings import Event

EVENT_KINDS = ("change", "refute", "revert", "pause")
_MAX_MOMENTS = 500
_MAX_GLOB_CHARS = 400


@dataclass(frozen=True)
class Trial:
    """Everything that makes a run differ from the clean run. The same trial always gives the same run."""

    seed: int = 0
    faults: tuple[Fault, ...] = ()
    events: tuple[Event, ...] = ()
    shuffle: bool = False

    @property
    def size(self) -> int:
        return len(self.faults) + len(self.events) + self.shuffle


def kind_of(event: Event) -> str:
    return next(kind for kind in EVENT_KINDS if getattr(event, kind) is not None)


class Site(NamedTuple):
    """One call of one attempt. `at` is its tool's name or, where that would not single it out, its number."""

    task: str
    attempt: int
    at: str | int
    tool: str

    def fault(self, **fields: object) -> Fault:
        return Fault.model_validate({"task": task_glob(self.task), "at": self.at, "attempt": self.attempt, **fields})


@dataclass
class FaultSpace:
    """What faults and events can be aimed at. Each dict is an ordered set, so that draws from it are repeatable."""

    sites: dict[Site, Sequence[FaultKind]] = field(default_factory=dict)
    """Each site, and the kinds that can strike it."""
    targets: dict[tuple[str, str], None] = field(default_factory=dict)
    """A kind of event, and a source or key that it can name."""
    moments: dict[float, None] = field(default_factory=dict)
    """The virtual times at which calls returned."""
    rounds: int = 0
    """Zero if there is no coordinator, and so nothing to pause or shuffle."""

    def add(self, other: "FaultSpace") -> None:
        self.sites |= other.sites
        self.targets |= other.targets
        self.rounds = max(self.rounds, other.rounds)
        if len(self.moments) < _MAX_MOMENTS:
            self.moments |= other.moments


class Verdict(NamedTuple):
    """The result of one trial."""

    findings: Sequence[Finding] = ()
    """At most one for each invariant and line."""
    space: FaultSpace | None = None
    """What the run showed that faults can be aimed at. It is needed only for a trial of one fault or none."""
    injected: Sequence[tuple[str, str, str]] = ()
    """The trial's faults that struck, by task, tool and kind."""
    events: Sequence[str] = ()
    """The kinds of the trial's events that happened."""
    off_recording: str | None = None
    """How the run left the recording, if it did."""
    reruns: Sequence[str] = ()
    """The tools that ran again."""
    cell: Cell | None = None
    """Its place in the table, if it has one fault."""
    is_stuck: bool = False
    """The run never ended, and this process has lost memory to it."""
    run: object = None
    """The subject's own record of the run, for a report. It never leaves the process that made it."""
    is_out_of_time: bool = False
    """The search's time limit stopped the run, so it shows nothing."""
    follow_up: Trial | None = None
    """A trial that this one has shown to be worth making."""


Judge = Callable[[Trial, int], Verdict]
"""Runs a trial, and then up to so many times more to see whether it goes the same way. Workers get it by pickle."""


Keep = Callable[[Verdict], object]
"""Picks what a report needs of a run, while the worker still has it."""


class Subject(Protocol):
    """Tasks, or a program. Making one does its clean run, so bad input fails there."""

    name: str
    policy: str
    kinds: Sequence[FaultKind]
    has_outages: bool
    default_runs: int
    batch_size: int
    checked: list[str]
    worst_first: Sequence[str]
    """The order of invariants in a result. Any others follow."""
    agents: list[Agent]
    warnings: list[str]
    space: FaultSpace
    """That of the clean run."""

    @property
    def judge(self) -> Judge: ...

    def judge_clean_run(self, repeats: int) -> Verdict: ...

    def replay(
        self, repeats: int, faults: Iterable[str], events: Iterable[Mapping[str, Any] | Event], shuffle: bool
    ) -> tuple[Trial, Verdict, Run | ProgramRun | None]:
        """Judges the one trial that a user describes. The run is None if it raised."""

    def command(self, trial: Trial, invariant: str | None = None) -> str:
        """The line that shows a trial again, and that it breaks `invariant`."""

    def close(self) -> None: ...


def task_glob(task: str) -> str:
    """A task's path as a fault names it. A star replaces whatever the one-line fault syntax cannot express."""
    if is_parseable(task, "tool"):
        return task
    return re.sub(r"[^\w/.-]+", "*", task[:_MAX_GLOB_CHARS]) + "*"


@lru_cache(maxsize=4096)
def is_parseable(task: str, tool: str) -> bool:
    try:
        fault = Fault.parse(f"{task}:crash@{tool}")
    except InputError:
        return False
    return (fault.task, fault.at) == (task, tool) and tool.isprintable() and len(task + tool) < _MAX_GLOB_CHARS
