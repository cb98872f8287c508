"""Prints an exploration: what it covered, and then what broke."""

from relevo.cli.render.table import show_table
from relevo.cli.render.terminal import Span, echo, say
from relevo.schemas.exploration import RERUN_ADVICE, Coverage, Exploration, Failure, Rerun
from relevo.schemas.text import count, first_few, one_line

_MAX_TASKS_LISTED = 12
_MAX_TOOLS_LISTED = 8
_MAX_DETAIL_CHARS = 600
STOPPED = {
    "interrupted": "interrupted before the end",
    "stuck": "stopped early, as runs that never end are costly; fix those and explore again",
    "time_limit": "stopped at the time limit",
    "off_recording": "stopped, as the recording does not fit these tasks; record them again",
}

_BEYOND_HELP = ("denied", "silent")
"""No agent can get over these faults."""


def show_exploration(result: Exploration) -> None:
    say((result.name or "explore", "bold"), (f"  simulated, policy {result.policy}, seed {result.seed}", "dim"))
    echo()
    tried = f"the clean run, {count(result.single_faults, 'single fault')}, {count(result.seeded_runs, 'seeded run')}"
    say(tried, prefix=("Tried    ", "bold"))
    if result.untried:
        say((str(result.untried), "yellow"), prefix=("Untried  ", "bold"))
    _show_coverage(result.coverage)
    say(", ".join(["the invariants", *result.checked]), prefix=("Checked  ", "bold"))
    for place, line in enumerate(result.survival):
        say(one_line(line), prefix=(" " * 9 if place else "Survived ", "bold"))
    if result.table:
        echo()
        show_table(result)
    for rerun in result.reruns:
        echo()
        _show_rerun(rerun)
    if result.reruns:
        echo()
        say(RERUN_ADVICE, prefix=" " * 9)
    for failure in result.failures:
        echo()
        _show_failure(failure)
    echo()
    found: Span = (count(len(result.failures), "failure"), "red") if result.failures else ("no failures", "green")
    notes = ""
    if result.reruns:
        notes += f"; {count(len(result.reruns), 'tool')} ran again"
    if result.off_recording:
        notes += f"; {count(result.off_recording, 'run')} left the recording"
    lost = [cell.outcome for cell in result.table if not (cell.lasting or cell.saved_by or cell.kind in _BEYOND_HELP)]
    swallowed, fatal = lost.count("went_on"), lost.count("raised") + lost.count("hung")
    if result.survival and (swallowed or fatal) and not result.failures:
        found = "no failures", "yellow"
        notes += f"; {count(swallowed, 'fault')} swallowed" if swallowed else ""
        notes += f"; {count(fatal, 'fault')} ended a task for good" if fatal else ""
    if result.stopped:
        notes += f"; {STOPPED[result.stopped]}"
    say(found, f" in {count(result.runs, 'run')}", (notes, "yellow"), prefix=("Result   ", "bold"))


def _show_coverage(coverage: Coverage) -> None:
    kinds = len(coverage.faults)
    full = sum(len(site.kinds) == kinds for site in coverage.sites)
    say(f"{full:,} of {len(coverage.sites):,} met all {kinds} kinds of fault", prefix=("Sites    ", "bold"))
    tools: dict[str, list[str]] = {}
    for site in sorted(coverage.sites, key=lambda site: len(site.kinds)):
        gap = f" ({len(site.kinds)} of {kinds})" if len(site.kinds) < kinds else ""
        tools.setdefault(site.task, []).append(one_line(site.tool, 40) + gap)
    for task, names in list(tools.items())[:_MAX_TASKS_LISTED]:
        say(f"{task}: ", (", ".join(first_few(names, _MAX_TOOLS_LISTED)), "dim"), prefix=" " * 9, hang=" " * 11)
    if len(tools) > _MAX_TASKS_LISTED:
        say((f"and {count(len(tools) - _MAX_TASKS_LISTED, 'more task')}; --json has them all", "dim"), prefix=" " * 9)
    for label, counts in (("Faults   ", coverage.faults), ("Events   ", coverage.events)):
        listing = ", ".join(f"{kind}={number}" for kind, number in counts.items() if number)
        say(listing or "none", prefix=(label, "bold"))


def _show_causes(causes: list[str]) -> None:
    for place, cause in enumerate(causes):
        say(cause, prefix=("  and    " if place else "  by     ", "dim"))


def _show_rerun(rerun: Rerun) -> None:
    say((rerun.tool, "yellow"), " ran again with the same arguments", prefix=("Rerun    ", "bold"))
    _show_causes(rerun.faults)
    echo(f"  replay {one_line(rerun.replay)}")


def _show_failure(failure: Failure) -> None:
    say((failure.invariant, "red"), (f"  in {count(failure.count, 'run')}", "dim"), prefix=("Broken   ", "bold"))
    say(one_line(failure.detail, _MAX_DETAIL_CHARS), prefix=" " * 9)
    _show_causes(failure.cause or ["nothing: it needs no fault"])
    if not failure.repeatable:
        say(("Your agents are not repeatable: this run does not always fail.", "yellow"), prefix=" " * 9)
    echo(f"  replay {one_line(failure.replay)}")  # Unwrapped, so that it can be pasted.
