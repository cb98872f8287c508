"""Waiting for the disk without blocking the event loop.

The first task to wait runs the sync in a thread. Tasks that come meanwhile wait for it to end. If it began too early to
cover their commits, one of them runs the next, for them all. So a thousand tasks share a few syncs.
"""

import anyio
import anyio.to_thread

from relevo.agents.store.redo_log import RedoLog


class GroupCommit:
    """Shares the syncs of one log among the tasks of one event loop."""

    def __init__(self) -> None:
        self._sync_ended: anyio.Event | None = None
        """None if no sync is under way."""

    async def wait(self, log: RedoLog) -> None:
        """Returns when every commit made before the call is on disk."""
        wanted = log.size
        while log.synced < wanted:
            if self._sync_ended:
                await self._sync_ended.wait()
            else:
                await self._lead(log)

    async def _lead(self, log: RedoLog) -> None:
        self._sync_ended = ended = anyio.Event()
        try:
            # With the default limiter, it would queue behind the agents' blocking tools.
            await anyio.to_thread.run_sync(log.sync, limiter=anyio.CapacityLimiter(1))
        finally:
            self._sync_ended = None
            ended.set()
