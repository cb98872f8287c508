"""The world around a simulated run: its clock, its luck and what happens in it.

The truth goes in the journal as `world.*` notes, which no part of the coordinator follows. The engine learns of an
event only from the flag that may come with it.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator

from relevo.agents.records import Flag, Noted
from relevo.agents.state import State
from relevo.schemas.decision import FlagKind
from relevo.schemas.duration import format_duration
from relevo.schemas.errors import unknown
from relevo.schemas.scenario import Event, Settings
from relevo.sim.loop import VirtualLoop

_FLAGS: dict[str, FlagKind] = {"change": "file_changed", "refute": "hypothesis_refuted", "revert": "decision_reverted"}


class World:
    def __init__(self, loop: VirtualLoop, state: State, settings: Settings, seed: int) -> None:
        self.loop = loop
        self.model = settings.model
        self._state = state
        self._seed = seed
        self._events = settings.events
        self._to_come: dict[int, Event] = {}
        self._by_round: defaultdict[int, list[int]] = defaultdict(list)
        self._pause_s = 0.0

    def draw(self, *key: object) -> float:
        """A number from 0 up to 1 that depends only on the seed and `key`, so that two policies meet the same luck."""
        digest = hashlib.blake2b(repr((self._seed, key)).encode(), digest_size=6).digest()
        return int.from_bytes(digest) / 2**48

    def begin(self) -> None:
        """Sets the times of the events that the journal has not seen yet."""
        seen = {r.fields.get("index") for r in self._state.journal.records if isinstance(r, Noted)}
        self._to_come = {index: event for index, event in enumerate(self._events) if index not in seen}
        for index, event in self._to_come.items():
            if event.at is not None:
                self.loop.call_at(event.at, self._happen, index)
            elif event.after_round is not None:
                self._by_round[max(event.after_round, self._state.round)].append(index)

    async def after_round(self, number: int) -> None:
        for index in self._by_round.pop(number, ()):
            self._happen(index)
        while self._pause_s:
            pause_s, self._pause_s = self._pause_s, 0.0
            await self.loop.sleep(pause_s)

    def warnings(self) -> Iterator[str]:
        ledger = self._state.ledger
        for index, event in enumerate(self._events):
            if index in self._to_come:
                yield f"event {index + 1} never happened, as the run ended before its time"
            elif event.change and event.change not in ledger.sources:
                yield f"event {index + 1} changed an {unknown('source', event.change, ledger.sources)}"
            elif (key := event.refute or event.revert) and key not in ledger.claims:
                yield f"event {index + 1} named an {unknown('key', key, ledger.claims)}"

    def _happen(self, index: int) -> None:
        event, write = self._to_come.pop(index), self._state.journal.write
        if event.pause is not None:
            self._pause_s += event.pause
            story = f"a pause of {format_duration(event.pause)}"
            write(Noted("world.pause", {"index": index, "seconds": event.pause, "story": story}))
            return
        what = next(name for name in _FLAGS if getattr(event, name))
        target = getattr(event, what)
        unseen = f"{target} {'changed' if event.change else 'stopped being true'}, and no flag says so"
        write(Noted(f"world.{what}", {"index": index, "target": target, "story": None if event.flagged else unseen}))
        if event.flagged:
            write(Flag(_FLAGS[what], target, event.why))
