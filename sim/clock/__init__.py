"""The virtual clock."""

from relevo.sim.clock.gc import rarer_collections
from relevo.sim.clock.loop import Stuck, VirtualLoop
from relevo.sim.clock.network import offline

__all__ = ["Stuck", "VirtualLoop", "offline", "rarer_collections"]
