"""What the other actions would have cost: the same run again, with one decision forced.

A scenario is deterministic, so a replay on the same seed is identical up to the forced decision, and any difference
after it is due to that decision. A replay whose earlier decisions differ is refused.
"""

from collections.abc import Sequence
from typing import get_args

from relevo.agents.state import Decided, RunBegan
from relevo.schemas.decision import Move
from relevo.schemas.errors import InputError
from relevo.schemas.run import Run
from relevo.sim.report.attempts import AttemptView
from relevo.sim.run import Options, Simulated, run_plan
from relevo.sim.scenario import Plan

_MAX_REPLAYED_RECORDS = 200_000
_MAX_REPLAYED_DECISIONS = 60


def replay_choices(
    plan: Plan, options: Options, actual: Simulated, decided: Sequence[AttemptView]
) -> tuple[dict[AttemptView, dict[Move, Run]], str]:
    """The run that each action gives at each decision, for as long as that is safe and quick, and why it stopped."""
    if plan.make_tasks is not None:
        return {}, "these tasks are Python, and running them again would really run their tools"
    if len(actual.journal.of(RunBegan)) > 1:
        return {}, "this run was taken up from a store, and its earlier parts cannot be played again"
    choices: dict[AttemptView, dict[Move, Run]] = {}
    records_each = len(actual.journal.records) * 2
    for attempt in decided[: min(_MAX_REPLAYED_DECISIONS, _MAX_REPLAYED_RECORDS // records_each)]:
        can_rewind = attempt.decided and attempt.decided.signals.rewind_tokens is not None
        actions = [action for action in get_args(Move) if action != "rewind" or can_rewind]
        try:
            choices[attempt] = {action: _run_with(action, attempt, plan, options, actual) for action in actions}
        except InputError as error:
            return choices, f"playing the run again failed: {error}"
    return choices, "each takes two or three more runs, which would take too long"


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
