"""Runs every policy under every plan on the same seeds, and keeps a few numbers from each run.

The first plan is the target itself, and the others are the points of a sweep. A batch is a range of seeds, run under
all plans and policies, so an interrupted comparison is still paired. The numbers go into one flat array, ordered by
seed, plan, policy and metric. One metric over all seeds is then a slice with a step of one seed's width.
"""

from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from relevo.agents.policy import POLICIES
from relevo.agents.session import policy_name, resolve_policy
from relevo.schemas.comparison import METRICS, Comparison
from relevo.schemas.decision import Policy
from relevo.schemas.errors import InputError
from relevo.schemas.fault import Fault
from relevo.schemas.run import Run
from relevo.schemas.text import encodable
from relevo.sim.compare.ranking import Figures, is_one_run_repeated, rank
from relevo.sim.compare.sweep import group_into_curves, sweep_points
from relevo.sim.parallel import portable_plan, portable_policy, run_batches
from relevo.sim.run import Options, run_plan
from relevo.sim.scenario import Plan, Target, load_plan, walk

MAX_RUNS = 10_000_000
_STEPS_PER_BATCH = 2000
_MIN_STEPS_PER_RUN = 20
_NO_CHANCE = (
    "every seed gave the same figures, so this is one run repeated: no source changes and no call fails by chance, "
    "and no time varies; add some chance, such as --sweep model.drift=0,1,4 or --set model.failures.rate=0.05"
)


def compare(
    target: Target,
    *,
    runs: int = 200,
    seed: int = 0,
    policies: Iterable[str | Policy] = (),
    settings: Mapping[str, object] | None = None,
    faults: Iterable[str | Fault] = (),
    sweep: Mapping[str, Iterable[object]] | None = None,
    jobs: int | None = 1,
    scheduler: str | None = None,
    fakes: bool = False,
) -> Comparison:
    """Simulates each policy on `runs` seeds in a row, and gives 95% intervals, paired differences and a verdict.

    `target`, `settings` and `faults` are as for `simulate`. `policies` defaults to all the built-in ones, and the
    others are set against the first. `sweep` gives settings a list of values each, and every combination is run too.
    `jobs` processes, or the dask cluster at `scheduler`, share the work and never change the result. After Ctrl-C the
    result covers the seeds that have finished, and says `interrupted`. Python tasks are stopped with `InputError`
    before their first side effect, unless `fakes` says that their tools are safe to run again and again.
    """
    plan = portable_plan(load_plan(target).with_settings(settings or {}).adding(faults).guarded(unless=fakes), target)
    return run_experiment(plan, runs, seed, policies, sweep or {}, jobs, scheduler)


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
    named = _name_policies(policies, plan)
    points = sweep_points(plan, sweep)
    plans = [plan, *(point.plan for point in points)]
    experiment = _Experiment(plans, [portable_policy(policy) for policy in named.values()])
    results = _Results(experiment)
    size = experiment.seeds_per_batch()
    batches = (range(start, min(start + size, seed + runs)) for start in range(seed, seed + runs, size))
    try:
        with closing(run_batches(experiment, batches, jobs=jobs, scheduler=scheduler)) as finished:
            for batch in finished:
                results.add(batch)
                advance(len(batch.numbers) // results.width)
    except KeyboardInterrupt:
        if not results.runs:
            raise
    tables = (rank(results.figures(index, list(named))) for index in range(len(plans)))
    warnings = sorted(set().union(*results.warnings))
    if all(is_one_run_repeated(results.figures(index, list(named))) for index in range(len(plans))):
        warnings.append(_NO_CHANCE)
    return Comparison(
        **dict(next(tables)),
        name=plan.settings.name,
        seed=seed,
        runs=results.runs,
        interrupted=results.runs < runs,
        sweeps=group_into_curves(points, tables),
        warnings=warnings,
    )


class _Batch(NamedTuple):
    """What a worker returns for a range of seeds."""

    numbers: "array[float]"
    warnings: list[set[str]]
    """For each plan, the warnings that every run gave. One that comes only by chance is no sign of a mistake."""


@dataclass(frozen=True)
class _Experiment:
    """The work that is sent to each worker. Calling it runs one batch."""

    plans: Sequence[Plan]
    policies: Sequence[str | Policy]

    def __call__(self, seeds: range) -> _Batch:
        numbers = array("d")
        warnings: dict[int, set[str]] = {}
        for seed in seeds:
            for index, plan in enumerate(self.plans):
                for policy in self.policies:
                    run = run_plan(plan, Options(seed, policy)).run
                    numbers.extend(_figures(run))
                    warnings.setdefault(index, set(run.warnings)).intersection_update(run.warnings)
        return _Batch(numbers, list(warnings.values()))

    def seeds_per_batch(self) -> int:
        """Enough to repay the trip to a worker, and few enough that Ctrl-C loses little."""
        steps = max(sum(len(script.steps) for _, script in walk(self.plans[0].scripts)), _MIN_STEPS_PER_RUN)
        return max(1, _STEPS_PER_BATCH // (steps * len(self.plans) * len(self.policies)))


class _Results:
    """The batches finished so far. `width` is how many numbers one seed gives."""

    def __init__(self, experiment: _Experiment) -> None:
        self.width = len(experiment.plans) * len(experiment.policies) * len(METRICS)
        self._numbers = array("d")
        self.warnings: list[set[str]] = []

    @property
    def runs(self) -> int:
        return len(self._numbers) // self.width

    def add(self, batch: _Batch) -> None:
        self.warnings = list(map(set.intersection, batch.warnings, self.warnings or batch.warnings))
        self._numbers += batch.numbers  # In one step, so that Ctrl-C cannot leave half a seed.

    def figures(self, index: int, names: Sequence[str]) -> Mapping[str, Figures]:
        """What each policy gave on each seed, under the plan at `index`."""
        offset = index * len(names) * len(METRICS)
        figures = {}
        for name in names:
            figures[name] = {metric: self._numbers[i :: self.width] for i, metric in enumerate(METRICS, offset)}
            offset += len(METRICS)
        return figures


def _figures(run: Run) -> list[float]:
    figures = {**dict(run.metrics), "complete": run.status == "complete", "violations": len(run.violations)}
    return [float(figures[metric]) for metric in METRICS]


def _check_seeds(runs: int, seed: int) -> None:
    if type(runs) is not int or not 1 <= runs <= MAX_RUNS:
        raise InputError(f"runs: {runs!r} is no number of runs; give a whole number from 1 to {MAX_RUNS:,}")
    if type(seed) is not int:
        raise InputError(f"seed: {seed!r} is no seed; give a whole number")


def _name_policies(policies: Iterable[str | Policy], plan: Plan) -> dict[str, str | Policy]:
    """Each policy once, by a name of its own. A bad one is refused now, before any worker starts."""
    named: dict[str, str | Policy] = {}
    given: list[str | Policy] = [policies] if isinstance(policies, str) or callable(policies) else list(policies)
    for policy in given or POLICIES:
        resolve_policy(policy, plan.settings.policy)
        if policy not in named.values():
            name = encodable(policy_name(policy))
            if name in named:
                name = f"{name} ({len(named) + 1})"
            named[name] = policy
    return named
