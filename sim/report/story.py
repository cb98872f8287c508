"""One run of an exploration, as a piece of a page: its timeline, and who was told what the clean run did not tell."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from markupsafe import Markup

from relevo.schemas.outcome import Outcome
from relevo.schemas.program import ProgramRun
from relevo.schemas.run import Run
from relevo.sim.checks.program import Judgement
from relevo.sim.checks.telling import ERRORS
from relevo.sim.explore.trial import Verdict
from relevo.sim.report.attempts import CallView, attempts_in
from relevo.sim.report.diff import Hunk, hunks
from relevo.sim.report.page import render
from relevo.sim.report.timeline import Lane, Trouble, draw_timeline, lanes_of
from relevo.sim.run import Simulated

_OPEN_LANES = 6


def tell(verdict: Verdict, told_when_clean: Mapping[str, str], room: int) -> Markup:
    """`room` is for so many calls. The texts are cut in proportion."""
    if isinstance(verdict.run, Judgement):
        replayed, telling = verdict.run.evidence
        run = verdict.run.as_run("", ())
        changes = [(each.name, each.clean, each.text) for each in telling.changes]
        changes = [each for each in changes if not (each[0] == ERRORS and replayed.execution.error)]
        lanes = _program_lanes(run, {name for name, _, _ in changes})
        ending, seconds, unmade = run.ending, run.seconds, [step.label for step in telling.untold]
    elif isinstance(verdict.run, Simulated):
        result, told = verdict.run.run, told_in(verdict.run.run)
        changes = [(name, told_when_clean.get(name, ""), told.get(name, "")) for name in {**told_when_clean, **told}]
        lanes = lanes_of(attempts_in(verdict.run.journal))
        ending = f"it was stopped ({result.stopped})" if result.stopped else f"the run was {result.status}"
        seconds, unmade = result.metrics.seconds, []
    else:
        return render("story.html", verdict=verdict, timeline=None)
    timeline = draw_timeline(lanes, [seconds], room, _OPEN_LANES)
    values = {"ending": ending, "seconds": seconds, "unmade": unmade, "room": room}
    return render("story.html", verdict=verdict, timeline=timeline, changes=_differences(changes), **values)


def told_in(run: Run) -> dict[str, str]:
    """What each top-level task told the coordinator, over all its attempts."""
    told: defaultdict[str, str] = defaultdict(str)
    for outcome in (outcome for each in run.rounds for outcome in each.outcomes):
        told[f"the coordinator, from {outcome.task}"] += "".join(f"{line}\n" for line in _lines_of(outcome))
    return told


def _lines_of(outcome: Outcome) -> Iterator[str]:
    error = outcome.error
    yield f"attempt {outcome.attempt}: {outcome.status}"
    if error:
        yield f"  error: {error.kind} while {error.attempted}: {error.message}"
        yield from (f"  may have happened: {key}" for key in error.unknown_effects)
    yield from (f"  failed call: {call}" for call in outcome.failed_calls if not (error and error.blames(call)))
    yield from (f"  {claim.kind} {claim.key}: {claim.text}" for claim in outcome.confirmed + outcome.hypotheses)
    yield from (f"  pending: {key}" for key in outcome.pending)
    if outcome.answer:
        yield f"  answer: {outcome.answer}"


def _differences(changes: Iterable[tuple[str, str, str]]) -> list[tuple[str, Hunk]]:
    """Each only once, though an agent's later requests repeat its history."""
    found: dict[tuple[str, ...], tuple[str, Hunk]] = {}
    for name, clean, text in changes:
        for hunk in hunks(clean, text) if clean != text else ():
            changed = (text for has_changed, text in hunk.old + hunk.new if has_changed)
            found.setdefault((name, *changed), (name, hunk))
    return list(found.values())


def _program_lanes(run: ProgramRun, listeners: set[str]) -> list[Lane]:
    lanes: dict[str, Lane] = {}
    for request in run.requests:
        name = request.agent or "not recorded"
        lane = lanes.setdefault(name, Lane(name, [], Trouble.AFFECTED if name in listeners else Trouble.NONE))
        end = run.seconds if request.seconds is None else request.t + request.seconds
        notes = [f"retry {request.attempt - 1}"] * (request.attempt > 1) + list(filter(None, [request.where]))
        call = CallView(request.t, end, request.call, request.tool, notes=notes, result=request.result)
        call.has_failed, call.fault = not request.answered, request.fault
        call.detail = "It was still waiting when the run ended." if request.seconds is None else ""
        lane.calls.append(call)
        if call.has_failed or call.fault:
            lane.trouble = max(lane.trouble, Trouble.FAILED if call.fault else Trouble.STRUCK)
    return list(lanes.values())
