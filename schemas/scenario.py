"""A scenario: tasks made of scripted steps, with the settings to run them under."""

from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator
from pydantic.dataclasses import dataclass

from relevo.schemas.decision import Tokens
from relevo.schemas.duration import Duration
from relevo.schemas.errors import InputError, NestedInputError
from relevo.schemas.settings import DEFAULT_MAX_ATTEMPTS, DEFAULT_TIMEOUT_S, Name, Settings, check_task_id
from relevo.schemas.validation import STRICT, Strict


# Not a model, since there may be a million: this takes a fifth of the memory, and is quicker to read.
@dataclass(frozen=True, slots=True, config=STRICT)
class Step:
    """One tool call, and the claim that comes of it."""

    tool: Name
    source: Name | None = None
    """What the call reads, or changes if it is an effect, such as file:auth.py."""
    takes: Duration = 1
    tokens: Tokens = 200
    """What the step adds to the context."""
    output: Tokens | None = None
    """What the model writes in it, if not `model.output.tokens`. This has a price, and adds nothing to `tokens`."""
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
    read_only: bool = False
    """Relevo may repeat the call by itself, once its source has changed."""

    @property
    def key(self) -> str | None:
        """The key of its claim, of whatever kind."""
        return self.confirms or self.supposes or self.decides

    @model_validator(mode="after")
    def _writes_one_claim(self) -> Self:
        if bool(self.confirms) + bool(self.supposes) + bool(self.decides) > 1:
            raise InputError("a step writes one claim; keep one of confirms, supposes and decides, or split the step")
        if self.read_only and self.effect:
            raise InputError("a step cannot be both read_only and an effect; leave one out")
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
        own = [step.key for step in self.steps if step.key]
        below = [key for subtask in self.subtasks for key in subtask.all_keys]
        return tuple(dict.fromkeys(own + below))

    @model_validator(mode="after")
    def _has_one_kind_of_work(self) -> Self:
        if self.alternatives and (self.steps or self.subtasks):
            raise NestedInputError(
                f"task {self.id!r} has alternatives beside steps or subtasks; move those to a task that it comes after",
                ("alternatives",),
            )
        return self


class Scenario(Settings):
    """A simulation, as a YAML or JSON file describes it."""

    tasks: Annotated[tuple[Script, ...], Field(min_length=1)]
