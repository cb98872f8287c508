"""Running batches in other processes."""

from relevo.sim.parallel.batches import anchored, check_workers, portable_plan, portable_policy, run_batches, run_here

__all__ = ["anchored", "check_workers", "portable_plan", "portable_policy", "run_batches", "run_here"]
