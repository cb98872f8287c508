"""Running every policy under every setting on the same seeds, and keeping a few numbers from each run."""

from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from relevo.agents.policy.builtin import POLICIES, policy_name, resolve_policy
from relevo.schemas.comparison import METRICS, Comparison, Standings
from relevo.schemas.decision import Policy
from relevo.schemas.errors import InputError
from relevo.schemas.run import Run
from relevo.schemas.text import encodable
from relevo.sim.compare.standings import standings
from relevo.sim.compare.sweep import curves, stops
from relevo.sim.parallel.batches import portable_policy, run_batches
from relevo.sim.run import Options, run_plan
from relevo.sim.scenario.plan import Plan
from relevo.sim.scenario.validate import walk

MAX_RUNS = 10_000_000
_STEPS_PER_BATCH = 2000
_MIN_STEPS_PER_RUN = 20


def run_experiment(
    plan: Plan,
    runs: int,
    seed: int,
    policies: Iterable[str | Policy],
    sweep: Mapping[str, Iterable[object]],
    jobs: int | None,
    scheduler: str | None,
    advance: Callable[[int], None] = lambda _: None,
) -> Comparison:
    """Does the work of `compare` on a portable plan, telling `advance` how many more seeds have finished."""
    _check_seeds(runs, seed)
    named, visited = _named(policies, plan), stops(plan, sweep)
    experiment = _Experiment([plan, *(stop.plan for stop in visited)], [portable_policy(p) for p in named.values()])
    results, size = _Results(experiment), experiment.seeds_per_batch()
    batches = (range(start, min(start + size, seed + runs)) for start in range(seed, seed + runs, size))
    try:
        with closing(run_batches(experiment, batches, jobs=jobs, scheduler=scheduler)) as finished:
            for batch in finished:
                results.add(batch)
                advance(len(batch.numbers) // results.width)
    except KeyboardInterrupt:
        if not results.runs:
            raise
    tables = (results.standings(place, list(named)) for place in range(len(experiment.plans)))
    return Comparison(
        **dict(next(tables)),
        name=plan.settings.name,
        seed=seed,
        runs=results.runs,
        interrupted=results.runs < runs,
        sweeps=curves(visited, tables),
        warnings=results.warnings(),
    )


class _Batch(NamedTuple):
    numbers: "array[float]"
    """By seed, then plan, then policy, then metric."""
    warnings: list[set[str]]
    """For each plan, the warnings that every run gave. One that comes only by chance is no sign of a mistake."""


@dataclass(frozen=True)
class _Experiment:
    plans: Sequence[Plan]
    policies: Sequence[str | Policy]

    def __call__(self, seeds: range) -> _Batch:
        numbers, warnings = array("d"), dict[int, set[str]]()
        for seed in seeds:
            for place, plan in enumerate(self.plans):
                for policy in self.policies:
                    run = run_plan(plan, Options(seed, policy)).run
                    numbers.extend(_figures(run))
                    warnings.setdefault(place, set(run.warnings)).intersection_update(run.warnings)
        return _Batch(numbers, list(warnings.values()))

    def seeds_per_batch(self) -> int:
        """Enough to repay the trip to a worker, and few enough that Ctrl-C loses little."""
        steps = max(sum(len(script.steps) for _, script in walk(self.plans[0].scripts)), _MIN_STEPS_PER_RUN)
        return max(1, _STEPS_PER_BATCH // (steps * len(self.plans) * len(self.policies)))


class _Results:
    def __init__(self, experiment: _Experiment) -> None:
        self.width = len(experiment.plans) * len(experiment.policies) * len(METRICS)
        self._numbers = array("d")
        self._warnings: list[set[str]] = []

    @property
    def runs(self) -> int:
        return len(self._numbers) // self.width

    def add(self, batch: _Batch) -> None:
        self._warnings = list(map(set.intersection, batch.warnings, self._warnings or batch.warnings))
        self._numbers += batch.numbers  # In one step, so that Ctrl-C cannot leave half a seed.

    def standings(self, place: int, names: Sequence[str]) -> Standings:
        """How the policies did under the plan at `place`."""
        starts = iter(range(place * len(names) * len(METRICS), self.width))
        return standings({name: {m: self._numbers[next(starts) :: self.width] for m in METRICS} for name in names})

    def warnings(self) -> list[str]:
        return sorted(set().union(*self._warnings))


def _figures(run: Run) -> list[float]:
    figures = {**dict(run.metrics), "complete": run.status == "complete", "violations": len(run.violations)}
    return [float(figures[metric]) for metric in METRICS]


def _check_seeds(runs: int, seed: int) -> None:
    if type(runs) is not int or not 1 <= runs <= MAX_RUNS:
        raise InputError(f"runs: {runs!r} is no number of runs; give a whole number from 1 to {MAX_RUNS:,}")
    if type(seed) is not int:
        raise InputError(f"seed: {seed!r} is no seed; give a whole number")


def _named(policies: Iterable[str | Policy], plan: Plan) -> dict[str, str | Policy]:
    """Each policy once, by a name of its own. A bad one is refused now, before any worker starts."""
    named: dict[str, str | Policy] = {}
    given: list[str | Policy] = [policies] if isinstance(policies, str) or callable(policies) else list(policies)
    for policy in given or POLICIES:
        resolve_policy(policy, plan.settings.policy)
        if policy not in named.values():
            name = encodable(policy_name(policy))
            named[f"{name} ({len(named) + 1})" if name in named else name] = policy
    return named
