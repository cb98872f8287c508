"""The judges of a finished run."""

from relevo.sim.checks.clean_run import failed_without_fault
from relevo.sim.checks.expectations import unmet
from relevo.sim.checks.ground_truth import score
from relevo.sim.checks.invariants import check_invariants

__all__ = ["check_invariants", "failed_without_fault", "score", "unmet"]
