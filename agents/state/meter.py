"""What a run's model requests cost, given a prompt cache."""

from relevo.agents.state.journal import Journal
from relevo.agents.state.records import Spent
from relevo.schemas.decision import Cache


class Meter:
    """Each request pays for its whole context: the cache's read price while that is warm, else its write price."""

    def __init__(self, journal: Journal, cache: Cache) -> None:
        self.cache = cache
        self.tokens = 0
        self.cost = 0.0
        self._lifetime_s, self._read, self._write = cache.lifetime, cache.read, cache.write
        journal.on(Spent, self._on_spent)

    def _on_spent(self, spent: Spent) -> None:
        session = spent.session
        is_warm = spent.t - session.cached_at <= self._lifetime_s
        self.cost += session.tokens * (self._read if is_warm else self._write) + spent.tokens * self._write
        self.tokens += spent.tokens
        session.tokens += spent.tokens
        session.cached_at = session.active_at = spent.t
