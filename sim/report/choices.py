"""What the other choices would have cost: the same run again, with one decision forced."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

from relevo.agents.state.records import Decided, RunBegan
from relevo.schemas.decision import Action
from relevo.schemas.errors import InputError
from relevo.schemas.run import Metrics, Run
from relevo.sim.report.attempts import AttemptView
from relevo.sim.run import Options, Simulated, run_plan
from relevo.sim.scenario.plan import Plan

_MAX_REPLAYED_RECORDS = 200_000
_MAX_PRICED = 60
_ACTIONS: tuple[Action, ...] = get_args(Action)


class Choice(NamedTuple):
    """What a whole run came to, given one action at one decision."""

    action: Action
    status: str
    metrics: Metrics
    broken: list[str]
    """The invariants that did not hold."""


class Priced(NamedTuple):
    choices: dict[AttemptView, list[Choice]]
    why_not_all: str


def price_choices(plan: Plan, options: Options, simulated: Simulated, decided: Sequence[AttemptView]) -> Priced:
    """Tries the other actions at each decision, in the order given, for as long as that is safe and quick."""
    if plan.make_tasks is not None:
        return Priced({}, "these tasks are Python, and running them again would really run their tools")
    if len(simulated.history.of(RunBegan)) > 1:
        return Priced({}, "this run was taken up from a store, and its earlier parts cannot be played again")
    choices: dict[AttemptView, list[Choice]] = {}
    records_each = len(simulated.history.records) * (len(_ACTIONS) - 1)
    for attempt in decided[: min(_MAX_PRICED, _MAX_REPLAYED_RECORDS // records_each)]:
        try:
            choices[attempt] = [
                _choice(action, _given(action, attempt, plan, options, simulated)) for action in _ACTIONS
            ]
        except InputError as error:
            return Priced(choices, f"playing the run again failed: {error}")
    return Priced(choices, "each takes two more runs, and a report does a bounded amount of work")


def _given(action: Action, attempt: AttemptView, plan: Plan, options: Options, actual: Simulated) -> Run:
    if action == attempt.started.action:
        return actual.run
    forced = {**options.forced, (attempt.started.task, attempt.round): action}
    # Made anew, so that nothing which writes outside the run, such as a trace or a store, comes along.
    replay = run_plan(plan, Options(options.seed, options.policy, options.shuffle, forced))
    if _decisions_before(attempt, replay) != _decisions_before(attempt, actual):
        raise InputError("the policy answered the same signals differently, so the runs cannot be compared")
    return replay.run


def _decisions_before(attempt: AttemptView, simulated: Simulated) -> list[tuple[str, Action]]:
    return [(d.decision.task, d.decision.action) for d in simulated.history.of(Decided)[: attempt.number - 1]]


def _choice(action: Action, run: Run) -> Choice:
    return Choice(action, run.status, run.metrics, list(dict.fromkeys(v.invariant for v in run.violations)))
