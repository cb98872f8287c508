"""Prints a program's exploration, with its findings first, and the story of one of its runs."""

from collections.abc import Sequence
from itertools import groupby

from relevo.cli.render.explore import STOPPED
from relevo.cli.render.table import show_table
from relevo.cli.render.terminal import Span, echo, say, show_omitted
from relevo.schemas.duration import format_duration
from relevo.schemas.exploration import Exploration, Finding
from relevo.schemas.program import ProgramRun, SentRequest
from relevo.schemas.text import count, one_line

_MAX_REQUESTS = 60
_MAX_OUTPUT_LINES = 20
_MAX_DETAIL_CHARS = 600


def show_program_exploration(result: Exploration) -> None:
    say((result.name, "bold"), (f"  replayed offline, seed {result.seed}", "dim"))
    for failure in result.failures:
        echo()
        _show_finding(failure, f"  in {count(failure.count, 'run')}")
        if not failure.repeatable:
            say(("The program is not repeatable: this run does not always fail.", "yellow"), prefix="  ")
        echo(f"  replay {one_line(failure.replay)}")  # Unwrapped, so that it can be pasted.
    if result.table:
        echo()
        show_table(result)
    echo()
    tried = f"the clean run, {count(result.single_faults, 'single fault')}, {count(result.seeded_runs, 'seeded run')}"
    calls, sampled = sum(agent.calls for agent in result.agents), sum(agent.tried for agent in result.agents)
    if sampled < calls:
        tried += f"; at {sampled:,} of {calls:,} calls: where one line makes many, its first, middle and last"
    say(tried, prefix=("Tried    ", "bold"))
    if result.untried:
        say((str(result.untried), "yellow"), prefix=("Untried  ", "bold"))
    found: Span = (count(len(result.failures), "finding"), "red") if result.failures else ("no findings", "green")
    notes = f"; {result.off_recording:,} left the recording, and could not be judged" if result.off_recording else ""
    if result.stopped:
        notes += f"; {STOPPED[result.stopped]}"
    say(found, f" in {count(result.runs, 'run')}", (notes, "yellow"), prefix=("Result   ", "bold"))


def show_program_run(run: ProgramRun) -> None:
    say((run.name, "bold"), (f"  replayed offline, with {' and '.join(run.faults) or 'no fault'}", "dim"))
    echo()
    alike = [list(same) for _, same in groupby(run.requests, lambda each: (each.agent, each.call, each.result))]
    for requests in alike[:_MAX_REQUESTS]:
        _show_requests(requests)
    show_omitted(len(alike), _MAX_REQUESTS)
    _show_text("Output", run.output)
    _show_text("Error output", "" if run.outcome == "raised" and "raised" in run.ending else run.error_output)
    if run.files:
        echo()
        say(", ".join(run.files), (" (thrown away)", "dim"), prefix=("Wrote   ", "bold"))
    for violation in run.violations:
        echo()
        _show_finding(violation)
    echo()
    verdict: Span = (count(len(run.violations), "finding"), "red") if run.violations else ("no findings", "green")
    left = "it left the recording, and was judged only so far: " if run.outcome == "off_recording" else ""
    say(verdict, f"; after {format_duration(run.seconds)} {left}{run.ending}", prefix=("Result  ", "bold"))


def _show_finding(finding: Finding, note: str = "") -> None:
    say((finding.invariant, "red"), (f" at {finding.where}" if finding.where else "", "bold"), (note, "dim"))
    say(one_line(finding.detail, _MAX_DETAIL_CHARS), prefix="  ")
    for label, text in (("told", finding.told), ("lost", finding.lost), ("fix", finding.fix)):
        if text:
            say(one_line(text, _MAX_DETAIL_CHARS), prefix=(f"  {label:<7}", "dim"))


def _show_requests(requests: Sequence[SentRequest]) -> None:
    """One line for a request and its repeats, if all went alike."""
    first = requests[0]
    call = f" call {first.call}" if first.call else ""
    tool = "" if first.tool == "model" else f" ({first.tool})"
    times = (
        f", {len(requests)} times"
        if len(requests) > 1
        else ", on a repeat"
        if first.attempt > 1 and first.answered
        else ""
    )
    result: Span = (first.result, "" if first.answered else "red")
    prefix = (f"{format_duration(first.t):>7}  ", "dim")
    say((first.agent or "a new request", "bold"), f"{call}{tool}: ", result, times, prefix=prefix)


def _show_text(title: str, text: str) -> None:
    lines = text.rstrip().splitlines()
    if lines:
        echo()
        say((title, "bold"))
        if len(lines) > _MAX_OUTPUT_LINES:
            say(
                (f"{count(len(lines) - _MAX_OUTPUT_LINES, 'line')} before these; --json has them all", "dim"),
                prefix="  ",
            )
        for line in lines[-_MAX_OUTPUT_LINES:]:
            echo(f"  {one_line(line, _MAX_DETAIL_CHARS)}")
