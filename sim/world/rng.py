"""Chance that depends only on a seed and on what it decides, so that two policies meet the same events."""

import hashlib
import math
from statistics import NormalDist

from relevo.schemas.world import Spread

_z_of = NormalDist().inv_cdf
_Z90, _Z99 = _z_of(0.9), _z_of(0.99)
_DAY_S = 86400


class KeyedRng:
    """Each draw is a hash of the seed and a key, so it does not depend on the draws before it."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def draw(self, *key: object) -> float:
        """A number from 0 up to 1."""
        digest = hashlib.blake2b(repr((self._seed, key)).encode(), digest_size=6).digest()
        return int.from_bytes(digest) / 2**48

    def happens(self, chance: float, *key: object) -> bool:
        """What happens at one chance happens at every higher one too, which keeps a sweep's curve smooth."""
        return chance >= 1 or (chance > 0 and self.draw(*key) < chance)

    def happens_within(self, seconds: float, times_a_day: float, *key: object) -> bool:
        """Whether something that may come at any moment comes at least once."""
        return self.happens(-math.expm1(-times_a_day * seconds / _DAY_S), *key)

    def duration(self, spread: Spread, *key: object) -> float:
        if not spread.p90:
            return spread.median
        z = _z_of(min(max(self.draw(*key), 0.01), 0.99))
        if z <= _Z90 or spread.p99 is None:
            return spread.median * math.pow(spread.p90 / spread.median, z / _Z90)
        return spread.p90 * math.pow(spread.p99 / spread.p90, (z - _Z90) / (_Z99 - _Z90))
