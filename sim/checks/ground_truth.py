"""Scoring a run against what really happened in the world, flagged or not."""

from collections.abc import Callable, Iterable

from relevo.agents.state import Call, ClaimRecord, Flag, Journal, Record, WorldEvent
from relevo.schemas.run import Run
from relevo.sim.checks.reference_model import ReferenceModel


def score(run: Run, journal: Journal, standing: Callable[[], Iterable[ClaimRecord]]) -> None:
    """Fills in the two metrics that only the world can know, and adds the repeats that the ledger cannot see.

    `standing` gives the records of the claims in the summary.
    """
    world, wasted = ReferenceModel(), 0
    events = journal.of(WorldEvent)
    if journal.of(Flag) or any(event.alters_the_truth for event in events):
        for record in journal.records:
            if isinstance(record, Call) and not record.replayed:
                wasted += any(world.is_invalid_for(premise, record.session) for premise in record.premises)
            _apply(world, record, journal)
    run.metrics.repeated_calls += sum(event.what == "repeat" for event in events)
    run.metrics.wasted_calls = wasted
    is_whole = run.status == "complete" and not run.summary.failed_calls
    run.metrics.correct = is_whole and (not world.invalid or _is_sound(standing(), world))


def _apply(world: ReferenceModel, record: Record, journal: Journal) -> None:
    match record:
        case WorldEvent(what="change", target=str(source)):
            world.change(source)
        case WorldEvent(what="refute" | "revert", target=str(key)):
            world.refute(key, record.id)
        case WorldEvent(what="mistake"):
            claim = journal.records[record.id - 1]  # The note comes straight after its claim.
            if isinstance(claim, ClaimRecord):
                world.invalidate([claim], claim.key)
        case Flag(by=None, exempt_task=None, kind=kind):
            # Only the world's word to the engine, which may be a false alarm. The truth is in the world's notes.
            if kind != "file_changed":
                world.invalidate([record], record.target)
        case _:
            world.apply(record)


def _is_sound(claims: Iterable[ClaimRecord], world: ReferenceModel) -> bool:
    return not any(claim in world.invalid for claim in claims if claim.kind != "hypothesis")
