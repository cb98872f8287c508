"""Where each task stands: its attempts, its claims, and whether it needs another attempt."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import NamedTuple

from relevo.agents.state.effects import Effects, EffectState
from relevo.agents.state.ledger import Ledger
from relevo.agents.state.records import Amended, Call, ClaimRecord, Declared, Resolved, Returned, Settled, Started
from relevo.schemas.outcome import Outcome


class LastFailure(NamedTuple):
    """What the wait before a task's next attempt depends on."""

    t: float
    retry_after: float | None
    failures_before: int


@dataclass(slots=True, eq=False)
class TaskState:
    """A task's state, which outlasts its attempts and, with a store, its process."""

    path: str
    spec: Declared
    parent: TaskState | None
    index: int
    """Its place among all tasks, in the order declared."""
    branch_path: str
    """The path of the nearest branch that it is in, or "" on the main line."""
    children: list[TaskState] = field(default_factory=list)
    claims: dict[str, ClaimRecord] = field(default_factory=dict)
    """Its own latest claim under each key."""
    attempts: int = 0
    goal: str = ""
    """The run's goal when its last attempt began."""
    failures: int = 0
    """The attempts that count against `max_attempts`. Reopening starts the count again."""
    running: Started | None = None
    in_flight: dict[Call, None] = field(default_factory=dict)
    calls: int = 0
    """How many it has made in all its attempts, not counting an effect's repeats."""
    calls_before_step: int = 0
    """How many of those came before its last claim, or else before this attempt."""
    finished: list[Call] = field(default_factory=list)
    """Its tool calls that gave a result. They are partial results, whether or not it drew a conclusion."""
    failed: dict[object, Returned | Amended] = field(default_factory=dict)
    """Its calls that have failed and never succeeded, even if it caught the error, by what makes two calls the same."""
    last_failed: tuple[object, ...] = ()
    """Those after which it did nothing more. They are its attempt's error, and the next may rightly go another way."""
    effects_since_claim: list[EffectState] = field(default_factory=list)
    outcome: Outcome | None = None
    ended_in: int = -1
    """The number of the record that holds that outcome."""
    last_failure: LastFailure | None = None
    reopened: bool = False
    score: float = 0.0
    winner: TaskState | None = None
    lost: bool = False

    @property
    def is_complete(self) -> bool:
        return self.outcome is not None and self.outcome.status == "complete" and not self.reopened

    @property
    def is_on_lost_branch(self) -> bool:
        return any(member.lost for member in self.ancestry())

    def minds(self, key: str, session: str) -> bool:
        """A key that the task expects or has used is its own. Other tasks may mean something else by it."""
        is_own_key = key in self.claims or key in self.spec.expects
        return not is_own_key or session == self.spec.session or f"{session}/".startswith(f"{self.path}/")

    def note_failure(self, returned: Returned | Amended) -> None:
        if returned.message is not None and not returned.call.is_refresh:
            self.failed[_sameness(returned)] = returned
            self.last_failed += (_sameness(returned),)

    def mend_failure(self, returned: Returned | Amended) -> None:
        """A failure is mended when the task makes the same call with success."""
        self.failed.pop(_sameness(returned), None)

    def ancestry(self) -> Iterator[TaskState]:
        """Itself, and then each task above it."""
        task: TaskState | None = self
        while task:
            yield task
            task = task.parent

    def subtree(self, *, open_branches: bool = False, lost_branches: bool = False) -> list[TaskState]:
        """Itself and its descendants. Branches that have not won are left out unless asked for."""
        tasks = [self]
        for task in tasks:
            for child in task.children:
                is_asked_for = lost_branches if child.lost else open_branches
                if not child.spec.branch or child is task.winner or is_asked_for:
                    tasks.append(child)
        return tasks


def _sameness(returned: Returned | Amended) -> object:
    call = returned.call
    return call.tool, call.source, returned.arguments, call.inside and call.inside.tool


