"""Finds the tools that a fault makes run again, in the replays of a recording.

A replay notes each tool call at the moment that the tool would have finished. A tool ran again if it finished twice or
more with the same arguments, and more often than in the clean run. That is harmless if the tool only reads. Relevo
cannot tell whether it does, so a rerun is reported but is not a failure.

Only faults may be the cause. After a change, a refutation or a long pause, an agent is right to read again.
"""

from collections import Counter
from dataclasses import dataclass

from relevo.agents.state import Journal, ReplayFinished, WorldEvent


@dataclass(frozen=True)
class Work:
    """What happened in one replay, for comparison with another."""

    finished: Counter[tuple[str, str]]
    """How often each tool that is not an effect finished, by its name and the digest of its arguments."""
    events: int

    @classmethod
    def of(cls, journal: Journal) -> "Work":
        finished = Counter((call.tool, call.arguments) for call in journal.of(ReplayFinished) if not call.is_effect)
        return cls(finished, events=len(journal.of(WorldEvent)))

    def reruns(self, clean: "Work") -> list[str]:
        """The names of the tools that ran again."""
        if self.events > clean.events:  # A fault made the run last until one of the scenario's own events.
            return []
        again = [call for call, times in self.finished.items() if times > max(1, clean.finished[call])]
        return sorted({tool for tool, _ in again})
