"""What went wrong in a run of tasks. Its page leads with that."""

from collections.abc import Sequence

from relevo.agents.state import Declared, Journal
from relevo.schemas.run import Run
from relevo.sim.report.timeline import Lane, Trouble

_MAX_PROBLEMS = 1000
"""Of each kind, as in any list on a page."""


class Problems:
    """Effects in doubt, tasks that fell short or never started, and failed calls that no task's error tells of."""

    def __init__(self, run: Run, journal: Journal, lanes: Sequence[Lane]) -> None:
        self.unknown_effects = [effect for effect in run.summary.effects if effect.status == "unknown"]
        by_trouble = sorted(lanes, key=lambda lane: lane.trouble, reverse=True)
        self.short = [lane for lane in by_trouble if lane.trouble >= Trouble.PASSED_ON]
        errors = {lane.name: lane.attempts[-1].error for lane in self.short}
        self.caught = [
            call for call in run.summary.failed_calls if not ((error := errors.get(call.task)) and error.blames(call))
        ]
        self.unstarted = sorted({each.task for each in journal.of(Declared)} - {lane.name for lane in lanes})
        self.anchors = {lane.name: f"problem-{n}" for n, lane in enumerate(self.short[:_MAX_PROBLEMS])}
        """For each task, the id of the first thing that the page says went wrong in it."""
        for n, call in enumerate(self.caught[:_MAX_PROBLEMS]):
            self.anchors.setdefault(call.task, f"caught-{n}")

    def __bool__(self) -> bool:
        return any((self.unknown_effects, self.short, self.caught, self.unstarted))
