"""Reading and checking what to simulate."""

from relevo.sim.scenario.plan import Plan, Target, bundled, load_plan
from relevo.sim.scenario.validate import walk
from relevo.sim.scenario.yaml_loader import Document

__all__ = ["Document", "Plan", "Target", "bundled", "load_plan", "walk"]
