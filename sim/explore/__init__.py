"""Finding the failures that nobody thought to inject."""

from collections.abc import Iterable, Mapping
from typing import Any

from relevo.schemas.decision import Policy
from relevo.schemas.errors import InputError, unknown
from relevo.schemas.exploration import Exploration
from relevo.sim.explore.checks import Check
from relevo.sim.explore.request import Request
from relevo.sim.explore.search import Search
from relevo.sim.scenario.plan import Target

_REPLAY_KEYS = ("faults", "events", "shuffle")


def explore(
    target: Target,
    *,
    runs: int = 1000,
    seed: int = 0,
    policy: str | Policy = "default",
    checks: Iterable[str | Check] | str | Check = (),
    settings: Mapping[str, object] | None = None,
    jobs: int | None = 1,
    scheduler: str | None = None,
    replay: Mapping[str, Any] | None = None,
) -> Exploration:
    """Tries every single fault at every call of a clean run, and then `runs` seeded combinations of trouble.

    `target`, `policy` and `settings` are as for `simulate`. Each of `checks` takes a `Run`, and asserts or returns
    whether all is well. `jobs` is a number of processes, or None for one to a core; `scheduler` is a dask cluster's
    address. `replay` judges just one run, with the `faults`, `events` and `shuffle` that a failure's replay gives.
    """
    given = [checks] if isinstance(checks, str) or not isinstance(checks, Iterable) else list(checks)
    search = Search(Request(target, seed, policy, given, settings or {}))
    if replay is None:
        search.run(runs, jobs, scheduler)
    elif stray := next((key for key in replay if key not in _REPLAY_KEYS), None):
        raise InputError(f"replay: {unknown('key', stray, _REPLAY_KEYS)}")
    else:
        search.replay(**replay)
    return search.result()
