"""Contained runs of a program that knows nothing of Relevo."""

from relevo.agents.wire import Frame
from relevo.sim.program.contained import now, stop
from relevo.sim.program.execution import Execution, Program, Raised
from relevo.sim.program.sandbox import Sandbox

__all__ = ["Execution", "Frame", "Program", "Raised", "Sandbox", "now", "stop"]
