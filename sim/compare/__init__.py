"""Running policies on the same seeds, and saying which did best and how sure that is."""

from collections.abc import Iterable, Mapping

from relevo.schemas.comparison import Comparison
from relevo.schemas.decision import Policy
from relevo.schemas.fault import Fault
from relevo.sim.compare.experiment import run_experiment
from relevo.sim.parallel.batches import portable_plan
from relevo.sim.scenario.plan import Target, load_plan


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
) -> Comparison:
    """Simulates each policy on `runs` seeds in a row, and gives 95% intervals, paired differences and a verdict.

    `target`, `settings` and `faults` are as for `simulate`. `policies` defaults to all the built-in ones, and the
    others are set against the first. `sweep` gives settings a list of values each, and every combination is run too.
    `jobs` processes, or the dask cluster at `scheduler`, share the work and never change the result. After Ctrl-C the
    result covers the seeds that have finished, and says `interrupted`.
    """
    plan = portable_plan(load_plan(target).with_settings(settings or {}).adding(faults), target)
    return run_experiment(plan, runs, seed, policies, sweep or {}, jobs, scheduler)
