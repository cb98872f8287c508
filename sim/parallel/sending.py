"""Sending work to a worker, and the two ways in which that fails.

Work travels as a plain pickle, which names a function and does not copy it. loky and dask could copy a function made
in a test, but then its checks would look at copies of the test's fakes.
"""

import pickle
from typing import Any

from relevo.schemas.errors import InputError

MAX_TRIES = 3


class Unsendable(Exception):
    """Work that cannot be pickled here, or cannot be unpickled in a worker."""


def pickled(work: object) -> bytes:
    try:
        return pickle.dumps(work)
    except Exception as error:  # A `__reduce__` may raise anything.
        raise Unsendable(str(error)) from None


def unpickled(work: bytes) -> Any:
    try:
        return pickle.loads(work)
    except Exception as error:
        raise Unsendable(str(error)) from None


def keeps_dying(where: str) -> InputError:
    return InputError(
        f"{where}: a worker died {MAX_TRIES} times or more on the same runs; "
        "look for a tool that exits the process or runs out of memory, or watch it happen with --jobs 1"
    )
