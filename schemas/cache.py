"""The prompt cache's terms."""

from typing import Annotated

from pydantic import Field

from relevo.schemas.duration import Duration
from relevo.schemas.strict import Strict

Factor = Annotated[float, Field(ge=0, le=10**6)]


class Cache(Strict):
    """The prompt cache. Prices are multiples of an uncached input token's."""

    lifetime: Duration = 300
    """How long a cached prefix lives. Reading it starts the time again."""
    write: Factor = 1.25
    read: Factor = 0.1


DEFAULT_CACHE = Cache()
