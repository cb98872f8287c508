"""Chooses the lines of a summary, when there are more than it has room for."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Bid(NamedTuple):
    """How much one line is wanted."""

    rank: int
    """Lines of a lower rank are taken first."""
    section: Hashable
    """Within a rank the sections take turns, so a long section cannot crowd out a short one."""


def fit_lines(bids: Mapping[T, Bid], room: int) -> list[T]:
    """The `room` lines that win, the most wanted first. Of lines with equal bids, the earlier in `bids` wins."""
    turns: Counter[Bid] = Counter()
    order = {}
    for line, bid in bids.items():
        order[line] = bid.rank, turns[bid]
        turns[bid] += 1
    return sorted(order, key=order.__getitem__)[: max(0, room)]
