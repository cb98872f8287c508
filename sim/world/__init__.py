"""The simulated world and its agents."""

from relevo.sim.world.environment import World
from relevo.sim.world.scripted_agent import scripted_tasks

__all__ = ["World", "scripted_tasks"]
