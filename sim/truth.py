"""Scoring a run against what really happened in the world, flagged or not."""

from relevo.agents.records import Call, Claim, Flag, Noted, Record
from relevo.schemas.run import Run
from relevo.sim.fallout import Fallout
from relevo.sim.history import History


def score(run: Run, history: History) -> None:
    """Fills in the two metrics that only the world can know."""
    world, wasted = Fallout(), 0
    if history.of(Flag) or any(note.event.startswith("world.") for note in history.of(Noted)):
        for record in history.records:
            if isinstance(record, Call) and not record.replayed:
                wasted += any(world.has_fallen_for(premise, record.task) for premise in record.premises)
            _apply(world, record)
    run.metrics.wasted_calls = wasted
    run.metrics.correct = run.status == "complete" and (not world.fallen or _is_sound(run, history, world))


def _apply(world: Fallout, record: Record) -> None:
    match record:
        case Noted(event="world.change"):
            world.change(record.fields["target"])
        case Noted(event="world.refute" | "world.revert"):
            world.refute(record.fields["target"])
        case Flag(by=None, spares=None, kind=kind):
            # Only the world's word to the engine, which may be a false alarm. The truth is in the world's notes.
            if kind != "file_changed":
                world.fell([record], record.target)
        case _:
            world.follow(record)


def _is_sound(run: Run, history: History, world: Fallout) -> bool:
    shown = {id(claim) for claim in run.summary.confirmed}
    return not any(id(claim.public) in shown and claim in world.fallen for claim in history.of(Claim))
