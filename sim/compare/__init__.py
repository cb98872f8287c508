"""Running policies on the same seeds, and saying which did best and how sure that is."""

from relevo.sim.compare.experiment import compare, run_experiment

__all__ = ["compare", "run_experiment"]
