"""The state behind `relevo.Session`.

A store has one writer, but a program may have many sessions. So the sessions of one process that name the same store
share one state, and the store stays open until the last of them is closed or collected.
"""

from __future__ import annotations

import os
import threading
import warnings
import weakref
from contextlib import ExitStack

from relevo.agents.runtime.host import start_real_clock
from relevo.agents.runtime.run import open_store
from relevo.agents.runtime.working_folder import check_working_folder
from relevo.agents.session import FileVersions, Lifecycle, check_version, distrust_unchecked, is_file_version
from relevo.agents.state import LockedState
from relevo.schemas.decision import Limits

_open_stores: dict[tuple[int, str], SharedState] = {}
"""By process and path. A forked process must not use its parent's connection."""
_opening = threading.RLock()


class SharedState:
    """A state, with the store that keeps it if there is one."""

    def __init__(self, store: str | os.PathLike[str] | None) -> None:
        self.users = 0
        self.files = FileVersions([store])
        self._writer = None
        with ExitStack() as stack:
            if store is not None:
                self._writer = stack.enter_context(open_store(store, Limits(), simulated=False, hashes_files=True))
            state = LockedState(start_real_clock(self._writer.stored if self._writer else None))
            if self._writer:
                self._writer.attach(state, halt=None)
                check_working_folder(state, self._writer.stored, self.files)
                distrust_unchecked(state)
            self._stack = stack.pop_all()
        self.lifecycle = Lifecycle(state)

    def update(self) -> None:
        """Takes in what people have asked for from outside, and what has changed on disk."""
        state = self.lifecycle.state
        with state.transaction.lock:
            if self._writer:
                self._writer.apply_requests()
            for source, version in state.ledger.watched_versions().items():
                if is_file_version(version):  # A coordinator with its own `versions` may have used the store.
                    check_version(state, source, self.files(source))
        while self.files.warnings:
            warnings.warn(self.files.warnings.popitem()[0], stacklevel=4)

    def close(self) -> None:
        self.lifecycle.state.seal()
        self._stack.close()
        for message in self._writer.warnings() if self._writer else ():
            warnings.warn(message, stacklevel=2)


class Lease:
    """One use of a shared state, by a session and all that come from it."""

    def __init__(self, store: str | os.PathLike[str] | None) -> None:
        key = (os.getpid(), os.path.realpath(store)) if isinstance(store, str | os.PathLike) and store else None
        with _opening:
            self.shared = (key and _open_stores.get(key)) or SharedState(store)
            self.shared.users += 1
            if key:
                _open_stores[key] = self.shared
        self.release = weakref.finalize(self, _release, self.shared, key)


def _release(shared: SharedState, key: tuple[int, str] | None) -> None:
    with _opening:
        shared.users -= 1
        if key and shared.users == 0 and key[0] == os.getpid():
            del _open_stores[key]
            shared.close()
