"""Prints a run, round by round."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from relevo.cli.render.terminal import COLOURS, Span, coloured, echo, say
from relevo.schemas.decision import Decision
from relevo.schemas.duration import format_duration
from relevo.schemas.outcome import Error, Outcome
from relevo.schemas.run import Round, Run
from relevo.schemas.summary import Summary
from relevo.schemas.text import count, first_few, listed, one_line

_MAX_LISTED = 20
_MAX_KEYS = 8
_MAX_ANSWER = 140
_ACTIONS = {
    "resume": "resumes its session",
    "fork": "forks its session",
    "rewind": "rewinds: it forks from its last valid point",
    "fresh_summary": "starts from a fresh summary",
}
_ERROR_PHRASES = {
    "timeout": "timed out",
    "crash": "failed",
    "rate_limit": "was rate-limited",
    "denied": "was denied",
    "malformed": "gave a malformed reply",
    "overflow": "overflowed the context",
    "cancelled": "was cancelled",
    "incomplete": "stopped short",
    "stale_effect": "is out of date",
}
_SUMMARY_STYLES = {
    "Confirmed": "green",
    "Decided": "green",
    "Unverified": "yellow",
    "Discarded": "red",
    "Failed:": "red",
}


def show_run(run: Run, faults: Sequence[str] = (), failed: Sequence[str] = (), is_scripted: bool = False) -> None:
    """`failed` names the tasks that failed with no fault injected. Only a scripted run can be shown to be correct."""
    is_real = run.seed is None
    how = f"real, policy {run.policy}" if is_real else f"simulated, policy {run.policy}, seed {run.seed}"
    say((run.name or "run", "bold"), (f"  {how}", "dim"))
    if faults:
        say(("Injecting " + ", ".join(faults), "dim"))
    for each in run.rounds:
        echo()
        _show_round(each)
    if run.summary.text:
        echo()
        _show_summary(run.summary)
    echo()
    _show_result(run, is_scripted)
    if not is_real:
        _show_checks(run, failed)


def describe_failed(tasks: Sequence[str]) -> str:
    return f"{count(len(tasks), 'task')} failed with no fault injected: {_listing(tasks)}"


def _show_summary(summary: Summary) -> None:
    say(("Summary", "bold"))
    for line in summary.text.split("\n"):
        label, _, rest = line.partition(" ")
        say((label, _SUMMARY_STYLES.get(label, "")), f" {rest}", prefix="  ", hang=" " * 6)


def show_outcome(outcome: Outcome, lead: str = "  ", indent: str = "  ") -> None:
    """An outcome and its children as a tree. `lead` starts its first line, and `indent` the lines under it."""
    is_root = not lead.strip()
    name = outcome.task if is_root else outcome.task.rpartition("/")[2]
    attempt = f" (attempt {outcome.attempt})" if outcome.attempt > 1 else ""
    hang = indent + ("│ " if outcome.children else "  ")
    head: list[Span] = [(name, "bold"), (attempt, "dim"), " ", coloured(outcome.status)]
    say(*head, _findings(outcome), prefix=(lead, "dim"), hang=(hang, "dim"))
    for note in _notes(outcome, is_root):
        say(note, prefix=(hang, "dim"), hang=(hang, "dim"))
    shown, rest = _failures_first(outcome.children)
    for place, child in enumerate(shown, 1):
        if place == len(shown) and not rest:
            show_outcome(child, indent + "└─ ", indent + "   ")
        else:
            show_outcome(child, indent + "├─ ", indent + "│  ")
    if rest:
        say((rest, "dim"), prefix=(indent + "└─ ", "dim"))


def _notes(outcome: Outcome, is_root: bool) -> Iterator[Span]:
    """The lines under an outcome: its error, the failures that it caught, and what it saw."""
    if error := outcome.error:
        if not any(child.error and child.error.message == error.message for child in outcome.children):
            yield error.message, "dim"
        if not error.retryable and is_root:
            yield _why_not_retried(error), "red"
    caught = [call for call in outcome.failed_calls if call.task == outcome.task and not (error and error.blames(call))]
    for line in first_few([f"went on without {one_line(str(call), 300)}" for call in caught], _MAX_KEYS, "failed call"):
        yield line, "red"
    if seen := _seen(outcome):
        yield seen, "dim"


def _show_round(each: Round) -> None:
    say((f"Round {each.round}", "bold"), (f"  at {format_duration(each.t)}", "dim"))
    decisions = defaultdict(list)
    for decision in each.decisions:
        decisions[decision.task.partition("/")[0]].append(decision)
    shown, rest = _failures_first(each.outcomes)
    for outcome in shown:
        for decision in decisions[outcome.task][:_MAX_LISTED]:
            _show_decision(decision)
        show_outcome(outcome)
    if rest:
        say((rest, "dim"), prefix="  ")
    for event in each.events[:_MAX_LISTED]:
        say((event, "blue"), prefix=("  ~ ", "blue"))
    if len(each.events) > _MAX_LISTED:
        say((f"and {len(each.events) - _MAX_LISTED:,} more events", "dim"), prefix=("  ~ ", "blue"))


def _show_decision(decision: Decision) -> None:
    colour = COLOURS[decision.action]
    how = "one after another" if decision.action == "resume" else "apart"
    branches = f", to try {_listing(decision.branches)} {how}" if decision.branches else ""
    say((decision.task, "bold"), " ", (_ACTIONS[decision.move], colour), branches, prefix=("  > ", colour))
    for reason in decision.reasons:
        say((f"{reason.code}: {reason.detail}".removesuffix(": "), "dim"), prefix="    ")


def _findings(outcome: Outcome) -> str:
    keys_by_verb = {
        "confirmed": [claim.key for claim in outcome.confirmed if claim.kind == "finding"],
        "supposed": [claim.key for claim in outcome.hypotheses],
        "decided": [claim.key for claim in outcome.confirmed if claim.kind == "decision"],
    }
    parts = [f"{verb} {_listing(list(dict.fromkeys(keys)))}" for verb, keys in keys_by_verb.items() if keys]
    if outcome.answer:
        parts.append(f'answered "{one_line(outcome.answer, _MAX_ANSWER)}"')
    problems = []
    if outcome.pending:
        problems.append(f"did not reach {_listing(outcome.pending)}")
    if outcome.error:
        problems.append(f"{_what_failed(outcome.error, outcome.task)} {_ERROR_PHRASES[outcome.error.kind]}")
    if problems:
        parts.append(": ".join(problems))
    return f": {'; '.join(parts)}" if parts else ""


def _seen(outcome: Outcome) -> str:
    """What an attempt that fell short had seen. Its subtasks show their own."""
    kept = [each for each in outcome.observations if each.result is not None]
    of_children = {each for child in outcome.children for each in child.observations}
    own = [each.source or f"{each.tool} {each.arguments}" for each in kept if each not in of_children]
    return f"saw {_listing(own)}" if own and outcome.error else ""


def _what_failed(error: Error, task: str) -> str:
    where = error.where
    if not where.tool:
        return "it" if where.task == task else where.task
    call = "the model request" if where.tool == "model" else f"tool {where.tool}"
    return call if where.task == task else f"{call} in {where.task}"


def _why_not_retried(error: Error) -> str:
    if error.unknown_effects:
        return f"Not retried: nobody knows whether {_listing(error.unknown_effects)} took effect."
    return "Not retried: another attempt would meet the same."


def _failures_first(outcomes: Sequence[Outcome]) -> tuple[Sequence[Outcome], str]:
    """As many outcomes as a person will read, failures first, and a count of the rest."""
    if len(outcomes) <= _MAX_LISTED:
        return outcomes, ""
    ranked = sorted(outcomes, key=lambda outcome: outcome.status == "complete")
    rest = Counter(outcome.status for outcome in ranked[_MAX_LISTED:])
    counts = ", ".join(f"{number:,} {status}" for status, number in rest.items())
    return ranked[:_MAX_LISTED], f"and {rest.total():,} more ({counts}); --json has them all"


def _listing(keys: Sequence[str]) -> str:
    shown = [one_line(key, 60) for key in keys[:_MAX_KEYS]]
    if len(keys) > _MAX_KEYS:
        shown.append(f"{len(keys) - _MAX_KEYS:,} more")
    return listed(shown)


def _show_result(run: Run, is_scripted: bool) -> None:
    metrics = run.metrics
    correctness: Span = (" and correct", "green") if metrics.correct else (" but not correct", "red")
    stopped = {
        "max_rounds": "; stopped at max_rounds",
        "max_tokens": "; stopped at max_tokens",
        "stuck": "; it got stuck",
        None: "",
    }[run.stopped]
    time = f", in {format_duration(metrics.seconds)} and {count(len(run.rounds), 'round')}{stopped}"
    is_judged = run.status == "complete" and (is_scripted or metrics.correct is False)
    say(coloured(run.status), correctness if is_judged else "", time, prefix=("Result  ", "bold"))
    calls = count(metrics.tool_calls, "tool call")
    wasted = "" if metrics.wasted_calls is None else f"{metrics.wasted_calls} wasted, "
    calls += f" ({wasted}{metrics.repeated_calls} repeated)"
    cost = f"cost in input tokens: {metrics.cost:,.0f}" if metrics.tokens else "no tokens were counted"
    say(f"{calls}; {cost}", prefix=("Cost    ", "bold"))


def _show_checks(run: Run, failed: Sequence[str]) -> None:
    if run.ok and not failed:
        say(("no invariant or expectation was broken", "green"), prefix=("Checks  ", "bold"))
    for violation in run.violations:
        say((violation.invariant, "red"), f": {violation.detail}", prefix=("Broken  ", "bold"))
    for problem in run.unmet:
        say((problem, "red"), prefix=("Unmet   ", "bold"))
    if failed:
        say((describe_failed(failed), "red"), prefix=("Failed  ", "bold"))
