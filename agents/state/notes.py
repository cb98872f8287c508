"""The records that no decision follows: warnings, injected faults, and the truth of a simulated world.

Results, reports and judges read them. In a trace and in a store, a note is its `event` and its `fields`. So the names
here are part of both formats.
"""

import dataclasses
from dataclasses import field
from typing import Any, Literal

from relevo.agents.state.records import Record, record


@record
class Note(Record):
    """A record that changes no fact."""

    @property
    def event(self) -> str:
        return _EVENTS[type(self)]

    @property
    def fields(self) -> dict[str, Any]:
        """An optional field is left out while it is None."""
        own = [each for each in dataclasses.fields(self) if each.name not in ("id", "t", "what")]
        found = {each: getattr(self, each.name) for each in own}
        return {each.name: value for each, value in found.items() if value is not None or each.default is not None}


@record
class Warned(Note):
    """Something that the user should hear of, though the run goes on."""

    task: str | None = field(default=None, kw_only=True)
    message: str


@record
class FaultInjected(Note):
    """A fault strikes the call with that number. `fault` is its one-line form."""

    task: str
    attempt: int
    call: int
    tool: str
    kind: str
    fault: str


@record
class UsageReported(Note):
    """A provider reports the size of a request."""

    task: str
    attempt: int
    call: int
    tool: str
    input_tokens: int
    output_tokens: int
    model: str | None
    provider: str | None


@record
class ReplayFinished(Note):
    """A replayed tool would have finished its work now. `arguments` is a digest."""

    task: str
    tool: str
    arguments: str
    is_effect: bool


@record
class OffRecording(Note):
    """A replay has no answer for a call."""

    task: str | None
    tool: str | None
    message: str


@record
class RunEnded(Note):
    """A run has its result. These are the fields of `Run`, as JSON."""

    status: str
    stopped: Literal["max_rounds", "stuck", "max_tokens"] | None
    metrics: dict[str, Any]
    violations: list[dict[str, str]]
    unmet: list[str]


@record
class WorldEvent(Note):
    """What really happens in a simulation. The engine learns of it only from a flag, if one comes with it.

    A `mistake` makes the claim just before it false. A `repeat` is work that an agent does twice, unseen by the ledger.
    """

    what: Literal["pause", "change", "refute", "revert", "mistake", "repeat"]
    index: int | None = None
    """Its place among the scenario's events, unless it came by chance."""
    scripted: str | None = None
    """A name for that event, which stays the same when the scenario is edited."""
    seconds: float | None = None
    target: str | None = None
    """The source that has changed, or the key that has stopped being true."""
    task: str | None = None
    attempt: int | None = None
    key: str | None = None
    story: str | None = field(kw_only=True)
    """The event in words, unless a flag tells of it."""

    @property
    def event(self) -> str:
        return f"world.{self.what}"

    @property
    def alters_the_truth(self) -> bool:
        return self.what not in ("pause", "repeat")


_EVENTS: dict[type[Note], str] = {
    Warned: "warning",
    FaultInjected: "fault.injected",
    UsageReported: "model.usage",
    ReplayFinished: "replay.finished",
    OffRecording: "replay.off_recording",
    RunEnded: "run.end",
}
NOTES = (*_EVENTS, WorldEvent)


def note_of(event: str, fields: dict[str, Any]) -> Note:
    """The note that has this `event` and these `fields`."""
    if event.startswith("world."):
        fields = {"what": event.removeprefix("world."), "story": None, **fields}
        return WorldEvent(**fields)
    return next(kind for kind, name in _EVENTS.items() if name == event)(**fields)
