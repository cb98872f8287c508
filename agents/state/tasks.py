"""Where each task stands: its attempts, its claims, and whether it has more to do."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from relevo.agents.state.effects import Effects
from relevo.agents.state.journal import Journal
from relevo.agents.state.ledger import Ledger, discarding
from relevo.agents.state.records import (
    Call,
    Claim,
    Declared,
    Ended,
    Flag,
    Group,
    Reopened,
    Resolved,
    Returned,
    Scored,
    Settled,
    Started,
)
from relevo.schemas.outcome import Outcome

_FIRST_BACKOFF_S = 0.5
_MAX_DOUBLINGS = 16


@dataclass(slots=True, eq=False)
class Job:
    """A task's state, which outlasts its attempts and, with a store, its process."""

    path: str
    terms: Declared
    parent: Job | None
    place: int
    line: str
    children: list[Job] = field(default_factory=list)
    claims: dict[str, Claim] = field(default_factory=dict)
    """Its own latest claim under each key."""
    attempts: int = 0
    failures: int = 0
    """The attempts that count against its present allowance."""
    running: Started | None = None
    in_flight: dict[Call, None] = field(default_factory=dict)
    calls_since_claim: int = 0
    outcome: Outcome | None = None
    ended_in: int = -1
    """The record of that outcome."""
    not_before: float = 0.0
    reopened: bool = False
    score: float = 0.0
    winner: Job | None = None
    lost: bool = False
    handover: Group | None = None
    """Its claims and those of all before it, kept for as long as none of those tasks runs again."""
    handed_to: list[Job] = field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        return self.outcome is not None and self.outcome.status == "complete" and not self.reopened

    @property
    def is_on_lost_branch(self) -> bool:
        return any(member.lost for member in self.ancestry())

    def ancestry(self) -> Iterator[Job]:
        """Itself, and then each task above it."""
        job: Job | None = self
        while job:
            yield job
            job = job.parent

    def family(self, *, open_branches: bool = False, lost_branches: bool = False) -> list[Job]:
        """Itself and its descendants. Branches that have not won are left out unless asked for."""
        jobs = [self]
        for job in jobs:
            for child in job.children:
                if not child.terms.branch or child is job.winner or (lost_branches if child.lost else open_branches):
                    jobs.append(child)
        return jobs

    def valid_claims(self) -> list[Claim]:
        """What it hands on: its own valid claims, its subtasks' and its winning branch's."""
        return [claim for member in self.family() for claim in member.claims.values() if not claim.retractions]

    def stale_claims(self) -> Iterator[Claim]:
        return (claim for claim in self.claims.values() if claim.retractions and not discarding(claim))


