"""`relevo.Session`: the ledger and the lifecycle engine, for a program that has an orchestrator of its own.

In the journal it is a task with a session of the same name. It has no attempt in progress, since nobody supervises it,
and so a process that dies leaves nothing to clean up. `outcome` writes a whole attempt, start and end at once.
"""

import os
import warnings
from collections.abc import Iterable
from copy import copy
from typing import Self

from relevo.agents.runtime.shared_state import Lease
from relevo.agents.session import (
    Lifecycle,
    SessionHandle,
    check_version,
    conclude,
    decide_on,
    diagnose,
    names,
    resolve_policy,
    set_constraints,
    source_name,
)
from relevo.agents.state import OBSERVE, Call, ClaimRecord, Declared, Ended, Returned, RunBegan, SessionState, Started
from relevo.schemas.decision import Decision, Limits, Move, Policy
from relevo.schemas.errors import InputError
from relevo.schemas.outcome import ErrorKind, Outcome
from relevo.schemas.settings import check_task_id
from relevo.schemas.summary import Summary
from relevo.schemas.text import encodable


class Session(SessionHandle):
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
        self._lease = Lease(store)
        self._is_fork = self._is_closed = False
        self._last_move: Move = "resume"
        self._was_stale = False
        """Whether the last decision knew that the session holds something retracted."""
        self._calls = 0
        lifecycle = self._lease.shared.lifecycle
        try:
            with lifecycle.state.transaction.lock:
                session = _open(lifecycle, name)
                super().__init__(lifecycle, lifecycle.state.tasks.by_path[name], session)
                self._state.write(began)
                self._update()
                set_constraints(self._state, rules)
        except BaseException:
            self._lease.release()
            raise

    @property
    def name(self) -> str:
        """The name that `relevo session` knows it by. A fork's starts with its parent's, as in `debug/try-cache`."""
        return self._session.name

    @property
    def summary(self) -> Summary:
        """What the agent may rely on now, what is ruled out and what is left. `summary.text` goes in a prompt."""
        self._update()
        above = list(self._task.ancestry())[::-1]
        beside = [task for task in list(self._state.tasks.by_path.values()) if task.spec.session == self.name]
        tasks = [task for task in beside if task not in above] + above
        return self._lifecycle.summarizer.summarize(self._session, tasks)

    def observe(self, source: str | os.PathLike[str], version: object = None) -> None:
        """Records that the agent has read a source. A `file:` is hashed now, and any other source takes a `version`."""
        source = source_name(source)
        if source.startswith("file:") and version is not None:
            raise InputError(f"{source} is hashed from disk; leave out `version`, or choose another prefix")
        self._check_writable()
        files = self._lease.shared.files
        if version is None:
            files.locate(source)
        seen = files(source) if version is None else encodable(version)
        check_version(self._state, source, seen)
        self._record_call(OBSERVE, source, seen)

    def decision(self, alternatives: int = 0, policy: str | Policy = "default") -> Decision:
        """Whether to resume this session, fork it for so many `alternatives`, or start from a fresh summary."""
        self._update()
        decision = decide_on(self._state, self._session, resolve_policy(policy, Limits()), alternatives)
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
        return self._replaced("rewind")

    def fresh(self) -> Self:
        """A session in the place of this one, with its valid claims and none of its history or tokens."""
        return self._replaced("fresh_summary")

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
            whole = self._lifecycle.fork(self._session, path)
            must_start_afresh = whole.record in state.ledger.retractions and self._last_move != "rewind"
            fork._session = self._lifecycle.follow(whole, "fresh_summary" if must_start_afresh else self._last_move)
        fork._task = state.tasks.by_path[path]
        fork._is_fork, fork._last_move, fork._was_stale = True, "resume", False
        return fork

    def outcome(
        self, error: BaseException | None = None, expects: Iterable[str] = (), *, tool: str | None = None
    ) -> Outcome:
        """Ends an attempt, and gives all that the session has found. The session can go on afterwards.

        `error` is what ended it, and `tool` the tool that raised that. `expects` names the keys that it must have.
        """
        self._check_writable()
        if not isinstance(error, BaseException | None):
            raise InputError(f"the error is a {type(error).__name__}; give the exception itself, or None")
        self._update()
        state, task, keys = self._state, self._task, names(expects)
        failure = None if error is None else diagnose(error, [])
        with state.transaction:
            if keys != tuple(task.spec.expects):
                state.write(Declared(task.path, self.name, keys, task.spec.after, task.spec.branch))
            state.write(Started(task.path, task.attempts + 1, self._session.record))
            if failure and tool:
                failure = failure._replace(call=self._record_call(encodable(tool), error=failure.kind))
            outcome = conclude(state, task, failure, [], open_branches=False)
            state.write(Ended(outcome))
        return outcome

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

    def _replaced(self, move: Move) -> Self:
        self._check_writable()
        self._update()
        new = copy(self)
        new._last_move, new._was_stale = "resume", False
        with self._state.transaction:
            new._session = self._lifecycle.follow(self._session, move)
        return new

    def _update(self) -> None:
        """Looks at the world outside, before an answer that depends on it. A closed session keeps what it held."""
        if self._lease.release.alive:
            self._lease.shared.update()

    def _warn(self, message: str) -> None:
        warnings.warn(f"{self.name} {message}", stacklevel=4)

    def _check_writable(self) -> None:
        if self._is_closed or not self._lease.release.alive:
            raise InputError(f"the session {self.name!r} is closed; use it inside its `with` block, or open it again")
        if self._state.sessions.by_name[self.name] is not self._session:
            raise InputError(f"the session {self.name!r} has been replaced; use the one that fresh() or rewind() gave")

    def _believes(self, claim: ClaimRecord) -> bool:
        return claim not in self._state.ledger.retractions

    def _record_call(
        self, tool: str, source: str | None = None, version: str | None = None, error: ErrorKind | None = None
    ) -> Call:
        self._calls += 1
        call = Call(self._task.path, self._task.attempts, self._session.record, self._calls, tool, source, version)
        with self._state.transaction:
            self._state.write(call)
            self._state.write(Returned(call, error))
        return call


def _open(lifecycle: Lifecycle, name: str) -> SessionState:
    """The session of that name, which is made if it is not there yet."""
    state = lifecycle.state
    task = state.tasks.by_path.get(name)
    if "/" in name and name not in state.sessions.by_name:
        raise InputError(f"there is no session {name!r}; choose a name without '/', which marks a fork")
    if task and task.spec.session != name:
        raise InputError(f"{name!r} is a task; name its session, which is {task.spec.session!r}")
    with state.transaction:
        if task is None:
            state.write(Declared(name, name))
        return state.sessions.by_name.get(name) or lifecycle.open(name)


def _check_name(name: object, *, allow_fork: bool) -> None:
    parts = name.split("/") if allow_fork and isinstance(name, str) else [name]
    try:
        for part in parts:
            check_task_id(part)
    except InputError:
        raise InputError(f"{name!r} cannot be a session's name; use printable text without '/'") from None
