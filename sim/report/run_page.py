"""The report of one simulated run."""

import os
import shlex
from collections import Counter

from relevo.sim.report.attempts import attempts_in
from relevo.sim.report.choices import price_choices
from relevo.sim.report.lineage import trace_lineage
from relevo.sim.report.outcome_tree import prune
from relevo.sim.report.page import write_page
from relevo.sim.report.retractions import upsets_in
from relevo.sim.report.timeline import draw_timeline
from relevo.sim.run import Options, Simulated
from relevo.sim.scenario.plan import Plan

_MAX_DECISIONS = 500
_MAX_UPSETS = 200


def write_run_report(path: str | os.PathLike[str], plan: Plan, options: Options, simulated: Simulated) -> None:
    """Writes the page for what `run_plan(plan, options)` returned. A scenario is run again to price other choices."""
    run, history = simulated
    attempts = attempts_in(history)
    decided = sorted((a for a in attempts if a.decided), key=lambda attempt: attempt.started.action == "resume")
    shown = decided[:_MAX_DECISIONS]
    upsets = upsets_in(history)
    most_harmful = sorted(upsets, key=lambda upset: -len(upset.losses))[:_MAX_UPSETS]
    write_page(
        path,
        "run.html",
        run=run,
        settings=plan.settings,
        attempts=attempts,
        faults=sum(bool(call.fault) for attempt in attempts for call in attempt.calls),
        errors=Counter(a.outcome.error.kind for a in attempts if a.outcome and a.outcome.error).most_common(),
        timeline=draw_timeline(history, attempts, upsets),
        decided=decided,
        shown=set(shown),
        lineage=trace_lineage(attempts, shown),
        priced=price_choices(plan, options, simulated, shown),
        upsets=sorted(most_harmful, key=lambda upset: upset.t),
        all_upsets=len(upsets),
        rounds=prune(run.rounds),
        quoted=shlex.quote,
    )
