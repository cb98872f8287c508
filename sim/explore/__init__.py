"""Finding the failures that nobody thought to inject."""

from relevo.sim.explore.clean_run import failed_without_fault
from relevo.sim.explore.repro import Request
from relevo.sim.explore.search import Search, explore

__all__ = ["Request", "Search", "explore", "failed_without_fault"]
