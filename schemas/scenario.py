"""A scenario: tasks made of scripted steps, what happens around them, and what should come of it."""

from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator
from pydantic.dataclasses import dataclass

from relevo.schemas.decision import Action, Limits
from relevo.schemas.duration import Duration
from relevo.schemas.errors import InputError, NestedInputError
from relevo.schemas.fault import FaultSpec
from relevo.schemas.model import Model
from relevo.schemas.outcome import ErrorKind, Status
from relevo.schemas.strict import STRICT, Strict

DEFAULT_TIMEOUT_S = 600.0
DEFAULT_MAX_ATTEMPTS = 3
DEFAULT_MAX_ROUNDS = 1000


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


# Not a model, since there may be a million: this takes a fifth of the memory, and is quicker to read.
@dataclass(frozen=True, slots=True, config=STRICT)
class Step:
    """One tool call, and the claim that comes of it."""

    tool: Name
    source: Name | None = None
    """What the call reads, or changes if it is an effect, such as file:auth.py."""
    takes: Duration = 1
    tokens: Annotated[NonNegativeInt, Field(le=10**12)] = 200
    """What the step adds to the context."""
    confirms: Name | None = None
    """The key of the finding that it writes."""
    supposes: Name | None = None
    """The key of the hypothesis that it writes."""
    decides: Name | None = None
    """The key of the decision that it writes."""
    text: str = ""
    """The claim in words."""
    needs: tuple[Name, ...] = ()
    """The keys of the claims that it rests on."""
    effect: bool | Name = Field(default=False, union_mode="left_to_right")
    """True, or a key, if the call changes the world and must not run twice."""

    @property
    def key(self) -> str | None:
        """The key of its claim, of whatever kind."""
        return self.confirms or self.supposes or self.decides

    @model_validator(mode="after")
    def _writes_one_claim(self) -> Self:
        if bool(self.confirms) + bool(self.supposes) + bool(self.decides) > 1:
            raise InputError("a step writes one claim; keep one of confirms, supposes and decides, or split the step")
        return self


class Script(Strict):
    """A simulated subagent's task: steps and then subtasks, or alternatives."""

    id: Annotated[str, AfterValidator(check_task_id)]
    timeout: Annotated[Duration, Field(gt=0)] = DEFAULT_TIMEOUT_S
    """The time allowed for each attempt, subtasks and alternatives included."""
    max_attempts: PositiveInt = DEFAULT_MAX_ATTEMPTS
    after: tuple[Name, ...] = ()
    """The ids of the tasks beside it that must end first. It is handed their claims."""
    session: Name | None = None
    """The session to go on in. By default the task has its own."""
    steps: tuple[Step, ...] = ()
    subtasks: tuple["Script", ...] = ()
    """Tasks that run side by side once the steps are done."""
    alternatives: tuple["Script", ...] = ()
    """Competing approaches, in place of steps and subtasks."""
    score: float = 0
    """How good this alternative turns out to be. The highest complete one wins."""

    @cached_property
    def all_keys(self) -> tuple[str, ...]:
        """The keys that its steps and its subtasks write."""
        own = [key for step in self.steps if (key := step.key)]
        return tuple(dict.fromkeys(own + [key for subtask in self.subtasks for key in subtask.all_keys]))

    @model_validator(mode="after")
    def _has_one_kind_of_work(self) -> Self:
        if self.alternatives and (self.steps or self.subtasks):
            raise NestedInputError(
                f"task {self.id!r} has alternatives beside steps or subtasks; move those to a task that it comes after",
                ("alternatives",),
            )
        return self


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
    events: tuple[Event, ...] = ()
    faults: tuple[FaultSpec, ...] = ()
    expect: Expect = Expect()


class Scenario(Settings):
    """A simulation, as a YAML or JSON file describes it."""

    tasks: Annotated[tuple[Script, ...], Field(min_length=1)]
