"""Scoring a run against what really happened in the world, flagged or not."""

from collections.abc import Callable, Iterable

from relevo.agents.state import Call, ClaimRecord, Flag, Journal, Noted, Record
from relevo.schemas.run import Run
from relevo.sim.checks.reference_model import ReferenceModel

TRUTH_EVENTS = {"world.change", "world.refute", "world.revert", "world.mistake"}


def score(run: Run, journal: Journal, standing: Callable[[], Iterable[ClaimRecord]]) -> None:
    """Fills in the two metrics that only the world can know, and adds the repeats that the ledger cannot see.

    `standing` gives the records of the claims in the summary.
    """
    world, wasted = ReferenceModel(), 0
    events = [note.event for note in journal.of(Noted)]
    if journal.of(Flag) or not TRUTH_EVENTS.isdisjoint(events):
        for record in journal.records:
            if isinstance(record, Call) and not record.replayed:
                wasted += any(world.is_invalid_for(premise, record.session) for premise in record.premises)
            _apply(world, record, journal)
    run.metrics.repeated_calls += events.count("world.repeat")
    run.metrics.wasted_calls = wasted
    is_whole = run.status == "complete" and not run.summary.failed_calls
    run.metrics.correct = is_whole and (not world.invalid or _is_sound(standing(), world))


def _apply(world: ReferenceModel, record: Record, journal: Journal) -> None:
    match record:
        case Noted(event="world.change"):
            world.change(record.fields["target"])
        case Noted(event="world.refute" | "world.revert"):
            world.refute(record.fields["target"], record.id)
        case Noted(event="world.mistake"):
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
