"""The report of one run, with its tree of sessions and its tree of outcomes.

A run can be far larger than a page. Each section has a limit, and keeps first what a reader most needs: failures,
decisions other than a resume, and the flags that retracted most.
"""

import os
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from relevo.agents.state import Ended, Entry, Flag, Journal, RoundBegan
from relevo.schemas.outcome import Outcome
from relevo.schemas.run import Round, Run
from relevo.sim.checks import failed_without_fault
from relevo.sim.report.attempts import AttemptView, attempts_in
from relevo.sim.report.counterfactuals import Counterfactuals, replay_choices
from relevo.sim.report.page import write_page
from relevo.sim.report.retractions import incidents_in
from relevo.sim.report.timeline import draw_timeline
from relevo.sim.run import Options, Simulated
from relevo.sim.scenario import Plan

Progress = Literal["ended", "running", "cut_off", "sessions"]

_MAX_DECISIONS = 500
_MAX_INCIDENTS = 200
_MAX_UNDECIDED = 1000
_MAX_OUTCOMES = 2000
_MAX_IN_DECLARED_ORDER = 8


def write_run_report(path: str | os.PathLike[str], plan: Plan, options: Options, simulated: Simulated) -> None:
    """Writes the page for what `run_plan(plan, options)` returned. A scenario is run again to price other choices."""
    run, journal, retractions = simulated.run, simulated.journal, simulated.retractions
    values = _describe(run, journal, retractions)
    write_page(
        path,
        "run.html",
        **values,
        is_judged=True,
        progress="ended",
        lede=plan.settings.description or plan.settings.goal,
        failed=failed_without_fault(journal, plan.settings),
        counterfactuals=replay_choices(plan, options, simulated, values["decided"][:_MAX_DECISIONS]),
    )


def write_real_report(
    path: str | os.PathLike[str],
    run: Run,
    journal: Journal,
    retractions: Mapping[Entry, tuple[Flag, ...]],
    progress: Progress = "ended",
) -> None:
    """Writes the page for a run that has no plan and no ground truth: a real one, or any that comes from a store."""
    write_page(
        path,
        "run.html",
        **_describe(run, journal, retractions),
        is_judged=False,
        progress=progress,
        lede=run.summary.goal,
        failed=[],
        counterfactuals=Counterfactuals({}, ""),
    )


def _describe(run: Run, journal: Journal, retractions: Mapping[Entry, tuple[Flag, ...]]) -> dict[str, Any]:
    """The template's values that follow from the journal alone."""
    attempts = attempts_in(journal)
    decided = sorted((a for a in attempts if a.decided), key=lambda attempt: attempt.started.action == "resume")
    shown = decided[:_MAX_DECISIONS]
    incidents = incidents_in(journal, retractions)
    most_harmful = sorted(incidents, key=lambda incident: -len(incident.losses))[:_MAX_INCIDENTS]
    return {
        "run": run,
        "is_real": run.seed is None,
        "attempts": attempts,
        "faults": sum(bool(call.fault) for attempt in attempts for call in attempt.calls),
        "errors": Counter(a.outcome.error.kind for a in attempts if a.outcome and a.outcome.error).most_common(),
        "timeline": draw_timeline(journal, attempts, incidents),
        "decided": decided,
        "shown": set(shown),
        "lineage": _trace_lineage(attempts, shown),
        "incidents": sorted(most_harmful, key=lambda incident: incident.t),
        "all_incidents": len(incidents),
        "rounds": _prune_outcomes(run.rounds),
        "outside_rounds": _outside_rounds(run, journal),
        "quoted": shlex.quote,
    }


def _outside_rounds(run: Run, journal: Journal) -> list["OutcomeNode"]:
    """The outcomes that a `Session` gave before any coordinator began a round."""
    first_round = journal.of(RoundBegan)[0].id if run.rounds else len(journal.records)
    return [OutcomeNode(ended.outcome, []) for ended in journal.of(Ended) if ended.id < first_round]


@dataclass
class Lineage:
    """The attempts made under one session's name, through every resume and fresh start."""

    name: str
    steps: list["LineageStep"] = field(default_factory=list)


class LineageStep(NamedTuple):
    """One attempt in a session's lineage, and the sessions that were forked from it."""

    attempt: AttemptView
    forks: list[Lineage]


def _trace_lineage(attempts: Sequence[AttemptView], shown: Sequence[AttemptView]) -> list[Lineage]:
    """The lineages of the decisions in `shown`. Their first attempts and branches, up to a limit, are there too."""
    wanted = set(shown)
    names = {attempt.started.session.name for attempt in shown}
    roots: list[Lineage] = []
    lineages: dict[str, Lineage] = {}
    room = _MAX_UNDECIDED
    for attempt in attempts:
        session = attempt.started.session
        parent = lineages.get(session.parent.name) if session.parent else None
        if attempt not in wanted:
            is_related = parent or session.name in names
            if attempt.decided or not room or not is_related:
                continue
            room -= 1
        if session.name not in lineages:
            lineages[session.name] = Lineage(session.name)
            siblings = parent.steps[-1].forks if parent else roots
            siblings.append(lineages[session.name])
        lineages[session.name].steps.append(LineageStep(attempt, []))
    return roots


class OutcomeNode(NamedTuple):
    """An outcome, and those of its children that the page has room for."""

    outcome: Outcome
    children: list["OutcomeNode"]


def _prune_outcomes(rounds: Sequence[Round]) -> list[tuple[Round, list[OutcomeNode]]]:
    """Goes breadth first, so that no crowd of subtasks pushes out a task above them. Rounds share the room evenly."""
    rounds = rounds[:_MAX_OUTCOMES]
    shown, room = [], _MAX_OUTCOMES
    for index, each in enumerate(rounds):
        share = left = room // (len(rounds) - index)
        top: list[OutcomeNode] = []
        queue = [(each.outcomes, top)]
        for outcomes, nodes in queue:
            if len(outcomes) > min(left, _MAX_IN_DECLARED_ORDER):
                outcomes = sorted(outcomes, key=lambda outcome: outcome.status == "complete")
            nodes += [OutcomeNode(outcome, []) for outcome in outcomes[:left]]
            left -= len(nodes)
            queue += [(node.outcome.children, node.children) for node in nodes]
        room -= share - left
        shown.append((each, top))
    return shown
