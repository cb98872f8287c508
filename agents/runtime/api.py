"""All that a subagent can see and do."""

import inspect
import math
from collections.abc import Awaitable, Callable, Iterable
from datetime import timedelta
from functools import partial
from typing import Any, Literal, TypeVar

import anyio.lowlevel

from relevo.agents.calls.idempotency import call_effect
from relevo.agents.runtime.attempt import Attempt
from relevo.agents.runtime.task import Task, check_tasks, names
from relevo.agents.session.summary import summarize_session
from relevo.agents.state.copies import detached
from relevo.agents.state.ledger import public
from relevo.agents.state.records import Claim, Entry, Flag, Remembered, Scored, Spent
from relevo.agents.state.sessions import claims_in
from relevo.schemas import outcome
from relevo.schemas.decision import Action, FlagKind
from relevo.schemas.duration import parse_duration
from relevo.schemas.errors import InputError, unknown
from relevo.schemas.outcome import ClaimKind, Error, Outcome
from relevo.schemas.summary import Summary
from relevo.schemas.text import encodable

T = TypeVar("T")

_UNINTERRUPTED_CALLS = 100
_CALLS_PER_CHECKPOINT = 4


class Context:
    """A subagent's side of one attempt. What it records is in the ledger at once, and survives any failure after."""

    __slots__ = ("_attempt", "_calls", "_job", "_session", "_started", "_state", "_write")

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._calls = 0
        self._job = attempt.job
        self._started = attempt.started
        self._session = attempt.started.session
        self._state = attempt.coordinator.state
        self._write = attempt.coordinator.write

    @property
    def task(self) -> str:
        """The task's path."""
        return self._job.path

    @property
    def attempt(self) -> int:
        """Which attempt this is, from 1."""
        return self._started.attempt

    @property
    def action(self) -> Action | None:
        """How this attempt came by its session. None if the session is new."""
        return self._started.action

    @property
    def session(self) -> str:
        """The session's name."""
        return self._session.name

    @property
    def expects(self) -> tuple[str, ...]:
        """The keys that must be held or discarded for the task to be complete."""
        return self._attempt.task.expects

    @property
    def is_branch(self) -> bool:
        """Whether the task is one of several alternatives, so that its `score` counts."""
        return self._job.terms.branch

    @property
    def last_error(self) -> Error | None:
        """What ended the attempt before this one."""
        return self._job.outcome.error if self._job.outcome else None

    @property
    def summary(self) -> Summary:
        """What the agent may rely on now, what is ruled out and what is left. `summary.text` goes in a prompt."""
        return summarize_session(self._state, self._session, [self._job])

    @property
    def history(self) -> list[Any]:
        """What `remember` has added to this session: kept by a resume, copied by a fork, dropped by a fresh summary."""
        return self._session.history[:]

    @property
    def tokens(self) -> int:
        """The size of the session's context."""
        return self._session.tokens

    async def call(
        self,
        name: str,
        fn: Callable[..., Awaitable[T]],
        *args: Any,
        source: str | None = None,
        effect: bool | str = False,
        because: Iterable[str] | None = None,
        timeout: float | str | timedelta | None = None,
    ) -> T:
        """Runs `fn(*args)` as the tool `name`, and returns what it returns.

        `source` is what it reads or edits. An `effect` runs at most once: a repeat returns the first result. `because`
        names the premises that the call is made on.
        """
        attempt = self._attempt
        self._calls += 1
        if self._calls > _UNINTERRUPTED_CALLS and self._calls % _CALLS_PER_CHECKPOINT == 0:
            await anyio.lowlevel.checkpoint()  # Or no deadline could end a loop over a tool that never waits.
        if attempt.is_over or not _is_async(fn):
            await anyio.lowlevel.checkpoint()  # Or an agent that retries in a loop would never let go.
            self._check_running()
            raise TypeError(
                f"the tool {name!r} is not an async function; run a blocking one as "
                f"ctx.call({name!r}, anyio.to_thread.run_sync, fn, *args), and bind keywords with functools.partial"
            )
        name, source = encodable(name), None if source is None else encodable(source)
        premises = self._resolve(because) if because else ()
        timeout_s = None if timeout is None else parse_duration(timeout)
        result: T
        if effect:
            key = None if effect is True else encodable(effect)
            result = await call_effect(attempt, name, fn, args, key, source, premises, timeout_s)
        else:
            result = await attempt.run_call(attempt.begin_call(name, source, premises), fn, args, timeout_s)
        return result

    async def delegate(self, tasks: Iterable[Task]) -> list[Outcome]:
        """Runs subtasks side by side and returns an outcome for each, in order. A subtask's failure never raises."""
        await anyio.lowlevel.checkpoint()
        self._check_running()
        with self._attempt.tethered():
            return await self._attempt.coordinator.delegate(self._attempt, check_tasks(tasks))

    def confirm(self, key: str, text: str = "", because: Iterable[str] | None = None) -> None:
        """Records a finding. It rests on the sources and keys in `because`, or else on all the session's evidence."""
        self._claim(key, "finding", text, because)

    def suppose(self, key: str, text: str = "", because: Iterable[str] | None = None) -> None:
        """Records a hypothesis, which every summary marks as unverified."""
        self._claim(key, "hypothesis", text, because)

    def decide(self, key: str, text: str = "", because: Iterable[str] | None = None) -> None:
        """Records a decision."""
        self._claim(key, "decision", text, because)

    def drop(self, key: str, text: str = "", *, because: Iterable[str]) -> None:
        """Gives up on `key` without working on it, since a premise in `because` is discarded."""
        self._check_running()
        job = self._job
        premises = [entry for name in names(because) if (entry := self._state.ledger.discarded(name, job.line))]
        if not premises:
            raise InputError(f"cannot drop {key!r}, as none of its premises is discarded; refute it instead")
        self._write(Claim(job.path, self.attempt, None, job.line, encodable(key), "finding", encodable(text), premises))

    def refute(self, key: str, why: str = "") -> None:
        """Discards a claim as false, with all that rests on it."""
        self._flag("hypothesis_refuted", key, why)

    def revert(self, key: str, why: str = "") -> None:
        """Discards a decision, with all that rests on it."""
        self._flag("decision_reverted", key, why)

    def changed(self, source: str, why: str = "") -> None:
        """Makes all that rests on what has been seen of a source stale."""
        self._flag("file_changed", source, why)

    def knows(self, key: str) -> bool:
        """Whether the agent holds a claim under `key`, so that a retry can skip the work."""
        key = encodable(key)
        return key in self._state.ledger.claims and self._believed(key) is not None

    def get(self, key: str) -> outcome.Claim | None:
        """The claim that the agent holds under `key`."""
        claim = self._believed(encodable(key))
        return public(claim) if claim else None

    def retracted(self, key: str) -> Literal["stale", "discarded"] | None:
        """Whether `key` is discarded in this run, or stale in this session."""
        key = encodable(key)
        claim = self._state.sessions.find(self._session, key)
        if claim is not None and not claim.retractions:
            return None
        if self._state.ledger.discarded(key, self._job.line):
            return "discarded"
        return "stale" if claim else None

    def spend(self, tokens: int) -> None:
        """Counts a model request that adds `tokens` to the context."""
        if self._attempt.is_over or type(tokens) is not int or tokens < 0:
            self._check_running()
            raise InputError(f"cannot spend {tokens!r} tokens; give a whole number from 0")
        self._write(Spent(self._session, tokens))

    def remember(self, item: Any) -> None:
        """Adds an item, such as a message, to `history`. A store keeps it as JSON."""
        self._check_running()
        self._write(Remembered(self._session, detached(item)))

    def score(self, value: float) -> None:
        """Rates this branch. The complete branch with the highest score wins."""
        self._check_running()
        if not math.isfinite(value):
            raise InputError(f"{value!r} cannot be a score; give a finite number")
        self._write(Scored(self._job.path, float(value)))

    def _believed(self, key: str) -> Claim | None:
        """What is in the context is believed, unless the agent has itself retracted it in this attempt."""
        claim = self._state.sessions.find(self._session, key)
        if claim is not None:
            for flag in claim.retractions:
                if flag.by == self._job.path and flag.id > self._started.id:
                    return None
        return claim

    def _claim(self, key: str, kind: ClaimKind, text: str, because: Iterable[str] | None) -> None:
        if self._attempt.is_over:
            self._check_running()
        job, session = self._job, self._session
        premises = self._state.sessions.evidence(session) if because is None else self._resolve(because)
        self._write(Claim(job.path, job.attempts, session, job.line, encodable(key), kind, encodable(text), premises))

    def _flag(self, kind: FlagKind, target: str, why: str) -> None:
        self._check_running()
        target = encodable(target)
        line = "" if kind == "file_changed" else self._state.ledger.line_for_flag(target, self._job.line)
        self._write(Flag(kind, target, encodable(why), line, by=self._job.path))

    def _resolve(self, because: Iterable[str]) -> tuple[Entry, ...]:
        session, sessions = self._session, self._state.sessions
        premises: list[Entry] = []
        for name in (because,) if isinstance(because, str) else because:
            premises.append(
                session.observations.get(name) or sessions.find(session, name) or self._resolve_elsewhere(name)
            )
        return tuple(premises)

    def _resolve_elsewhere(self, name: str) -> Entry:
        """A fresh summary drops observations and retracted claims, but an agent may still name them."""
        if encodable(name) != name:
            return self._resolve([encodable(name)])[0]
        ledger = self._state.ledger
        source = ledger.sources.get(name)
        if entry := (source and source.latest) or ledger.retracted_entry(name, self._job.line):
            return entry
        known = [*self._session.observations, *(claim.key for claim in claims_in(self._session))]
        raise InputError(f"`because` names an {unknown('source or key', name, known)}")

    def _check_running(self) -> None:
        if self._attempt.is_over:
            raise RuntimeError(f"this attempt of {self.task} has ended; await all of its work before the body returns")


def _is_async(fn: Any) -> bool:
    code = getattr(fn, "__code__", None)
    if code is not None and code.co_flags & inspect.CO_COROUTINE:
        return True
    if isinstance(fn, partial):
        return _is_async(fn.func)
    candidates = (fn, inspect.unwrap(fn), type(fn).__call__) if callable(fn) else ()
    return any(map(inspect.iscoroutinefunction, candidates))