class Progress:
    def __init__(self, journal: Journal, ledger: Ledger, effects: Effects) -> None:
        self.jobs: dict[str, Job] = {}
        self.gone_stale: dict[Job, None] = {}
        """The tasks that have had a claim retracted since they last reopened."""
        self.tool_calls = 0
        self.repeated_calls = 0
        self._ledger = ledger
        self._effects = effects
        self._retractions_read = 0
        self._reopened: list[Job] = []
        journal.on(Declared, self._on_declared)
        journal.on(Started, self._on_started)
        journal.on(Call, self._on_call)
        journal.on(Returned, self._on_returned)
        journal.on(Claim, self._on_claim)
        journal.on(Flag, self._read_retractions)
        journal.on(Scored, self._on_scored)
        journal.on(Settled, self._on_settled)
        journal.on(Ended, self._on_ended)
        journal.on(Reopened, lambda record: self._reopen(self.jobs[record.task]))
        journal.on(Resolved, self._on_resolved)

    def unknown_effects(self, job: Job) -> list[str]:
        """The tools of the effects that may or may not have happened, in a task or below it."""
        if not self._effects.by_key:
            return []
        called = (self._effects.by_task.get(member.path, {}) for member in job.family(open_branches=True))
        return [effect.call.tool for effects in called for effect in effects.values() if effect.status == "unknown"]

    def has_more_to_do(self, job: Job) -> bool:
        """Whether another attempt could help, were the allowance no object."""
        if job.outcome is None:
            return True
        wanted = job.reopened or (job.outcome.error is not None and job.outcome.error.retryable)
        return wanted and not self.unknown_effects(job)

    def take_reopened(self) -> list[Job]:
        """The top-level tasks that have reopened since this was last asked."""
        reopened, self._reopened = self._reopened, []
        return reopened

    def _on_declared(self, terms: Declared) -> None:
        if job := self.jobs.get(terms.task):
            job.reopened |= job.outcome is not None and not set(terms.expects) <= set(job.terms.expects)
            job.terms = terms
            return
        parent = self.jobs.get(terms.task.rpartition("/")[0])
        line = terms.task if terms.branch else parent.line if parent else ""
        job = self.jobs[terms.task] = Job(terms.task, terms, parent, len(self.jobs), line)
        if parent:
            parent.children.append(job)

    def _on_started(self, started: Started) -> None:
        job = self.jobs[started.task]
        job.attempts, job.running, job.reopened, job.calls_since_claim = started.attempt, started, False, 0
        started.session.active_at = started.t

    def _on_call(self, call: Call) -> None:
        job = self.jobs[call.task]
        job.in_flight[call] = None
        call.session.active_at = call.t
        if not call.replayed:
            self.tool_calls += 1
            job.calls_since_claim += 1
        if call.effect is not None:
            self._effects.begin(call.effect, call)

    def _on_returned(self, returned: Returned) -> None:
        call = returned.call
        del self.jobs[call.task].in_flight[call]
        if call.effect is not None:
            self._effects.end(call.effect, returned)

    def _on_claim(self, claim: Claim) -> None:
        job = self.jobs[claim.task]
        old = job.claims.get(claim.key)
        job.claims[claim.key] = claim
        if old is not None and not old.retractions:
            if old.attempt < claim.attempt and old.kind == claim.kind:
                self.repeated_calls += job.calls_since_claim
            # What a task has superseded must not come back when the newer claim falls.
            self._ledger.link(old, (claim,))
        job.calls_since_claim = 0
        if claim.retractions:
            self._read_retractions(claim)

    def _read_retractions(self, _: object) -> None:
        for claim, _flag in self._ledger.retracted[self._retractions_read :]:
            self.gone_stale[self.jobs[claim.task]] = None
        self._retractions_read = len(self._ledger.retracted)

    def _on_scored(self, scored: Scored) -> None:
        self.jobs[scored.task].score = scored.score

    def _on_settled(self, settled: Settled) -> None:
        self.jobs[settled.task].winner = self.jobs[settled.winner]
        for path in settled.losers:
            self.jobs[path].lost = True

    def _on_ended(self, ended: Ended) -> None:
        job, error = self.jobs[ended.outcome.task], ended.outcome.error
        assert job.running
        session = job.running.session
        job.outcome, job.ended_in, job.running = ended.outcome, ended.id, None
        if not ended.interrupted:
            session.active_at = ended.t
        if error and not ended.interrupted:
            backoff_s = _FIRST_BACKOFF_S * 2 ** min(job.failures, _MAX_DOUBLINGS)
            job.not_before = ended.t + (backoff_s if error.retry_after is None else error.retry_after)
            job.failures += 1
            session.overflowed |= error.kind == "overflow" and error.where.task == job.path
        outdated = [job]
        for job in outdated:
            outdated += job.handed_to
            job.handover, job.handed_to = None, []

    def _on_resolved(self, resolved: Resolved) -> None:
        for path, effects in self._effects.by_task.items():
            job = self.jobs[path]
            if resolved.effect in effects and not (resolved.happened and job.is_complete):
                self._reopen(job)

    def _reopen(self, job: Job) -> None:
        self.gone_stale.pop(job, None)
        if not job.is_on_lost_branch:
            for member in job.ancestry():
                member.reopened, member.failures = True, 0
            self._reopened.append(member)