class TaskTree:
    """Every task of a run, at any depth."""

    def __init__(self, ledger: Ledger, effects: Effects) -> None:
        self.by_path: dict[str, TaskState] = {}
        self.with_retractions: dict[TaskState, None] = {}
        """The tasks that have had a claim retracted since they last reopened."""
        self.reopening_log: list[TaskState] = []
        """The top-level task of each reopening, in order."""
        self.revision = 0
        """It goes up whenever a task that has ended may change."""
        self.repeated_calls = 0
        self._ledger = ledger
        self._effects = effects
        self._retractions_read = 0

    def top_level(self) -> list[TaskState]:
        return [task for task in self.by_path.values() if not task.parent]

    def valid_claims(self, task: TaskState) -> list[ClaimRecord]:
        """What a task hands on: its own valid claims, its subtasks' and its winning branch's."""
        return self.claims_of(task.subtree())

    def claims_of(self, tasks: Iterable[TaskState]) -> list[ClaimRecord]:
        """The valid claims that these tasks have made themselves."""
        claims: list[ClaimRecord] = []
        for task in tasks:
            claims += task.claims.values()
        return list(filterfalse(self._ledger.retractions.__contains__, claims)) if self._ledger.has_flags else claims

    def stale_claims(self, task: TaskState) -> list[ClaimRecord]:
        if not self._ledger.has_flags:
            return []
        return list(filter(self._ledger.is_stale, task.claims.values()))

    def gone_stale(self) -> list[TaskState]:
        """The tasks that should run again, as a claim of theirs has gone stale since they last reopened."""
        return [task for task in self.with_retractions if self.stale_claims(task) and not task.is_on_lost_branch]

    def unknown_effects(self, task: TaskState) -> list[EffectState]:
        """The effects that may or may not have happened, in a task or below it."""
        if not self._effects.unknown:
            return []
        members = task.subtree(open_branches=True, lost_branches=True)
        return [effect for member in members for effect in self._effects.unknown_in(member.path)]

    def needs_attempt(self, task: TaskState) -> bool:
        """True if the task needs another attempt, ignoring `max_attempts`."""
        if task.outcome is None:
            return True
        error = task.outcome.error
        is_wanted = task.reopened or (error is not None and error.retryable)
        return is_wanted and not self.unknown_effects(task)

    # The methods below are steps of `fold.py`.

    def declare(self, spec: Declared) -> None:
        task = self.by_path.get(spec.task)
        if task:
            if task.outcome and not set(spec.expects) <= set(task.spec.expects):
                task.reopened = True
            task.spec = spec
            self.revision += 1
            return
        parent = self.by_path.get(spec.task.rpartition("/")[0])
        task = self.by_path[spec.task] = TaskState(spec.task, spec, parent, len(self.by_path), branch_path="")
        if parent:
            parent.children.append(task)
            task.branch_path = parent.branch_path
        if spec.branch:
            task.branch_path = task.path

    def note_retractions(self) -> None:
        log = self._ledger.retraction_log
        for claim, _ in log[self._retractions_read :]:
            self.with_retractions[self.by_path[claim.task]] = None
        self._retractions_read = len(log)

    def settle(self, settled: Settled) -> None:
        self.revision += 1
        winner = self.by_path[settled.task].winner = self.by_path[settled.winner]
        if winner.lost:  # It lost to an alternative that has since been removed.
            winner.lost = False
            self.with_retractions |= dict.fromkeys(winner.subtree())
        for path in settled.losers:
            self.by_path[path].lost = True

    def reopen_after(self, resolved: Resolved) -> None:
        for path, effects in self._effects.by_task.items():
            task = self.by_path[path]
            if resolved.effect not in effects:
                continue
            waiting = next(member for member in task.ancestry() if not member.is_on_lost_branch)
            if not (waiting.is_complete and (resolved.happened or waiting is not task)):
                self.reopen(waiting)

    def reopen(self, task: TaskState) -> None:
        self.revision += 1
        self.with_retractions.pop(task, None)
        if task.is_on_lost_branch:
            return
        for member in task.ancestry():
            member.reopened = True
            member.failures = 0
        self.reopening_log.append(member)
