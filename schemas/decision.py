"""What the lifecycle engine is told, and what it answers."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from pydantic.dataclasses import dataclass

from relevo.schemas.duration import Duration
from relevo.schemas.validation import Strict

Action = Literal["resume", "fork", "fresh_summary"]
Move = Literal["resume", "fork", "rewind", "fresh_summary"]
"""An action, with the fork that rewinds told apart."""
FlagKind = Literal["file_changed", "hypothesis_refuted", "decision_reverted"]

REWOUND = "rewound"
"""The reason code that makes a fork start from the last valid point."""
DEFAULT_MAX_AGE_S = 7 * 86400.0
DEFAULT_MAX_CONTEXT_TOKENS = 150_000

Factor = Annotated[float, Field(ge=0, le=10**6)]
Probability = Annotated[float, Field(ge=0, le=1)]
Tokens = Annotated[int, Field(ge=0, le=10**12)]


class Cache(Strict):
    """The prompt cache. Prices are multiples of an uncached input token's."""

    lifetime: Duration = 300
    """How long a cached prefix lives. Reading it starts the time again."""
    write: Factor = 1.25
    read: Factor = 0.1
    miss: Probability = 0
    """The chance that a request misses the cache though it comes in time."""


DEFAULT_CACHE = Cache()


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Forecast:
    """What a session's next attempt is likely to do, judged by the run so far. None means not seen yet."""

    tasks_left: PositiveInt = 1
    """The session's tasks that are not complete, with the one that is about to start."""
    requests: NonNegativeFloat | None = None
    """The model requests of an attempt, without those that read a dropped source again."""
    new_tokens: NonNegativeFloat = 0
    """What each of those adds to the context."""
    output_cost: NonNegativeFloat = 0
    """What the model's output costs in one request."""
    cache_miss: Probability = 0
    """The share of its context that a request has to pay for anew, though no pause came before it."""
    summary_tokens: NonNegativeInt | None = None
    needed_reads: Probability | None = None
    """The share of the session's sources that an attempt builds on."""
    needed_tokens: Probability | None = None
    """The same share, by tokens."""
    missing_reads: NonNegativeInt = 0
    """How often, in any session, an attempt has built on a source that its context lacked."""
    rereads: NonNegativeInt = 0
    """How often it then read that source again."""


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Signals:
    """All that a policy may know of a session."""

    age: Duration = 0
    """Seconds since the session's last activity."""
    flags: tuple[FlagKind, ...] = ()
    """The kinds of flag that have retracted something the session holds."""
    context_tokens: NonNegativeInt = 0
    overflowed: bool = False
    alternatives: NonNegativeInt = 0
    cache_warm: bool | None = None
    """Whether the prompt cache still holds the context. None if that is not known."""
    cache_write: Factor = DEFAULT_CACHE.write
    """The price of a token that is not in the cache yet, as a multiple of an uncached input token's."""
    cache_read: Factor = DEFAULT_CACHE.read
    prefix_tokens: NonNegativeInt = 0
    """The system prompt and tools that go with every request, if they are not in `context_tokens`."""
    reads: NonNegativeInt = 0
    """How many sources the session has read that are still valid."""
    read_tokens: NonNegativeInt | None = None
    """The tokens of those reads, which a fresh summary would drop. None if that is not known."""
    rewind_tokens: NonNegativeInt | None = None
    """The tokens that a rewind would keep. None if there is nothing to undo, or nothing valid to go back to."""
    rewind_read_tokens: NonNegativeInt = 0
    """How many of `read_tokens` a rewind would keep."""
    opening_tokens: NonNegativeInt = 0
    """The part of `context_tokens` that a fresh start sends again: the system prompt, the tools and a first message."""
    has_history: bool = False
    """The context has messages, of which a summary carries only the claims. A scripted agent's has none."""
    claims: NonNegativeInt = 0
    """How many claims were made in this context."""
    forecast: Forecast | None = None


class Limits(Strict):
    """When a session is too old, too large or too dear to go on."""

    max_age: Duration = DEFAULT_MAX_AGE_S
    max_context_tokens: NonNegativeInt = DEFAULT_MAX_CONTEXT_TOKENS
    restart_tokens: Tokens | None = None
    """For `cost-aware`: what a fresh session is expected to take in, in place of the policy's own estimate."""
    reread: Probability | None = None
    """For `cost-aware`: the share of the sources that it drops which an attempt reads again, if not measured."""
    requests_ahead: Annotated[int, Field(ge=1, le=10**6)] | None = None
    """For `cost-aware`: how many model requests an attempt makes, if not measured."""


class Reason(BaseModel):
    """One ground for a decision: a code for programs and a detail for people."""

    code: str
    detail: str = ""


class Decision(BaseModel):
    """How a session goes on. A policy gives the action and reasons; the coordinator fills in the rest."""

    task: str = ""
    action: Action
    reasons: list[Reason] = []
    branches: list[str] = []

    @property
    def move(self) -> Move:
        """The action, or "rewind" for a fork from the last valid point."""
        if self.action == "fork" and any(reason.code == REWOUND for reason in self.reasons):
            return "rewind"
        return self.action


Policy = Callable[[Signals], Decision]
