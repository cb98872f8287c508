"""The virtual clock."""

from relevo.sim.clock.gc import rarer_collections
from relevo.sim.clock.loop import Stuck, VirtualLoop

__all__ = ["Stuck", "VirtualLoop", "rarer_collections"]
