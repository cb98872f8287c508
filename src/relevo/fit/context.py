"""Estimating the model's parameters for one context, from its requests.

A simulated context only grows. A real one also loses a little, such as old thinking, so its sizes are replaced by the
rising series that is closest to them. That keeps their sum, which is what the cache's reads are charged on.

The parameters are rates over the whole context, weighted by tokens:

    prefix.tokens   the first request without its prompt, or as much of it as was cached already
    prefix.cached   the share of the prefix that requests to a cold cache read
    cache.lifetime  that of the tier used most, or longer if hits show it
    cache.write     the mean price of a token that was not read: uncached, or written on either tier
    cache.miss      the tokens written again for no reason that the model knows, as a share of those that were warm
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from relevo.fit.draft import elapsed
from relevo.fit.requests import CHARS_PER_TOKEN, Request, Usage
from relevo.schemas.decision import DEFAULT_CACHE, Cache
from relevo.schemas.world import Prefix, SessionModel

_HOURLY = Cache(lifetime=3600, write=2)
_LEAST_KEPT = 0.7
"""A context that falls below this share of its size has been replaced."""
_TIMING_ERROR_S = 0.01


class FittedContext(NamedTuple):
    """A context's parameters, and the tokens that each of its requests adds."""

    model: SessionModel
    growth: list[int]
    prefix_tokens: int


def split_contexts(requests: Sequence[Request]) -> list[list[Request]]:
    contexts = [[requests[0]]]
    for before, request in pairwise(requests):
        if request.follows_compaction or request.usage.size < _LEAST_KEPT * before.usage.size:
            contexts.append([])
        contexts[-1].append(request)
    return contexts


def fit_context(requests: Sequence[Request], known_prefix: int | None) -> FittedContext:
    """`known_prefix` is that of the agent's first context, unless this is it."""
    usages = [request.usage for request in requests]
    sizes = _rising([usage.size for usage in usages])
    prefix = sizes[0] - requests[0].prompt_chars // CHARS_PER_TOKEN
    if known_prefix is not None:
        prefix = min(prefix, known_prefix)
    prefix = min(max(prefix, usages[0].read), sizes[0])

    total = Usage(*map(sum, zip(*usages, strict=True)))
    gaps = [elapsed(before.sent_at, request.sent_at) for before, request in pairwise(requests)]
    lifetime = _lifetime(_HOURLY if 2 * total.hourly > total.written else DEFAULT_CACHE, gaps, usages, prefix)
    cold, warm_sizes, expired = [usages[0]], [], 0
    for gap, size_before, usage in zip(gaps, sizes, usages[1:], strict=False):
        if gap <= lifetime:
            warm_sizes.append(size_before)
        else:
            cold.append(usage)
            expired += size_before - prefix

    not_read = total.uncached + total.written
    beyond_prefix = not_read - (sizes[-1] - prefix) - expired
    cold_prefixes = len(cold) * prefix
    prefixes_written = min(cold_prefixes - sum(min(usage.read, prefix) for usage in cold), beyond_prefix)
    cached = 1 - _share(prefixes_written, cold_prefixes)
    missed, at_risk = beyond_prefix - prefixes_written, sum(warm_sizes) - len(warm_sizes) * prefix * cached
    miss = _share(missed, at_risk)
    if missed > at_risk:  # The misses lost the prefix too, so it was not cached as often as it seemed.
        miss, cached = 1.0, _share(cold_prefixes + sum(warm_sizes) - beyond_prefix, len(usages) * prefix)
    model = SessionModel(
        prefix=Prefix(tokens=prefix, cached=round(cached, 4)),
        cache=Cache(lifetime=lifetime, write=round(_write_price(total), 3), miss=round(miss, 4)),
    )
    return FittedContext(model, [size - before for before, size in pairwise([prefix, *sizes])], prefix)


def _write_price(total: Usage) -> float:
    if not total.uncached + total.written:
        return DEFAULT_CACHE.write
    paid = total.uncached + (total.written - total.hourly) * DEFAULT_CACHE.write + total.hourly * _HOURLY.write
    return paid / (total.uncached + total.written)


def _lifetime(tier: Cache, gaps: Sequence[float], usages: Sequence[Usage], prefix: int) -> float:
    """Long enough for every hit on the context itself. The misses within that time count in `cache.miss`."""
    lifetime = tier.lifetime
    for gap, (before, usage) in zip(gaps, pairwise(usages), strict=True):
        if gap > lifetime and 2 * (usage.read - prefix) > max(0, before.size - prefix):
            lifetime = round(gap + _TIMING_ERROR_S, 3)
    return lifetime


def _rising(sizes: Sequence[int]) -> list[int]:
    """Isotonic regression, by pooling adjacent violators."""
    pools: list[tuple[int, int]] = []
    for total in sizes:
        count = 1
        while pools and pools[-1][0] * count > total * pools[-1][1]:
            earlier_total, earlier_count = pools.pop()
            total, count = total + earlier_total, count + earlier_count
        pools.append((total, count))
    return [round(total / count) for total, count in pools for _ in range(count)]


def _share(part: float, whole: float) -> float:
    return min(1.0, max(0.0, part / whole)) if whole > 0 else 0.0
