"""The virtual clock."""

from relevo.sim.clock.gc import rarer_collections
from relevo.sim.clock.loop import OutOfTime, Stuck, VirtualLoop

__all__ = ["OutOfTime", "Stuck", "VirtualLoop", "rarer_collections"]
