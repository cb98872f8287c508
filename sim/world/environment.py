"""The world around a simulated run: its clock, its random draws and what happens in it.

The truth goes in the journal as `WorldEvent`s, which no part of the coordinator follows. The engine learns of an
event only from the flag that may come with it.
"""

import fnmatch
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Literal

from relevo.agents.runtime import Task
from relevo.agents.state import Call, Flag, State, WorldEvent
from relevo.schemas.decision import FlagKind
from relevo.schemas.duration import format_duration
from relevo.schemas.errors import unknown
from relevo.schemas.settings import Event, Settings
from relevo.schemas.world import DEFAULT_MODEL
from relevo.sim.clock import VirtualLoop
from relevo.sim.world.random_events import RandomEvents
from relevo.sim.world.rng import KeyedRng

_FLAGS: dict[Literal["change", "refute", "revert"], FlagKind] = {
    "change": "file_changed",
    "refute": "hypothesis_refuted",
    "revert": "decision_reverted",
}
_FOR_SCRIPTS_ONLY = ("latency", "failures", "trust_stale", "reread", "summary_tokens", "mistakes", "salvage")


class World:
    """Makes a scenario's events happen, and the model's random ones."""

    state: State

    def __init__(self, loop: VirtualLoop, settings: Settings, seed: int) -> None:
        self.loop = loop
        self.model = settings.model
        self.rng = KeyedRng(seed)
        self._events = settings.events
        self._names = _names(settings.events)
        self._to_come: dict[int, Event] = {}
        self._by_round: defaultdict[int, list[int]] = defaultdict(list)
        self._pause_s = 0.0
        self._unflagged: dict[str, WorldEvent] = {}
        """The latest change to each source, unless a flag has come since."""
        self._records_read = 0

    def begin(self, state: State, tasks: Iterable[Task]) -> None:
        """Sets the times of the events that have not happened in a stored run already."""
        self.state = state
        self._random_events = RandomEvents(state, self.model, self.rng, tasks)
        happened = {event.scripted for event in state.journal.of(WorldEvent)}
        self._to_come = {index: self._events[index] for index, name in enumerate(self._names) if name not in happened}
        for index, event in self._to_come.items():
            if event.at is not None:
                self.loop.call_at(event.at, self._happen, event, index)
            elif event.after_round is not None:
                self._by_round[max(event.after_round, self.state.round)].append(index)

    async def after_round(self, number: int) -> None:
        for index in self._by_round.pop(number, ()):
            self._happen(self._events[index], index)
        for event in self._random_events.before_the_pause():
            self._happen(event)
        while self._pause_s:
            pause_s, self._pause_s = self._pause_s, 0.0
            await self.loop.sleep(pause_s)
        for news in self._random_events.after_the_pause():
            if isinstance(news, Flag):
                self.state.write(news)
            else:
                self._happen(news)

    def has_changed_unflagged(self, source: str, since_key: str) -> bool:
        """Whether reading a source would show that the claim under a key is out of date."""
        for record in self.state.journal.records[self._records_read :]:
            if isinstance(record, WorldEvent) and record.what == "change" and record.target:
                self._unflagged[record.target] = record
            elif isinstance(record, Flag) and record.kind == "file_changed" and record.exempt_task is None:
                self._unflagged.pop(record.target, None)
        self._records_read = len(self.state.journal.records)
        change = self._unflagged.get(source)
        return change is not None and self.state.ledger.claims[since_key][-1].id < change.id

    def warnings(self, *, is_scripted: bool) -> Iterator[str]:
        ledger = self.state.ledger
        for index, event in enumerate(self._events):
            key = event.refute or event.revert
            if index in self._to_come:
                yield f"event {index + 1} never happened, as the run ended before its time"
            elif event.change and event.change not in ledger.sources:
                yield f"event {index + 1} changed an {unknown('source', event.change, ledger.sources)}"
            elif key and key not in ledger.claims:
                yield f"event {index + 1} named an {unknown('key', key, ledger.claims)}"
        sessions = self.state.sessions.by_name
        for name in self.model.sessions:
            if name not in sessions and not fnmatch.filter(sessions, name):
                yield f"model.sessions names an {unknown('session', name, sessions)}"
        if self.model.failures.tools and is_scripted:
            tools = {call.tool for call in self.state.journal.of(Call)}
            for name in self.model.failures.tools:
                if name not in tools:
                    yield f"model.failures.tools names an {unknown('tool', name, tools)}"
        for name in () if is_scripted else (*_FOR_SCRIPTS_ONLY, "output.tokens"):
            if attrgetter(name)(self.model) != attrgetter(name)(DEFAULT_MODEL):
                yield f"model.{name} changed nothing, as it applies only to a scenario's steps and not to Python agents"

    def _happen(self, event: Event, index: int | None = None) -> None:
        """`index` is the event's place in the scenario, unless it came by chance."""
        write = self.state.write
        name = None
        if index is not None:
            name = self._names[index]
            del self._to_come[index]
        if event.pause is not None:
            self._pause_s += event.pause
            story = f"a pause of {format_duration(event.pause)}"
            write(WorldEvent("pause", index, name, seconds=event.pause, story=story))
            return
        what = next(what for what in _FLAGS if getattr(event, what))
        target = getattr(event, what)
        unseen = f"{target} {'changed' if event.change else 'stopped being true'}, and no flag says so"
        write(WorldEvent(what, index, name, target=target, story=None if event.flagged else unseen))
        if event.flagged:
            write(Flag(_FLAGS[what], target, event.why))


def _names(events: Iterable[Event]) -> list[str]:
    """A name for each event by its content, so that a stored run can tell a new event from one that has happened."""
    seen: Counter[str] = Counter()
    names = []
    for event in events:
        name = ", ".join(f"{key}: {value}" for key, value in event if value is not None and key != "why")
        seen[name] += 1
        names.append(f"{name} ({seen[name]})")
    return names
