"""`relevo.Session`: the ledger and the lifecycle engine, for a program that has an orchestrator of its own.

A store has one writer, but a program may have many sessions. So the sessions of one process that name the same store
share one state, and the store stays open until the last of them is closed or collected.
"""

from __future__ import annotations

import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from copy import copy
from typing import Self

from relevo.agents.runtime.host import start_real_clock
from relevo.agents.runtime.run import open_store
from relevo.agents.runtime.working_folder import check_working_folder
from relevo.agents.session import (
    FileVersions,
    Lifecycle,
    StandaloneSession,
    check_all_versions,
    distrust_unchecked,
    is_file_version,
    names,
    set_constraints,
    source_name,
)
from relevo.agents.state import Declared, LockedState, RunBegan, SessionState
from relevo.schemas.decision import Decision, Limits, Move, Policy
from relevo.schemas.errors import InputError
from relevo.schemas.settings import check_task_id
from relevo.schemas.text import encodable

_open_stores: dict[tuple[int, str], _SharedState] = {}
"""By process and path. A forked process must not use its parent's connection."""
_opening = threading.RLock()


class Session(StandaloneSession):
    """What one agent has seen and concluded, and whether it can go on from there. It needs no event loop.

    With a `store`, each record is on disk when its method returns, and the same `name` opens the session again later.
    """

    def __init__(
        self,
        name: str,
        *,
        goal: str = "",
        constraints: Iterable[str] = (),
        store: str | os.PathLike[str] | None = None,
    ) -> None:
        _check_name(name, allow_fork=True)
        began, rules = RunBegan(name, encodable(goal), "default", None), names(constraints)
        self._lease = _Lease(store)
        self._is_fork = self._is_closed = False
        self._last_move: Move = "resume"
        self._was_stale = False
        """Whether the last decision knew that the session holds something retracted."""
        try:
            lifecycle = self._lease.shared.lifecycle
            if "/" in name and name not in lifecycle.state.sessions.by_name:
                raise InputError(f"there is no session {name!r}; choose a name without '/', which marks a fork")
            with lifecycle.state.transaction.lock:
                super().__init__(lifecycle, name)
                lifecycle.state.write(began)
                self._update()
                set_constraints(lifecycle.state, rules)
        except BaseException:
            self._lease.release()
            raise

    def observe(self, source: str | os.PathLike[str], version: object = None) -> None:
        """Records that the agent has read a source. A `file:` is hashed now, and any other source takes a `version`."""
        source = source_name(source)
        if source.startswith("file:") and version is not None:
            raise InputError(f"{source} is hashed from disk; leave out `version`, or choose another prefix")
        if version is None:
            self._lease.shared.files.locate(source)
            version = self._lease.shared.files(source)
        super().observe(source, version)

    def decision(self, alternatives: int = 0, policy: str | Policy = "default") -> Decision:
        decision = super().decision(alternatives, policy)
        self._last_move = decision.move
        self._was_stale = self._session.record in self._state.ledger.retractions
        return decision

    def follow(self, decision: Decision) -> Self:
        """The session to go on in: this one, or one in its place. For alternatives, `fork` that once for each."""
        if not isinstance(decision, Decision):
            raise InputError(f"cannot follow {decision!r:.60}; give what `decision()` returned")
        if decision.move == "fresh_summary":
            return self.fresh()
        if decision.move == "rewind":
            return self.rewind()
        self._update()
        has_gone_stale = self._session.record in self._state.ledger.retractions and not self._was_stale
        return self.fresh() if has_gone_stale else self

    def rewind(self) -> Self:
        """A session in the place of this one, from its last valid point. With no such point, it is as `fresh`."""
        return self._replaced(self._lifecycle.rewind)

    def fresh(self) -> Self:
        """A session in the place of this one, with its valid claims and none of its history or tokens."""
        return self._replaced(self._lifecycle.refresh)

    def fork(self, name: str) -> Self:
        """A session that starts with what this one holds. From then on, neither sees the other's claims.

        It carries out the last `decision`, and never takes over what is retracted: it starts from a fresh summary then.
        """
        self._check_writable()
        _check_name(name, allow_fork=False)
        self._update()
        state, fork = self._state, copy(self)
        with state.transaction:
            path, number = f"{self.name}/{name}", 1
            while path in state.tasks.by_path:
                number += 1
                path = f"{self.name}/{name}-{number}"
            state.write(Declared(path, path, branch=True))
            fork._session = self._lifecycle.fork(self._session, path)
            if self._last_move == "rewind":
                fork._session = self._lifecycle.rewind(fork._session)
            elif self._last_move == "fresh_summary" or fork._session.record in state.ledger.retractions:
                fork._session = self._lifecycle.refresh(fork._session)
        fork._task = state.tasks.by_path[path]
        fork._is_fork, fork._last_move, fork._was_stale = True, "resume", False
        return fork

    def close(self) -> None:
        """Lets go of the store, for this session and all that came from it. Closing a fork closes only the fork."""
        self._is_closed = True
        if not self._is_fork:
            self._lease.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Session({self.name!r})"

    def _replaced(self, successor: Callable[[SessionState], SessionState]) -> Self:
        self._check_writable()
        self._update()
        new = copy(self)
        new._last_move, new._was_stale = "resume", False
        with self._state.transaction:
            new._session = successor(self._session)
        return new

    def _update(self) -> None:
        if not self._lease.release.alive:
            return  # What it held when it was closed can still be read.
        with self._state.transaction.lock:
            self._lease.shared.apply_requests()
            check_all_versions(self._state, self._version_now)
        pending = self._lease.shared.files.warnings
        while pending:
            warnings.warn(pending.popitem()[0], stacklevel=3)

    def _version_now(self, source: str) -> str | None:
        """A coordinator with its own `versions` may have used the store, and its versions are not hashes."""
        return self._lease.shared.files(source) if is_file_version(self._state.ledger.versions[source]) else None

    def _warn(self, message: str) -> None:
        warnings.warn(f"{self.name} {message}", stacklevel=4)

    def _check_writable(self) -> None:
        if self._is_closed or not self._lease.release.alive:
            raise InputError(f"the session {self.name!r} is closed; use it inside its `with` block, or open it again")
        super()._check_writable()


class _SharedState:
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

    def apply_requests(self) -> None:
        if self._writer:
            self._writer.apply_requests()

    def close(self) -> None:
        self.lifecycle.state.seal()
        self._stack.close()
        for message in self._writer.warnings() if self._writer else ():
            warnings.warn(message, stacklevel=2)


class _Lease:
    """One use of a shared state, by a session and all that come from it."""

    def __init__(self, store: str | os.PathLike[str] | None) -> None:
        key = (os.getpid(), os.path.realpath(store)) if isinstance(store, str | os.PathLike) and store else None
        with _opening:
            self.shared = (key and _open_stores.get(key)) or _SharedState(store)
            self.shared.users += 1
            if key:
                _open_stores[key] = self.shared
        self.release = weakref.finalize(self, _release, self.shared, key)


def _release(shared: _SharedState, key: tuple[int, str] | None) -> None:
    with _opening:
        shared.users -= 1
        if key and shared.users == 0 and key[0] == os.getpid():
            del _open_stores[key]
            shared.close()


def _check_name(name: object, *, allow_fork: bool) -> None:
    parts = name.split("/") if allow_fork and isinstance(name, str) else [name]
    try:
        for part in parts:
            check_task_id(part)
    except InputError:
        raise InputError(f"{name!r} cannot be a session's name; use printable text without '/'") from None
