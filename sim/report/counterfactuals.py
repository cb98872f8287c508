"""What the other actions would have cost: the same run again, with one decision forced.

A scenario is deterministic, so a replay on the same seed is identical up to the forced decision, and any difference
after it is due to that decision. A replay whose earlier decisions differ is refused.
"""

from collections.abc import Sequence
from typing import NamedTuple, get_args

from relevo.agents.state import Decided, RunBegan
from relevo.schemas.decision import Move
from relevo.schemas.errors import InputError
from relevo.schemas.run import Run
from relevo.sim.report.attempts import AttemptView
from relevo.sim.run import Options, Simulated, run_plan
from relevo.sim.scenario import Plan

_MAX_REPLAYED_RECORDS = 200_000
_MAX_REPLAYED_DECISIONS = 60
_ACTIONS: tuple[Move, ...] = get_args(Move)


class Choice:
    """What a whole run came to, given one action at one decision. `broken` names the violated invariants."""

    def __init__(self, action: Move, run: Run) -> None:
        self.action, self.status, self.metrics = action, run.status, run.metrics
        self.broken = list(dict.fromkeys(violation.invariant for violation in run.violations))


class Counterfactuals(NamedTuple):
    """The result of every action at each decision that was replayed, and why any others were not."""

    choices: dict[AttemptView, list[Choice]]
    why_not_all: str


def replay_choices(plan: Plan, options: Options, actual: Simulated, decided: Sequence[AttemptView]) -> Counterfactuals:
    """Tries the other actions at each decision, in the order given, for as long as that is safe and quick."""
    if plan.make_tasks is not None:
        return Counterfactuals({}, "these tasks are Python, and running them again would really run their tools")
    if len(actual.journal.of(RunBegan)) > 1:
        return Counterfactuals({}, "this run was taken up from a store, and its earlier parts cannot be played again")
    choices: dict[AttemptView, list[Choice]] = {}
    records_each = len(actual.journal.records) * 2
    for attempt in decided[: min(_MAX_REPLAYED_DECISIONS, _MAX_REPLAYED_RECORDS // records_each)]:
        try:
            runs = {action: _run_with(action, attempt, plan, options, actual) for action in _open_to(attempt)}
        except InputError as error:
            return Counterfactuals(choices, f"playing the run again failed: {error}")
        choices[attempt] = [Choice(action, run) for action, run in runs.items()]
    return Counterfactuals(choices, "each takes two or three more runs, and a report does a bounded amount of work")


def _open_to(attempt: AttemptView) -> list[Move]:
    can_rewind = attempt.decided and attempt.decided.signals.rewind_tokens is not None
    return [action for action in _ACTIONS if action != "rewind" or can_rewind]


def _run_with(action: Move, attempt: AttemptView, plan: Plan, options: Options, actual: Simulated) -> Run:
    if action == attempt.move:
        return actual.run
    forced = {**options.forced, (attempt.started.task, attempt.round): action}
    # Made anew, so that nothing which writes outside the run, such as a trace or a store, comes along.
    replay = run_plan(plan, Options(options.seed, options.policy, options.shuffle, forced))
    if _decisions_before(attempt, replay) != _decisions_before(attempt, actual):
        raise InputError("the policy answered the same signals differently, so the runs cannot be compared")
    return replay.run


def _decisions_before(attempt: AttemptView, simulated: Simulated) -> list[tuple[str, Move]]:
    return [(d.decision.task, d.decision.move) for d in simulated.journal.of(Decided)[: attempt.number - 1]]
