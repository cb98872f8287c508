"""What the lifecycle engine is told, and what it answers."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt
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


class Limits(Strict):
    """When a session is too old, too large or too dear to go on."""

    max_age: Duration = DEFAULT_MAX_AGE_S
    max_context_tokens: NonNegativeInt = DEFAULT_MAX_CONTEXT_TOKENS
    restart_tokens: Tokens | None = None
    """For `cost-aware`: what a fresh session is expected to take in, in place of the policy's own estimate."""
    reread: Probability = 0.3
    """For `cost-aware`: the share of the sources that it drops which a session is expected to read again."""
    requests_ahead: Annotated[int, Field(ge=1, le=10**6)] = 3
    """For `cost-aware`: how many model requests are expected before the next decision."""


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
