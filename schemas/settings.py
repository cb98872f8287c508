"""The settings of a run, whether its tasks are scripts or Python, and the rules for task ids."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, PositiveInt, model_validator

from relevo.schemas.decision import Action, Limits
from relevo.schemas.duration import Duration
from relevo.schemas.errors import InputError
from relevo.schemas.fault import FaultSpec
from relevo.schemas.outcome import ErrorKind, Status
from relevo.schemas.validation import Strict, explained
from relevo.schemas.world import Model

DEFAULT_TIMEOUT_S = 600.0
DEFAULT_MAX_ATTEMPTS = 3
DEFAULT_MAX_ROUNDS = 1000
_PRICES = ("model.cache.", "model.prefix.", "model.output.price.", "model.sessions.")


def ancestry(path: str) -> list[str]:
    """The path of each task above the one at `path`, from the top, and then its own."""
    parts = path.split("/")
    return ["/".join(parts[:depth]) for depth in range(1, len(parts) + 1)]


def check_task_id(name: object) -> str:
    """`name`, if it can stand in a task's path."""
    if not isinstance(name, str) or not name or "/" in name or not name.isprintable():
        raise InputError(f"{name!r} cannot be a task's id; use printable text without '/', which separates subtasks")
    return name


Name = Annotated[str, Field(min_length=1)]


class Event(Strict):
    """Something that happens in the world: one time, and one of pause, change, refute and revert."""

    after_round: PositiveInt | None = None
    at: Duration | None = None
    pause: Duration | None = None
    """Time that passes before the next round."""
    change: Name | None = None
    """A source that changes."""
    refute: Name | None = None
    """The key of a claim that turns out to be false."""
    revert: Name | None = None
    """The key of a decision that is taken back."""
    why: str = ""
    flagged: bool = True
    """False hides the event from the engine."""

    @model_validator(mode="after")
    def _is_one_thing_at_one_time(self) -> Self:
        if (self.after_round is None) == (self.at is None):
            raise InputError("an event happens at one time; give it either after_round or at")
        if [self.pause, self.change, self.refute, self.revert].count(None) != 3:
            raise InputError("an event is one thing; give it exactly one of pause, change, refute and revert")
        return self


class Expect(Strict):
    """What must be true of the run. Each list names keys that must be among the summary's."""

    status: Status | None = None
    correct: bool | None = None
    confirmed: tuple[Name, ...] = ()
    hypotheses: tuple[Name, ...] = ()
    discarded: tuple[Name, ...] = ()
    pending: tuple[Name, ...] = ()
    decisions: dict[str, Action] = Field(default={})
    """By task's path, an action that is decided for it at least once."""
    errors: dict[str, ErrorKind] = Field(default={})
    """By task's path, a kind of error that at least one of its attempts ends with."""


class Settings(Strict):
    """All of a scenario but its tasks. Python agents are simulated under the same settings."""

    name: str = ""
    description: str = ""
    goal: str = ""
    constraints: tuple[str, ...] = ()
    """Rules that no summary drops."""
    policy: Limits = Limits()
    model: Model = Model()
    max_rounds: PositiveInt = DEFAULT_MAX_ROUNDS
    max_concurrency: PositiveInt | None = None
    """How many attempts may run at once."""
    max_tokens: PositiveInt | None = None
    """The run stops when its model requests have added this many tokens."""
    events: tuple[Event, ...] = ()
    faults: tuple[FaultSpec, ...] = ()
    expect: Expect = Expect()


def with_changes(settings: Settings, changes: Mapping[str, object]) -> Settings:
    """`settings` with some of them changed, each named by a dotted key such as `model.trust_stale`."""
    if not isinstance(changes, Mapping):
        raise InputError(f'`settings` is a {type(changes).__name__}; give a dict, such as {{"policy.max_age": "1h"}}')
    for key, value in changes.items():
        try:
            with explained(Settings):
                settings = Settings(**_with_value(dict(settings), str(key).split("."), value))
        except InputError as error:
            raise InputError(f"cannot set {key}: {error}") from None
    return settings


def simulated_keys(changes: Mapping[str, object], above: str = "") -> Iterator[str]:
    """The dotted keys among `changes` that a real run cannot honour. Of `model`, it takes only the prices."""
    for name, value in changes.items():
        key = f"{above}{name}"
        if isinstance(value, Mapping):
            yield from simulated_keys(value, f"{key}.")
        elif key.partition(".")[0] in ("model", "events", "expect") and not f"{key}.".startswith(_PRICES):
            yield key


def _with_value(fields: Mapping[str, Any], path: list[str], value: object) -> dict[str, Any]:
    key, *rest = path
    inner = fields.get(key)
    if rest:
        value = _with_value(dict(inner) if isinstance(inner, BaseModel | dict) else {}, rest, value)
    return {**fields, key: value}
