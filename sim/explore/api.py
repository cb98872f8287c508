"""`relevo.explore`, and choosing the subject that a target names."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import timedelta
from typing import Any

from relevo.schemas.decision import Policy
from relevo.schemas.errors import InputError, unknown
from relevo.schemas.exploration import Exploration
from relevo.sim.checks.user_checks import Check
from relevo.sim.explore.deadline import Deadline
from relevo.sim.explore.program import ProgramSubject
from relevo.sim.explore.repro import ExploreRequest
from relevo.sim.explore.search import Search
from relevo.sim.explore.tasks import TasksSubject
from relevo.sim.program.recorded import is_program
from relevo.sim.scenario import Target

_REPLAY_KEYS = ("faults", "events", "shuffle")


def explore(
    target: Target,
    *,
    runs: int | None = None,
    seed: int = 0,
    policy: str | Policy = "default",
    checks: Iterable[str | Check] | str | Check = (),
    settings: Mapping[str, object] | None = None,
    jobs: int | None = 1,
    scheduler: str | None = None,
    replay: Mapping[str, Any] | None = None,
    recording: str | os.PathLike[str] | None = None,
    time_limit: float | str | timedelta | None = None,
    ignore: Iterable[str] | str = (),
    fakes: bool = False,
) -> Exploration:
    """Tries every single fault at every call of a clean run, and then `runs` seeded combinations of faults.

    `target` is a recorded program, as "app.py" or "-m package.module", or anything that `simulate` takes. `policy`,
    `settings` and `recording` are as for `simulate`. `runs` is 1,000 for tasks and 200 for a program, unless given.
    Each of `checks` takes a run, and asserts or returns whether all is well. `jobs` is a number of processes, or None
    for one to a core; `scheduler` is a dask cluster's address. `replay` judges just one run, with the `faults`,
    `events` and `shuffle` that a failure's replay gives. At `time_limit` the search stops, and the result's `untried`
    says what is left. `ignore` drops a program's findings, each as INVARIANT or INVARIANT:GLOB. Python tasks are
    stopped with `InputError` before their first side effect, unless `fakes` says that it is safe to repeat.
    """
    if isinstance(checks, str) or not isinstance(checks, Iterable):
        checks = [checks]
    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    with searching(
        ExploreRequest(target, seed, policy, list(checks), settings or {}, recording, ignore, fakes), time_limit
    ) as search:
        if replay is None:
            search.run(runs, jobs, scheduler)
        elif stray := next((key for key in replay if key not in _REPLAY_KEYS), None):
            raise InputError(f"replay: {unknown('key', stray, _REPLAY_KEYS)}")
        else:
            search.replay(**replay)
        return search.result()


@contextmanager
def searching(request: ExploreRequest, time_limit: float | str | timedelta | None = None) -> Iterator[Search]:
    """Does the clean run, so bad input fails here."""
    deadline = Deadline.after(time_limit)
    with closing(ProgramSubject(request) if is_program(request.target) else TasksSubject(request, deadline)) as subject:
        yield Search(subject, request.seed, deadline)
