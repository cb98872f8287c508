"""Contained runs of a program that knows nothing of Relevo."""

from relevo.sim.program.contained import stop
from relevo.sim.program.execution import Program
from relevo.sim.program.sandbox import Sandbox

__all__ = ["Program", "Sandbox", "stop"]
