"""What a model request costs, in uncached input tokens' worth.

A request whose provider reported its usage is priced by that report alone.

Any other request is modelled as the shared prefix, the session's context, and what it adds. A token costs the read
price if it is in the cache, and the write price if not. Whether it is there is partly chance. Nothing else depends on
that, so the price is the expected one, and nothing is drawn.
"""

from fnmatch import fnmatchcase
from typing import TypeVar

from relevo.agents.wire.providers.conversation import Usage
from relevo.schemas.decision import Cache
from relevo.schemas.world import Model, Prefix, SessionModel

T = TypeVar("T", Cache, Prefix)


class Prices:
    """The prices of one session. A cache is warm if a request has used it within its lifetime."""

    def __init__(self, cache: Cache, prefix: Prefix, output: float) -> None:
        self.lifetime_s, self.read, self.write, self.output = cache.lifetime, cache.read, cache.write, output
        self.miss, self.prefix_tokens = cache.miss, prefix.tokens
        self.warm_token = _expected(cache.miss, cache.write, cache.read)
        self.cold_prefix = prefix.tokens * _expected(prefix.cached, cache.read, cache.write)
        self.warm_prefix = _expected(cache.miss, self.cold_prefix, prefix.tokens * cache.read)

    def of_usage(self, usage: Usage) -> float:
        uncached = max(0, usage.input - usage.cache_read - usage.cache_write)
        return uncached + usage.cache_read * self.read + usage.cache_write * self.write + usage.output * self.output


class PriceList:
    """Finds a session's prices by its name."""

    def __init__(self, model: Model) -> None:
        def prices(own: SessionModel) -> Prices:
            return Prices(
                _overridden(model.cache, own.cache), _overridden(model.prefix, own.prefix), model.output.price
            )

        self._default = Prices(model.cache, model.prefix, model.output.price)
        self._named = {name: prices(own) for name, own in model.sessions.items()}

    def __getitem__(self, session: str) -> Prices:
        if session in self._named:
            return self._named[session]
        for pattern, prices in self._named.items():
            if fnmatchcase(session, pattern):
                return prices
        return self._default


def _overridden(general: T, own: T | None) -> T:
    return general.model_copy(update=own.model_dump(exclude_unset=True)) if own else general


def _expected(chance: float, then: float, otherwise: float) -> float:
    return chance * then + (1 - chance) * otherwise
