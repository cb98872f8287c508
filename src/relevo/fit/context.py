"""Estimates the model's parameters for one context, from its requests.

A simulated context only grows. A real one also loses a little, such as old thinking, so its sizes are replaced by the
rising series that is closest to them. That keeps their sum, which is what the cache's reads are charged on.

The parameters are rates over the whole context, weighted by tokens:

    prefix.tokens   the first request without its prompt, or as much of it as was cached already
    prefix.cached   the share of the prefix that requests to a cold cache read
    cache.lifetime  that of the tier used most, or longer if hits show it
    cache.write     the mean price of a token that was not read: uncached, or written on either tier
    cache.miss      the tokens written again for no reason that the model knows, as a share of those that were warm
    cache.read      the published price, or less if some steps made no request, since a simulation prices each as one
"""

from collections.abc import Sequence
from itertools import pairwise

from relevo.claude_code.transcript.rows import Bill
from relevo.fit.work import SeenContext, SeenStep
from relevo.schemas.decision import Cache
from relevo.schemas.world import Prefix, SessionModel

_HOURLY = Cache(lifetime=3600, write=2)
_TIMING_ERROR_S = 0.01


def fit_context(
    context: SeenContext, steps: Sequence[SeenStep], times: Sequence[float], prices: Cache, max_prefix: int | None
) -> tuple[SessionModel, list[int]]:
    """A context's parameters, and the tokens that each step adds. `times` are when a simulation runs the steps."""
    gaps = [later - earlier for earlier, later in pairwise(times)]
    bills, sizes = _bills(context, steps, gaps, prices.lifetime)
    sizes = _rising(sizes)
    prefix = min(sizes[0] - steps[0].tokens, sizes[0] if max_prefix is None else max_prefix)
    prefix = min(max(prefix, bills[0].read), sizes[0])

    total = Bill(*map(sum, zip(*bills, strict=True)))
    lifetime = _lifetime((_HOURLY if 2 * total.hourly > total.written else prices).lifetime, gaps, bills, prefix)
    cold, warm_sizes, expired = [bills[0]], [], 0
    for gap, size_before, bill in zip(gaps, sizes, bills[1:], strict=False):
        if gap <= lifetime:
            warm_sizes.append(size_before)
        else:
            cold.append(bill)
            expired += size_before - prefix

    not_read = total.uncached + total.written
    beyond_prefix = not_read - (sizes[-1] - prefix) - expired
    cold_prefixes = len(cold) * prefix
    prefixes_written = min(cold_prefixes - sum(min(bill.read, prefix) for bill in cold), beyond_prefix)
    cached = 1 - _share(prefixes_written, cold_prefixes)
    missed, at_risk = beyond_prefix - prefixes_written, sum(warm_sizes) - len(warm_sizes) * prefix * cached
    miss = _share(missed, at_risk)
    if missed > at_risk:  # The misses lost the prefix too, so it was not cached as often as it seemed.
        miss, cached = 1.0, _share(cold_prefixes + sum(warm_sizes) - beyond_prefix, len(bills) * prefix)
    paid = total.uncached + (total.written - total.hourly) * prices.write + total.hourly * _HOURLY.write
    read = prices.read * (_share(total.read, sum(sizes) - not_read) if sum(sizes) > not_read else 1)
    write = paid / not_read if not_read else prices.write
    cache = Cache(lifetime=lifetime, write=round(write, 3), read=round(read, 4), miss=round(miss, 4))
    model = SessionModel(prefix=Prefix(tokens=prefix, cached=round(cached, 4) if prefix else 0), cache=cache)
    return model, [size - before for before, size in pairwise([prefix, *sizes])]


def _bills(
    context: SeenContext, steps: Sequence[SeenStep], gaps: Sequence[float], lifetime: float
) -> tuple[list[Bill], list[int]]:
    """Each step's bill, and the context's size after it. Where no bill was given, the cache is taken to be perfect."""
    bills, sizes = [], []
    size, cached = context.prefix, context.prefix if context.is_fork else 0
    for step, gap in zip(steps, [0, *gaps], strict=True):
        bill, cached = step.bill or Bill(), cached if gap <= lifetime else 0
        size = bill.size or size + step.tokens
        if step.bill is not None:
            bill, cached = bill if bill.size else bill._replace(written=size - cached, read=cached), size
        bills.append(bill)
        sizes.append(size)
    return bills, sizes


def _lifetime(lifetime: float, gaps: Sequence[float], bills: Sequence[Bill], prefix: int) -> float:
    """Long enough for every hit on the context itself. The misses within that time count in `cache.miss`."""
    for gap, (before, bill) in zip(gaps, pairwise(bills), strict=True):
        if gap > lifetime and 2 * (bill.read - prefix) > max(0, before.size - prefix):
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
