"""What each task has seen: its finished calls, which are partial results whether or not it drew a conclusion.

An observation is valid until its source changes. A call that had other calls inside it, as when a tool runs an agent,
repeats what those saw. So it is valid only while their sources are unchanged too.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from relevo.agents.state.ledger import Ledger, is_exempt
from relevo.agents.state.records import MODEL, Call, Ended, Flag, Returned, SessionOpened
from relevo.agents.state.sessions import SessionState


class Answer(NamedTuple):
    """The record in which an attempt gave an answer, and the kept reads that its session had then."""

    id: int
    session: SessionOpened
    reads: list[Call]


class Observations:
    """The finished tool calls of a run. A call is `kept` if its arguments and result were."""

    def __init__(self, ledger: Ledger) -> None:
        self.by_task: defaultdict[str, list[Call]] = defaultdict(list)
        self.kept: dict[Call, Returned] = {}
        self.answers: dict[str, Answer] = {}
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
        """A change to something that a task's answer was drawn from."""
        for call in self.answers[path].reads if path in self.answers else ():
            for flag in self._ledger.retractions.get(call, ()):
                if flag.by != path and not is_exempt(call.session, flag):
                    return flag
        return None

    def change_since_answer(self, path: str) -> Flag | None:
        """A later flag on anything that the answer's session holds, such as a claim that it was handed."""
        answer = self.answers[path]
        flags = self._ledger.retractions.get(answer.session, ())
        return next((flag for flag in flags if flag.id > answer.id and not is_exempt(answer.session, flag)), None)

    # The methods below are the steps of `State.apply`.

    def add(self, returned: Returned) -> None:
        call = returned.call
        if returned.error is not None or call.replayed or call.tool == MODEL:
            return
        self.by_task[call.task].append(call)
        if returned.excerpt is not None:
            self.kept[call] = returned
        outer = call.inside if call.source is not None else None
        while outer:
            self._reads_inside[outer].append(call)
            outer = outer.inside

    def note_answer(self, ended: Ended, session: SessionState) -> None:
        if ended.outcome.answer:
            reads = [call for call in session.observations.values() if call in self.kept]
            self.answers[ended.outcome.task] = Answer(ended.id, session.record, reads)
        else:
            self.answers.pop(ended.outcome.task, None)
