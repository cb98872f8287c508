"""Finding the failures that nobody thought to inject."""

from relevo.sim.explore.api import explore, searching
from relevo.sim.explore.repro import Request
from relevo.sim.explore.search import Search

__all__ = ["Request", "Search", "explore", "searching"]
