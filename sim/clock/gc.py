"""Keeping Python's garbage collector out of a simulation's way."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG_OBJECTS = 500_000
_YOUNG_PASSES = 1000


@contextmanager
def rarer_collections() -> Iterator[None]:
    """A run keeps nearly all that it makes and frees it at the end, so looking for garbage often only costs time.

    Leaving the block sets off a walk over whatever is still alive, so hold it until the run's history is dropped.
    """
    before = gc.get_threshold()
    gc.set_threshold(max(before[0], _YOUNG_OBJECTS) if before[0] else 0, max(before[1], _YOUNG_PASSES), before[2])
    try:
        yield
    finally:
        gc.set_threshold(*before)
