"""The report of a store: every process that has written to it, on one timeline."""

import os

from relevo.agents.runtime import build_run
from relevo.agents.state import Journal, Noted, RunBegan
from relevo.agents.store import StoreReader
from relevo.schemas.errors import InputError
from relevo.schemas.run import Violation
from relevo.sim.report.run import Progress, write_real_report


def write_store_report(path: str | os.PathLike[str], store: str | os.PathLike[str]) -> None:
    """Shows the store as of its last record, with the flags and resolutions that wait for the next run."""
    reader = StoreReader(store, stop_clock=True)
    state = reader.state
    if not state.journal.of(RunBegan):
        raise InputError(f"{os.fspath(store)}: the store holds no run yet; start one with it first")
    ending = _last_ending(state.journal)
    run = build_run(state, state.tasks.top_level(), ending.fields["stopped"] if ending else None)
    run.name = run.name or os.path.basename(store)
    if ending:
        run.violations = [Violation(**fields) for fields in ending.fields["violations"]]
        run.unmet = ending.fields["unmet"]
    write_real_report(path, run, state.journal, state.ledger.retractions, _progress(reader, ending))


def _last_ending(journal: Journal) -> Noted | None:
    """The note with which the latest process ended its run, if it got so far."""
    began = journal.of(RunBegan)[-1]
    return next((note for note in journal.of(Noted) if note.event == "run.end" and note.id > began.id), None)


def _progress(reader: StoreReader, ending: Noted | None) -> Progress:
    began = reader.state.journal.of(RunBegan)[-1]
    if ending:
        return "ended"
    if reader.is_running:
        return "running"
    if began.seed is None and began.name in reader.state.sessions.by_name:  # A `Session` has no end.
        return "sessions"
    return "cut_off"
