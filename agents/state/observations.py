"""Which finished calls still hold, and which answers.

An observation is valid until its source changes. A call that had other calls inside it, as when a tool runs an agent,
repeats what those saw. So it is valid only while their sources are unchanged too.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from relevo.agents.state.ledger import Ledger, is_exempt
from relevo.agents.state.records import Call, Flag, Returned
from relevo.agents.state.sessions import SessionState


class Answered(NamedTuple):
    """The record in which an attempt gave an answer, and what its session held then."""

    id: int
    session: SessionState
    entries: int
    """How many of the session's entries came before it."""
    reads: list[Call]
    """The latest of each source."""


class Observations:
    """The finished tool calls of a run. A call is `kept` if its arguments and result were."""

    def __init__(self, ledger: Ledger) -> None:
        self.kept: dict[Call, Returned] = {}
        self.answers: dict[str, Answered] = {}
        """By path, the tasks whose last attempt gave an answer."""
        self._reads_inside: defaultdict[Call, list[Call]] = defaultdict(list)
        self._ledger = ledger

    def valid(self, calls: Iterable[Call]) -> list[Call]:
        if not self._ledger.has_flags:
            return list(calls)
        retracted = self._ledger.retractions.keys()
        return [call for call in calls if retracted.isdisjoint(self.with_reads_inside([call]))]

    def with_reads_inside(self, calls: Iterable[Call]) -> list[Call]:
        return list(dict.fromkeys(each for call in calls for each in (*self._reads_inside.get(call, ()), call)))

    def change_under_answer(self, path: str) -> Flag | None:
        """A flag on a source as a task last read it before it answered, or a later one on anything that it held."""
        answer, retractions = self.answers.get(path), self._ledger.retractions
        if answer is None or answer.session.record not in retractions:
            return None
        held = answer.session.entries[: answer.entries]
        flags = [flag for call in answer.reads for flag in retractions.get(call, ())]
        flags += [flag for entry in held for flag in retractions.get(entry, ()) if flag.id > answer.id]
        news = [flag for flag in flags if flag.by != path and not is_exempt(answer.session.record, flag)]
        return min(news, key=lambda flag: flag.kind != "file_changed", default=None)

    def note_inner_read(self, call: Call) -> None:
        outer = call.inside
        while outer:
            self._reads_inside[outer].append(call)
            outer = outer.inside
