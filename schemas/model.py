"""The parameters of the simulated world and of its agents."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from relevo.schemas.duration import Duration
from relevo.schemas.strict import Strict

Probability = Annotated[float, Field(ge=0, le=1)]


class Cache(Strict):
    """The prompt cache. Prices are multiples of an uncached input token's."""

    lifetime: Duration = 300
    """How long a cached prefix lives. Reading it starts the time again."""
    write: NonNegativeFloat = 1.25
    read: NonNegativeFloat = 0.1


class Model(Strict):
    """How the simulated world and its agents behave. The defaults involve no chance."""

    trust_stale: Probability = 1
    """The chance that an agent goes on believing a retracted claim that is still in its context."""
    summary_tokens: NonNegativeInt = 600
    """What a summary adds to the context of the session that starts from it."""
    cache: Cache = Cache()
