"""What an agent can record in its session, and ask of it. `Context` and `Session` both build on this."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from relevo.agents.session.claims import public
from relevo.agents.session.lifecycle import Lifecycle
from relevo.agents.session.sources import source_name
from relevo.agents.state import ClaimRecord, Entry, Flag, Remembered, SessionState, Spent, TaskState, Warned
from relevo.agents.values import detached
from relevo.schemas.decision import FlagKind
from relevo.schemas.errors import InputError, unknown
from relevo.schemas.outcome import Claim, ClaimKind
from relevo.schemas.text import encodable


class SessionHandle(ABC):
    """One task's access to its session. What it records is in the ledger at once, and survives any failure after."""

    __slots__ = ("_lifecycle", "_session", "_state", "_task")

    def __init__(self, lifecycle: Lifecycle, task: TaskState, session: SessionState) -> None:
        self._lifecycle = lifecycle
        self._state = lifecycle.state
        self._task = task
        self._session = session

    @abstractmethod
    def _check_writable(self) -> None:
        """Raises if nothing more may be recorded through this handle."""

    @abstractmethod
    def _believes(self, claim: ClaimRecord) -> bool:
        """Whether a claim in the context counts as known."""

    @property
    def history(self) -> list[Any]:
        """What `remember` has added to this session: kept by a resume, copied by a fork, dropped by a fresh summary."""
        if self._session.has_lost_history:
            raise InputError(f"the store could not keep all the history of {self._session.name}; go on with fresh()")
        return self._session.history[:]

    @property
    def tokens(self) -> int:
        """The size of the session's context."""
        return self._session.tokens

    def confirm(
        self, key: str, text: str = "", because: Iterable[str] | None = None, *, replaces: bool = False
    ) -> None:
        """Records a finding. It rests on the sources and keys in `because`, or else on all that the session has seen.

        A refuted key stays refuted, unless `replaces` says that this is a new answer.
        """
        self._claim(key, "finding", text, because, replaces)

    def suppose(
        self, key: str, text: str = "", because: Iterable[str] | None = None, *, replaces: bool = False
    ) -> None:
        """Records a hypothesis, which every summary marks as unverified."""
        self._claim(key, "hypothesis", text, because, replaces)

    def decide(self, key: str, text: str = "", because: Iterable[str] | None = None, *, replaces: bool = False) -> None:
        """Records a decision."""
        self._claim(key, "decision", text, because, replaces)

    def refute(self, key: str, why: str = "") -> None:
        """Discards a claim as false, with all that rests on it. Unrelated claims under the same key stand."""
        self._flag("hypothesis_refuted", key, why)

    def revert(self, key: str, why: str = "") -> None:
        """Discards a decision, with all that rests on it."""
        self._flag("decision_reverted", key, why)

    def changed(self, source: str, why: str = "") -> None:
        """Makes all that rests on what has been seen of a source stale."""
        self._flag("file_changed", source_name(source), why)

    def knows(self, key: str) -> bool:
        """Whether the agent holds a claim under `key`, so that a retry can skip the work."""
        claim = self._state.sessions.find(self._session, encodable(key))
        return claim is not None and self._believes(claim)

    def get(self, key: str) -> Claim | None:
        """The claim that the agent holds under `key`."""
        claim = self._state.sessions.find(self._session, encodable(key))
        if claim is None or not self._believes(claim):
            return None
        return public(claim)

    def retracted(self, key: str) -> Literal["stale", "discarded"] | None:
        """Whether `key` is discarded in this run, or stale in this session."""
        key, ledger = encodable(key), self._state.ledger
        claim = self._state.sessions.find(self._session, key)
        if claim and claim not in ledger.retractions:
            return None
        if ledger.discarded(key, self._task):
            return "discarded"
        return "stale" if claim else None

    def spend(self, tokens: int) -> None:
        """Counts a model request that adds `tokens` to the context."""
        self._check_writable()
        if type(tokens) is not int or tokens < 0:
            raise InputError(f"cannot spend {tokens!r} tokens; give a whole number from 0")
        self._state.write(Spent(self._session.record, tokens))

    def remember(self, item: Any) -> None:
        """Adds an item, such as a message, to `history`. A store keeps it as JSON."""
        self._check_writable()
        self._state.write(Remembered(self._session.record, detached(item)))

    def _warn(self, message: str) -> None:
        self._state.write(Warned(f"{self._task.path} {message}", task=self._task.path))

    def _claim(
        self,
        key: str,
        kind: ClaimKind,
        text: str,
        because: Iterable[str] | None,
        replaces: bool,
        by_model: bool = False,
    ) -> None:
        self._check_writable()
        task, session, ledger = self._task, self._session, self._state.ledger
        key, text = encodable(key), encodable(text)
        if ledger.has_flags and not replaces and (refutations := self._refutations_here(key)):
            refuted = {claim.text for claim in ledger.refuted_claims(refutations, task)}
            replaces = ledger.is_replaced(refutations, task)
            if replaces and text in refuted:
                self._warn(f"claimed {key} as it was refuted; the answer that replaced it still stands")
                return
            if refuted and not replaces and text not in refuted:
                self._warn(f"gave the refuted key {key} a new answer, which does not stand; pass replaces=True")
        premises = self._lifecycle.evidence(session, task) if because is None else self._premises(because)
        claim = ClaimRecord(task.path, task.attempts, session.record, task.branch_path, key, kind, text, premises)
        claim.by_default, claim.replaces, claim.by_model = because is None, bool(replaces), by_model
        self._state.write(claim)

    def _flag(self, kind: FlagKind, target: str, why: str) -> None:
        self._check_writable()
        flag = Flag(kind, encodable(target), encodable(why), by=self._task.path)
        if kind != "file_changed":
            self._aim(flag)
        self._state.write(flag)

    def _aim(self, refutation: Flag) -> None:
        """Confines a refutation to the claims that the agent means. One that holds none means all under that key.

        An agent that has made a claim means its own, and any other in its context that says the same.
        """
        key, session = refutation.target, self._session
        seen = self._state.ledger.claims_seen_by(key, self._task)
        own = [claim for claim in seen if claim.session and claim.session.name == session.name]
        held = self._state.sessions.find_all(session, key) if seen else []
        meant = [*own, *(claim for claim in held if not own or claim.text == own[0].text)]
        if meant:
            refutation.sessions = sorted({session.name, *(claim.session.name for claim in meant if claim.session)})
        # A premise that branches share is refuted for them all.
        branches = [claim.branch_path for claim in meant or seen]
        refutation.branch_path = min(branches, key=len, default=self._task.branch_path)

    def _refutations_here(self, key: str) -> list[Flag]:
        """Those that would reach a claim made in this session."""
        flags = self._state.ledger.refutations(key, self._task)
        return [flag for flag in flags if flag.sessions is None or self._session.name in flag.sessions]

    def _premises(self, because: Iterable[str]) -> list[Entry]:
        """The entries that `because` names."""
        if isinstance(because, str):
            because = [because]
        premises: list[Entry] = []
        for name in because:
            seen = self._session.observations.get(name)
            premises += [seen] if seen else self._named(source_name(name))
        return premises

    def _named(self, name: str) -> Sequence[Entry]:
        session, ledger = self._session, self._state.ledger
        if name in session.observations:
            return [session.observations[name]]
        if claims := self._state.sessions.meant_by(session, name):
            return claims
        # A fresh summary drops observations and retracted claims, but an agent may still name them.
        if name in ledger.sources:
            return [ledger.sources[name][-1]]
        retracted = ledger.retracted_entry(name, self._task)
        if retracted:
            return [retracted]
        files = [source for source in ledger.sources if _is_file_called(source, name)]
        seen = [source for source in files if source in session.observations] or files
        if len(seen) == 1:
            return self._named(seen[0])
        known = [*session.observations, *(claim.key for claim in session.all_claims())]
        raise InputError(f"`because` names an {unknown('source or key', name, known)}")


def _is_file_called(source: str, name: str) -> bool:
    """Whether `name` is a file's path without `file:`, or the end of that path."""
    path = source.removeprefix("file:")
    return path != source and f"/{os.path.normpath(path)}".endswith(f"/{os.path.normpath(name.removeprefix('file:'))}")


def names(given: Iterable[str]) -> tuple[str, ...]:
    """Names without repeats. A lone string is one name, not a name for each of its letters."""
    if not given:
        return ()
    if isinstance(given, str):
        return (encodable(given),)
    if not hasattr(given, "__iter__"):
        raise InputError(f"expected a list of names or texts, but found {given!r}; put strings in a list")
    return tuple(dict.fromkeys(map(encodable, given)))
