"""What a call needs of a real run's store."""

from contextlib import AbstractContextManager
from typing import Protocol

import anyio


class Disk(Protocol):
    """Where the run's records are kept."""

    async def sync(self) -> None:
        """Waits until the records so far are on disk."""

    def not_counted_in(self, limit: anyio.CancelScope) -> AbstractContextManager[None]:
        """During the block, time for which the disk blocks the event loop does not count against `limit`."""
