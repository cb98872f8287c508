"""The page of one run of tasks: simulated, real, or read from a store.

A run can be far larger than a page. Each section has a limit, and keeps first what a reader most needs: failures,
decisions other than a resume, and the flags that retracted most.
"""

import os
import time
from collections import defaultdict
from collections.abc import Sequence

from relevo.agents.runtime import build_run
from relevo.agents.state import RoundBegan, RunBegan, RunEnded
from relevo.agents.store import StoreReader
from relevo.schemas.errors import InputError
from relevo.schemas.run import Violation
from relevo.sim.checks import failed_without_fault
from relevo.sim.report.attempts import AttemptView, attempts_in
from relevo.sim.report.counterfactuals import replay_choices
from relevo.sim.report.page import write_page
from relevo.sim.report.problems import Problems
from relevo.sim.report.retractions import incidents_in
from relevo.sim.report.timeline import draw_timeline, lanes_of, round_labels
from relevo.sim.run import Options, Simulated
from relevo.sim.scenario import Plan

_OPEN_LANES = 12
_MAX_MARKS = 20_000
_MAX_DECISIONS = 500
_MAX_INCIDENTS = 200
_MAX_UNDECIDED = 1000
_MAX_OUTCOMES = 2000


def write_run_report(
    path: str | os.PathLike[str],
    finished: Simulated,
    simulation: tuple[Plan, Options] | None = None,
    progress: str = "ended",
    began_at: float | None = None,
) -> None:
    """With the `simulation` that made it, the run is judged, and a scenario is run again to price other choices."""
    run, journal, retractions = finished.run, finished.journal, finished.retractions
    attempts, incidents, rounds = attempts_in(journal), incidents_in(journal, retractions), journal.of(RoundBegan)
    lanes = lanes_of(attempts)
    moments = [*(each.t for each in incidents), *(each.t for each in rounds), journal.records[-1].t]
    timeline = draw_timeline(lanes, moments, _MAX_MARKS, _OPEN_LANES)
    drawn = {lane.name: n for n, lane in enumerate(timeline.lanes + timeline.more_lanes, 1)}
    problems = Problems(run, journal, lanes)
    decided = sorted((a for a in attempts if a.decided), key=lambda attempt: attempt.started.action == "resume")
    shown = decided[:_MAX_DECISIONS]
    most_harmful = sorted(incidents, key=lambda incident: -len(incident.losses))[:_MAX_INCIDENTS]
    ended = [attempt for lane in lanes for attempt in lane.attempts if attempt.outcome]
    most_telling = set(sorted(ended, key=lambda attempt: attempt.status == "complete")[:_MAX_OUTCOMES])
    choices, why_not_all = replay_choices(*simulation, finished, shown) if simulation else ({}, "")
    write_page(
        path,
        "run.html",
        run=run,
        plan=simulation and simulation[0],
        is_scripted=finished.is_scripted,
        progress=progress,
        began=time.strftime("%d %B %Y, %H:%M UTC", time.gmtime(began_at or time.time() - run.metrics.seconds)),
        failed=failed_without_fault(journal, simulation[0].settings) if simulation else [],
        attempts=attempts,
        lanes=lanes,
        done=sum(lane.attempts[-1].status == "complete" for lane in lanes),
        faults=sum(bool(call.fault) for lane in lanes for call in lane.calls),
        problems=problems,
        links={"lanes": drawn, "problems": problems.anchors, "decisions": set(shown)},
        timeline=timeline,
        round_labels=round_labels(rounds, attempts, timeline.axis),
        decided=decided,
        shown=set(shown),
        choices=choices,
        why_not_all=why_not_all,
        **_lineages(attempts, set(shown)),
        incidents=sorted(most_harmful, key=lambda incident: incident.t),
        all_incidents=len(incidents),
        ended=[attempt for attempt in ended if attempt in most_telling],
        all_ended=len(ended),
    )


def write_store_report(path: str | os.PathLike[str], store: str | os.PathLike[str]) -> None:
    """Shows the store as of its last record, with the flags and resolutions that wait for the next run."""
    reader = StoreReader(store, stop_clock=True)
    state, journal = reader.state, reader.state.journal
    if not journal.of(RunBegan):
        raise InputError(f"{os.fspath(store)}: the store holds no run yet; start one with it first")
    began = journal.of(RunBegan)[-1]
    ending = next((note for note in journal.of(RunEnded) if note.id > began.id), None)
    run = build_run(state, state.tasks.top_level(), ending.stopped if ending else None)
    run.name = run.name or os.path.basename(store)
    if ending:
        run.violations = [Violation(**fields) for fields in ending.violations]
        run.unmet, progress = ending.unmet, "ended"
    elif reader.is_running:
        progress = "running"
    else:  # A `Session` has no end.
        progress = "sessions" if began.seed is None and began.name in state.sessions.by_name else "cut_off"
    write_run_report(path, Simulated(run, journal, state.ledger.retractions), None, progress, reader.began_at)


def _lineages(attempts: Sequence[AttemptView], shown: set[AttemptView]) -> dict[str, object]:
    """The sessions of the decisions in `shown`, with their first attempts and their branches up to a limit."""
    names = {attempt.started.session.name for attempt in shown}
    steps: dict[str, list[AttemptView]] = {}  # By a session's name, through every resume and fresh start.
    forks: defaultdict[AttemptView | None, list[str]] = defaultdict(list)  # None has the sessions with no parent.
    room = _MAX_UNDECIDED
    for attempt in attempts:
        session = attempt.started.session
        parent = steps.get(session.parent.name) if session.parent else None
        if attempt not in shown:
            if attempt.decided or not room or not (parent or session.name in names):
                continue
            room -= 1
        if session.name not in steps:
            forks[parent[-1] if parent else None].append(session.name)
        steps.setdefault(session.name, []).append(attempt)
    return {"steps_in": steps, "forks_from": forks}
