"""The parameters of the simulated world and of its agents."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from relevo.schemas.decision import DEFAULT_CACHE, Cache, Factor, Probability, Tokens
from relevo.schemas.duration import Duration, format_duration, parse_duration
from relevo.schemas.errors import InputError
from relevo.schemas.fault import FailureKind
from relevo.schemas.validation import Strict


class Spread(Strict):
    """A random duration: log-normal through the percentiles given, and never above the 99th."""

    median: Duration = 0
    p90: Duration | None = None
    """Left out, the duration is always the median."""
    p99: Duration | None = None
    """Left out, it follows from the other two."""

    @model_validator(mode="after")
    def _rises(self) -> Self:
        given = [seconds for seconds in (self.median, self.p90, self.p99) if seconds is not None]
        if self.p90 is None and self.p99 is not None:
            raise InputError("p99 needs a p90; add one")
        if given != sorted(given) or (self.p90 and self.median < 0.001):
            shown = ", ".join(map(format_duration, given))
            raise InputError(f"percentiles of {shown} will not do; keep 1ms <= median <= p90 <= p99")
        return self


Wait = Annotated[
    Spread,
    BeforeValidator(
        lambda value: value if isinstance(value, dict | Spread) else {"median": parse_duration(value)},
        json_schema_input_type=float | str | Spread,
    ),
]
"""A spread, or one duration that never varies."""


class Latency(Strict):
    """What each step takes on top of its own `takes`."""

    tool: Wait = Spread()
    model: Wait = Spread()


class Failures(Strict):
    """Tool calls that fail by chance. Each failure ends its attempt."""

    rate: Probability = 0
    tools: dict[str, Probability] = Field(default={})
    """By a tool's name, its rate in place of `rate`."""
    after_failure: Probability | None = None
    """The rate for a task's next call after one that failed. Above `rate`, errors come in bursts."""
    kinds: Annotated[
        tuple[FailureKind, ...],
        BeforeValidator(lambda value: (value,) if isinstance(value, str) else value),
        Field(min_length=1),
    ] = ("timeout", "crash", "rate_limit", "malformed")
    """Each is as likely as the next."""


class Mistakes(Strict):
    """Findings that are wrong, with no flag to say so. Their chance rises in a line with the context's length."""

    rate: Probability = 0
    """The chance in an empty context."""
    growth: Annotated[Factor, Field(ge=1)] = 2.96
    """How many times likelier a mistake is in a context of `at_tokens`."""
    at_tokens: PositiveInt = 113_000


class Prefix(Strict):
    """The system prompt and tools, which every request begins with."""

    tokens: Tokens = 0
    cached: Probability = 0
    """The chance that other work has left it in the cache, when the session's own requests have not."""


class Output(Strict):
    """What the model writes."""

    tokens: Tokens = 0
    """For each step that gives no `output` of its own."""
    price: Factor = 5


class SessionModel(Strict):
    """How some sessions differ from the rest. What is left out is as in the model."""

    prefix: Prefix | None = None
    cache: Cache | None = None


class Model(Strict):
    """How the simulated world and its agents behave. The defaults involve no chance."""

    latency: Latency = Latency()
    failures: Failures = Failures()
    pause: Wait = Spread()
    """The time between one round and the next."""
    drift: Factor = 0
    """How many times a day each source changes."""
    flagged: Probability = 1
    """The share of those changes that come with a flag."""
    false_flags: Factor = 0
    """How many times a day each source is flagged though it has not changed."""
    refuted: Probability = 0
    """The share of hypotheses that are refuted after the round that made them."""
    trust_stale: Probability = 1
    """The chance that an agent goes on believing a retracted claim that is still in its context."""
    reread: Probability = 0
    """The chance that an agent reads a claim's source before building on it, if the source is not in its context."""
    summary_tokens: Tokens = 600
    """What a summary adds to the context of the session that starts from it."""
    mistakes: Mistakes = Mistakes()
    salvage: bool = True
    """False has an agent report nothing until all its steps have run, so that a failure loses the attempt's work."""
    cache: Cache = DEFAULT_CACHE
    prefix: Prefix = Prefix()
    output: Output = Output()
    sessions: dict[str, SessionModel] = Field(default={})
    """By a session's name, or else by the first glob that matches it, such as `*/*` for subtasks."""


DEFAULT_MODEL = Model()
