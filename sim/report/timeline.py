"""The timeline: a lane for each subagent, and what happened in the world around them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from relevo.agents.state.journal import History
from relevo.agents.state.records import RoundBegan
from relevo.schemas.settings import ancestry
from relevo.sim.report.attempts import AttemptView, CallView
from relevo.sim.report.retractions import Upset
from relevo.sim.report.time_axis import TimeAxis

_OPEN_LANES = 16
_MAX_LANES = 1200
_MAX_MARKS = 20_000
_MAX_MARKS_IN_A_LANE = 1000
_MAX_ROWS = 4


class Pin(NamedTuple):
    """A decision or, with a call, the fault that struck it."""

    t: float
    attempt: AttemptView
    struck: CallView | None = None


class Lane(NamedTuple):
    path: str
    attempts: list[AttemptView]
    calls: list[tuple[CallView, int]]
    """Each with its row: calls that overlap are stacked."""
    rows: int
    pins: list[Pin]


class Timeline(NamedTuple):
    axis: TimeAxis
    rounds: list[tuple[RoundBegan, float]]
    """Each with the time when its last attempt ended."""
    lanes: list[Lane]
    more_lanes: list[Lane]
    """Those that are folded away at first."""
    subagents: int
    undrawn: int
    """The calls and attempts of these lanes that there was no room for."""


def draw_timeline(history: History, attempts: Sequence[AttemptView], upsets: Sequence[Upset]) -> Timeline:
    by_task: defaultdict[str, list[AttemptView]] = defaultdict(list)
    for attempt in attempts:
        by_task[attempt.started.task].append(attempt)
    paths = sorted(by_task, key=lambda path: _interest(by_task[path]), reverse=True)[:_MAX_LANES]
    lanes, room = [], _MAX_MARKS
    for place, path in enumerate(paths):
        fair_share = room // (len(paths) - place)
        lanes.append(_lane(path, by_task[path], min(fair_share, _MAX_MARKS_IN_A_LANE)))
        room -= len(lanes[-1].attempts) + len(lanes[-1].calls)
    marks = sum(1 + len(attempt.calls) for path in paths for attempt in by_task[path])

    def tree_order(lane: Lane) -> list[int]:
        return [by_task[path][0].started.id for path in ancestry(lane.path)]

    ends = {attempt.round: attempt.end for attempt in sorted(attempts, key=lambda attempt: attempt.end)}
    rounds = [(began, ends.get(began.number, began.t)) for began in history.of(RoundBegan)]
    calls = [(view.call.t, view.end) for attempt in attempts for view in attempt.calls]
    spans = [*calls, *((attempt.started.t, attempt.end) for attempt in attempts)]
    moments = [*(t for span in spans for t in span), *(upset.t for upset in upsets), history.records[-1].t]
    return Timeline(
        TimeAxis(moments, (end - start for start, end in calls or spans)),
        rounds,
        sorted(lanes[:_OPEN_LANES], key=tree_order),
        sorted(lanes[_OPEN_LANES:], key=tree_order),
        len(by_task),
        marks - (_MAX_MARKS - room),
    )


def _interest(attempts: Sequence[AttemptView]) -> tuple[bool, bool]:
    return attempts[-1].status != "complete", any(not a.is_routine or any(c.fault for c in a.calls) for a in attempts)


def _lane(path: str, attempts: Sequence[AttemptView], room: int) -> Lane:
    """With too little room, the last attempts and the calls that went wrong come first."""
    kept = list(attempts[-room:])
    calls = sorted((view for attempt in kept for view in attempt.calls), key=lambda v: not (v.error or v.fault))
    stacked = list(_stack(sorted(calls[: room - len(kept)], key=lambda view: view.call.id)))
    pins = [Pin(attempt.started.t, attempt) for attempt in kept if attempt.decided]
    drawn = {view.call for view, _ in stacked}
    pins += [Pin(v.call.t, attempt, v) for attempt in kept for v in attempt.calls if v.fault and v.call in drawn]
    rows = 1 + max((row for _, row in stacked), default=0)
    return Lane(path, kept, stacked, rows, sorted(pins, key=lambda pin: pin.t))


def _stack(calls: Sequence[CallView]) -> Iterator[tuple[CallView, int]]:
    busy_until = [0.0] * _MAX_ROWS
    for view in calls:
        row = next((row for row, t in enumerate(busy_until) if t <= view.call.t), _MAX_ROWS - 1)
        busy_until[row] = view.end
        yield view, row
