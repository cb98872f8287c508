"""Scoring a run against what really happened in the world, flagged or not."""

from relevo.agents.state.journal import History
from relevo.agents.state.records import Call, Claim, Flag, Noted, Record
from relevo.schemas.run import Run
from relevo.sim.checks.reference_model import Fallout

UPSETS = {"world.change", "world.refute", "world.revert", "world.mistake"}


def score(run: Run, history: History) -> None:
    """Fills in the two metrics that only the world can know, and adds the repeats that the ledger cannot see."""
    world, wasted = Fallout(), 0
    events = [note.event for note in history.of(Noted)]
    if history.of(Flag) or not UPSETS.isdisjoint(events):
        for record in history.records:
            if isinstance(record, Call) and not record.replayed:
                wasted += any(world.has_fallen_for(premise, record.task) for premise in record.premises)
            _apply(world, record, history)
    run.metrics.repeated_calls += events.count("world.repeat")
    run.metrics.wasted_calls = wasted
    run.metrics.correct = run.status == "complete" and (not world.fallen or _is_sound(run, history, world))


def _apply(world: Fallout, record: Record, history: History) -> None:
    match record:
        case Noted(event="world.change"):
            world.change(record.fields["target"])
        case Noted(event="world.refute" | "world.revert"):
            world.refute(record.fields["target"])
        case Noted(event="world.mistake"):
            if isinstance(claim := history.records[record.id - 1], Claim):  # The note comes straight after its claim.
                world.fell([claim], claim.key)
        case Flag(by=None, spares=None, kind=kind):
            # Only the world's word to the engine, which may be a false alarm. The truth is in the world's notes.
            if kind != "file_changed":
                world.fell([record], record.target)
        case _:
            world.follow(record)


def _is_sound(run: Run, history: History, world: Fallout) -> bool:
    shown = {id(claim) for claim in run.summary.confirmed}
    return not any(id(claim.public) in shown and claim in world.fallen for claim in history.of(Claim))
