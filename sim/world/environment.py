"""The world around a simulated run: its clock, its luck and what happens in it.

The truth goes in the journal as `world.*` notes, which no part of the coordinator follows. The engine learns of an
event only from the flag that may come with it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from relevo.agents.runtime.task import Task
from relevo.agents.state.records import Flag, Noted
from relevo.agents.state.state import State
from relevo.schemas.decision import FlagKind
from relevo.schemas.duration import format_duration
from relevo.schemas.errors import unknown
from relevo.schemas.settings import Event, Settings
from relevo.schemas.world import Model
from relevo.sim.clock.loop import VirtualLoop
from relevo.sim.world.random_events import Weather
from relevo.sim.world.rng import Luck

_FLAGS: dict[str, FlagKind] = {"change": "file_changed", "refute": "hypothesis_refuted", "revert": "decision_reverted"}
_PLAIN = Model()
_FOR_SCRIPTS_ONLY = ("latency", "failures", "trust_stale", "reread", "summary_tokens", "mistakes", "salvage")


class World:
    def __init__(self, loop: VirtualLoop, state: State, settings: Settings, seed: int) -> None:
        self.loop = loop
        self.state = state
        self.model = settings.model
        self.luck = Luck(seed)
        self._weather = Weather(state, self.model, self.luck)
        self._is_scripted = False
        self._events = settings.events
        self._names = _names(settings.events)
        self._places = {name: index for index, name in enumerate(self._names)}
        self._to_come: dict[int, Event] = {}
        self._by_round: defaultdict[int, list[int]] = defaultdict(list)
        self._pause_s = 0.0
        self._unflagged: dict[str, Noted] = {}

    def cast(self, tasks: Iterable[Task], *, scripted: bool = False) -> None:
        """Tells the world of the top-level tasks."""
        self._is_scripted = scripted
        self._weather.cast(tasks)

    def begin(self) -> None:
        """Catches up with the journal, and sets the times of the events that it has not seen yet."""
        journal, self._to_come = self.state.journal, dict(enumerate(self._events))
        for record in journal.history.of_any(Flag, Noted):
            if isinstance(record, Flag):
                self._on_flag(record)
            elif isinstance(record, Noted):
                self._on_note(record)
        journal.on(Flag, self._on_flag)
        journal.on(Noted, self._on_note)
        self._weather.begin()
        for index, event in self._to_come.items():
            if event.at is not None:
                self.loop.call_at(event.at, self._happen, event, index)
            elif event.after_round is not None:
                self._by_round[max(event.after_round, self.state.round)].append(index)

    async def after_round(self, number: int) -> None:
        for index in self._by_round.pop(number, ()):
            self._happen(self._events[index], index)
        for event in self._weather.before_the_pause():
            self._happen(event)
        while self._pause_s:
            pause_s, self._pause_s = self._pause_s, 0.0
            await self.loop.sleep(pause_s)
        for news in self._weather.after_the_pause():
            if isinstance(news, Flag):
                self.state.journal.write(news)
            else:
                self._happen(news)

    def has_changed_unflagged(self, source: str, since_key: str) -> bool:
        """Whether reading a source would show that the claim under a key is out of date."""
        change = self._unflagged.get(source)
        return change is not None and self.state.ledger.claims[since_key][-1].id < change.id

    def warnings(self) -> Iterator[str]:
        ledger = self.state.ledger
        for index, event in enumerate(self._events):
            if index in self._to_come:
                yield f"event {index + 1} never happened, as the run ended before its time"
            elif event.change and event.change not in ledger.sources:
                yield f"event {index + 1} changed an {unknown('source', event.change, ledger.sources)}"
            elif (key := event.refute or event.revert) and key not in ledger.claims:
                yield f"event {index + 1} named an {unknown('key', key, ledger.claims)}"
        for name in () if self._is_scripted else _FOR_SCRIPTS_ONLY:
            if getattr(self.model, name) != getattr(_PLAIN, name):
                yield f"model.{name} changed nothing, as it applies only to a scenario's steps and not to Python agents"

    def _happen(self, event: Event, index: int | None = None) -> None:
        """`index` is the event's place in the scenario, unless it came by chance."""
        write = self.state.journal.write
        which = {} if index is None else {"index": index, "scripted": self._names[index]}
        if event.pause is not None:
            self._pause_s += event.pause
            story = f"a pause of {format_duration(event.pause)}"
            write(Noted("world.pause", {**which, "seconds": event.pause, "story": story}))
            return
        what = next(name for name in _FLAGS if getattr(event, name))
        target = getattr(event, what)
        unseen = f"{target} {'changed' if event.change else 'stopped being true'}, and no flag says so"
        write(Noted(f"world.{what}", {**which, "target": target, "story": None if event.flagged else unseen}))
        if event.flagged:
            write(Flag(_FLAGS[what], target, event.why))

    def _on_note(self, note: Noted) -> None:
        if "scripted" in note.fields:
            self._to_come.pop(self._places.get(note.fields["scripted"], -1), None)
        if note.event == "world.change":
            self._unflagged[note.fields["target"]] = note

    def _on_flag(self, flag: Flag) -> None:
        if flag.kind == "file_changed" and flag.spares is None:
            self._unflagged.pop(flag.target, None)


def _names(events: Iterable[Event]) -> list[str]:
    """A name for each event by its content, so that a stored run can tell a new event from one that has happened."""
    seen: Counter[str] = Counter()
    names = []
    for event in events:
        name = ", ".join(f"{key}: {value}" for key, value in event if value is not None and key != "why")
        seen[name] += 1
        names.append(f"{name} ({seen[name]})")
    return names
