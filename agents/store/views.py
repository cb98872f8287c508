"""What `relevo session` shows of a store."""

from collections.abc import Sequence

from relevo.agents.session import decide_on, resolve_policy
from relevo.agents.state import ClaimRecord, Constraint, EffectState, Flag, Ledger, SessionState, State, explain
from relevo.agents.store.reader import StoreReader
from relevo.schemas.store import ClaimView, Detail, Flagged, Overview, SessionView, UnsettledEffect


def overview(reader: StoreReader) -> Overview:
    return Overview(
        simulated=reader.setup.simulated,
        running=reader.is_running,
        sessions=[_session(reader, session) for session in reader.state.sessions.by_name.values()],
        unsettled=[_unsettled(reader.state, effect) for effect in reader.unsettled],
    )


def detail(reader: StoreReader, name: str) -> Detail:
    session = reader.session(name)
    return Detail(
        **dict(_session(reader, session)),
        sources=list(session.observations),
        claims=[_claim(reader.state.ledger, claim) for claim in session.all_claims()],
        outcomes=[task.outcome for task in reader.tasks_in[name] if task.outcome],
    )


def raise_flags(reader: StoreReader, flags: Sequence[Flag], withdrawals: Sequence[Constraint]) -> Flagged:
    """Stores flags, and says what they retract."""
    ledger = reader.state.ledger
    before = len(ledger.retraction_log)
    clean = [each for each in reader.state.sessions.by_name.values() if each.record not in ledger.retractions]
    reader.request([*flags, *withdrawals])
    # A retry may have made the same claim again, and it is shown once.
    retracted = {(claim.task, claim.key): claim for claim, _ in ledger.retraction_log[before:]}
    return Flagged(
        flags=[*map(explain, flags), *(f"the constraint {each.text!r} was withdrawn" for each in withdrawals)],
        retracted=[_claim(ledger, claim) for claim in retracted.values()],
        invalidated=[session.name for session in clean if session.record in ledger.retractions],
    )


def _session(reader: StoreReader, session: SessionState) -> SessionView:
    tasks = reader.tasks_in[session.name]
    decision = decide_on(reader.state, session, resolve_policy("default", reader.setup.limits))
    return SessionView(
        name=session.name,
        parent=session.parent.name if session.parent else None,
        tasks=[task.path for task in tasks],
        running=any(task.running for task in tasks),
        lost=bool(tasks) and all(task.is_on_lost_branch for task in tasks),
        age=round(reader.state.sessions.signals(session, reader.state.now()).age, 3),
        context_tokens=session.tokens,
        valid=decision.action == "resume",
        decision=decision,
    )


def _claim(ledger: Ledger, claim: ClaimRecord) -> ClaimView:
    view = ClaimView(key=claim.key, kind=claim.kind, text=claim.text, task=claim.task, state="valid", reason="")
    if claim in ledger.retractions:
        view.state = "stale" if ledger.is_stale(claim) else "discarded"
        view.reason = explain(ledger.discarded_by(claim) or ledger.retractions[claim][0], claim.key)
    return view


def _unsettled(state: State, effect: EffectState) -> UnsettledEffect:
    naming = {"key": effect.key, "task": effect.call.task, "tool": effect.call.tool}
    why = state.effects.why_stale(effect)
    if effect.status == "done" and why:
        return UnsettledEffect(**naming, status="stale", reason=f"it has run, but since then {why}")
    return UnsettledEffect(**naming, status="unknown", reason=effect.doubt or "it began, and nobody knows how it ended")
