"""A session that no coordinator runs.

In the journal it is a task with a session of the same name. It has no attempt in progress, since nobody supervises it,
and so a process that dies leaves nothing to clean up. `outcome` writes a whole attempt, start and end at once.
"""

from collections.abc import Iterable

from relevo.agents.session.decisions import decide_on, resolve_policy
from relevo.agents.session.failure import diagnose
from relevo.agents.session.handle import SessionHandle, names
from relevo.agents.session.lifecycle import Lifecycle
from relevo.agents.session.outcomes import conclude
from relevo.agents.session.sources import check_version
from relevo.agents.state import OBSERVE, Call, ClaimRecord, Declared, Ended, Returned, Started
from relevo.schemas.decision import Decision, Limits, Policy
from relevo.schemas.errors import InputError
from relevo.schemas.outcome import ErrorKind, Outcome
from relevo.schemas.summary import Summary
from relevo.schemas.text import encodable


class StandaloneSession(SessionHandle):
    """The session called `name` in a state. It is opened if it is not there yet."""

    def __init__(self, lifecycle: Lifecycle, name: str) -> None:
        state = lifecycle.state
        task = state.tasks.by_path.get(name)
        if task and task.spec.session != name:
            raise InputError(f"{name!r} is a task; name its session, which is {task.spec.session!r}")
        with state.transaction:
            if task is None:
                state.write(Declared(name, name))
            session = state.sessions.by_name.get(name) or lifecycle.open(name)
        super().__init__(lifecycle, state.tasks.by_path[name], session)
        self._calls = 0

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

    def observe(self, source: str, version: object = None) -> None:
        """Records that the agent has read a source. A new `version` makes all that rests on the old one stale."""
        self._check_writable()
        source = encodable(source)
        seen = None if version is None else encodable(version)
        check_version(self._state, source, seen)
        self._record_call(OBSERVE, source, seen)

    def decision(self, alternatives: int = 0, policy: str | Policy = "default") -> Decision:
        """Whether to resume this session, fork it for so many `alternatives`, or start from a fresh summary."""
        self._update()
        return decide_on(self._state, self._session, resolve_policy(policy, Limits()), alternatives)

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

    def _update(self) -> None:
        """Brings the state up to date with the world outside, before an answer that depends on it."""

    def _check_writable(self) -> None:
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
