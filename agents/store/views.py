"""What `relevo session` shows of a store. These models are its JSON."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from relevo.agents.policy.builtin import resolve_policy
from relevo.agents.state.effects import Effect
from relevo.agents.state.ledger import discarding, explain
from relevo.agents.state.records import Claim, Flag, Session
from relevo.agents.state.sessions import claims_in
from relevo.agents.store.reader import Snapshot
from relevo.schemas.decision import Decision
from relevo.schemas.outcome import ClaimKind, Outcome


class SessionView(BaseModel):
    name: str
    parent: str | None
    """The session that it is a fork of."""
    tasks: list[str]
    running: bool
    lost: bool
    """It is a branch that another has beaten, so nothing will go on in it."""
    age: float
    context_tokens: int
    valid: bool
    decision: Decision


class ClaimView(BaseModel):
    key: str
    kind: ClaimKind
    text: str
    task: str
    state: Literal["valid", "stale", "discarded"]
    reason: str


class UnsettledEffect(BaseModel):
    key: str
    task: str
    tool: str
    status: Literal["unknown", "stale"]
    reason: str


class Overview(BaseModel):
    simulated: bool
    running: bool
    sessions: list[SessionView]
    unsettled: list[UnsettledEffect]


class Detail(SessionView):
    sources: list[str]
    claims: list[ClaimView]
    outcomes: list[Outcome]
    """The last of each of its tasks, as it was then."""


class Flagged(BaseModel):
    flags: list[str]
    retracted: list[ClaimView]
    invalidated: list[str]
    """The sessions that held nothing retracted until now."""


def overview(snapshot: Snapshot) -> Overview:
    return Overview(
        simulated=snapshot.host.simulated,
        running=snapshot.is_running,
        sessions=[_session(snapshot, session) for session in snapshot.state.sessions.by_name.values()],
        unsettled=[_unsettled(effect) for effect in snapshot.unsettled],
    )


def detail(snapshot: Snapshot, name: str) -> Detail:
    session = snapshot.session(name)
    return Detail(
        **dict(_session(snapshot, session)),
        sources=list(session.observations),
        claims=[_claim(claim) for claim in claims_in(session)],
        outcomes=[job.outcome for job in snapshot.jobs_in[name] if job.outcome],
    )


def raise_flags(snapshot: Snapshot, flags: Sequence[Flag]) -> Flagged:
    """Stores flags, and says what falls with them."""
    retracted = snapshot.state.ledger.retracted
    before = len(retracted)
    clean = [session for session in snapshot.state.sessions.by_name.values() if not session.retractions]
    snapshot.request(flags)
    fallen = {(claim.task, claim.key): claim for claim, _ in retracted[before:]}  # A retry may have made one again.
    return Flagged(
        flags=[explain(flag) for flag in flags],
        retracted=[_claim(claim) for claim in fallen.values()],
        invalidated=[session.name for session in clean if session.retractions],
    )


def _session(snapshot: Snapshot, session: Session) -> SessionView:
    jobs = snapshot.jobs_in[session.name]
    decision = snapshot.decide(session, resolve_policy("default", snapshot.host.limits))
    return SessionView(
        name=session.name,
        parent=session.parent.name if session.parent else None,
        tasks=[job.path for job in jobs],
        running=any(job.running for job in jobs),
        lost=bool(jobs) and all(job.is_on_lost_branch for job in jobs),
        age=round(snapshot.state.sessions.signals(session).age, 3),
        context_tokens=session.tokens,
        valid=decision.action == "resume",
        decision=decision,
    )


def _claim(claim: Claim) -> ClaimView:
    flag = discarding(claim) or next(iter(claim.retractions), None)
    return ClaimView(
        key=claim.key,
        kind=claim.kind,
        text=claim.text,
        task=claim.task,
        state="valid" if flag is None else "stale" if flag.kind == "file_changed" else "discarded",
        reason=explain(flag, claim.key) if flag else "",
    )


def _unsettled(effect: Effect) -> UnsettledEffect:
    flag = effect.fallen_premise() if effect.status == "done" else None
    return UnsettledEffect(
        key=effect.key,
        task=effect.call.task,
        tool=effect.call.tool,
        status="stale" if flag else "unknown",
        reason=f"it has run, but since then {explain(flag)}" if flag else "it began, and nobody knows how it ended",
    )
