"""Finding the failures that nobody thought to inject."""

from relevo.sim.explore.api import explore, searching
from relevo.sim.explore.repro import ExploreRequest
from relevo.sim.explore.search import Search

__all__ = ["ExploreRequest", "Search", "explore", "searching"]
