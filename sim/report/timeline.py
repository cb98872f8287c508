"""The timeline that every page shares: a lane for each task, or for each agent of a program.

A run can be far larger than a page. The lanes that are in trouble, and the calls that went wrong, are kept first.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import groupby
from typing import NamedTuple

from relevo.agents.state import RoundBegan
from relevo.schemas.settings import ancestry
from relevo.sim.report.attempts import AttemptView, CallView
from relevo.sim.report.axis import TimeAxis

_MAX_LANES = 1200
_MAX_MARKS_IN_A_LANE = 1000
_SHARES_OF_A_TROUBLED_LANE = 5
_MAX_ROWS = 4
_ROUND_LABEL_ROOM = 0.08


class Trouble(IntEnum):
    """How much a lane needs its reader."""

    NONE = 0
    AFFECTED = 1
    """It completed after a new start, or was told something new."""
    STRUCK = 2
    """One of its calls failed, or met a fault."""
    PASSED_ON = 3
    """It did not complete, because a subtask did not."""
    FAILED = 4


@dataclass
class Lane:
    """The calls of one agent. Only a task has attempts."""

    name: str
    calls: list[CallView]
    trouble: Trouble
    attempts: list[AttemptView] = field(default_factory=list)
    undrawn: int = 0
    """The calls and attempts that there was no room for."""

    def stacked(self) -> Iterator[tuple[CallView, int]]:
        """Puts each call in the first row that is free when it starts, or else in the last row."""
        busy_until = [0.0] * _MAX_ROWS
        for call in self.calls:
            row = next((row for row, t in enumerate(busy_until) if t <= call.t), _MAX_ROWS - 1)
            busy_until[row] = call.end
            yield call, row

    def pins(self) -> list[tuple[float, str, AttemptView | None]]:
        """The time and name of each decision, with the attempt that it began, and of each fault or row of faults."""
        decisions = [(attempt.started.t, attempt.move or "", attempt) for attempt in self.attempts if attempt.decided]
        firsts = (next(alike) for _, alike in groupby(self.calls, lambda call: call.fault))
        faults = [(call.t, call.fault, None) for call in firsts if call.fault]
        return sorted([*decisions, *faults], key=lambda pin: pin[0])

    def in_order(self) -> list[CallView | AttemptView]:
        """Each attempt follows its calls."""
        steps: list[CallView | AttemptView] = [*self.calls, *self.attempts]
        return sorted(steps, key=lambda step: step.attempt)

    def cut_to(self, room: int) -> "Lane":
        """Keeps the last attempts, the first and last calls, those that went wrong, and then the calls near those."""
        attempts, last = self.attempts[-max(room // 2, 1) :], len(self.calls) - 1
        wrong = [n for n, call in enumerate(self.calls) if call.has_failed or call.fault] or [0]
        first_choice = dict.fromkeys([wrong[0], wrong[-1], last, 0, *wrong])
        others = sorted((n for n in range(last) if n not in first_choice), key=lambda n: abs(n - wrong[0]))
        kept = set([*first_choice, *others][: max(room - len(attempts), 1)])
        calls = [call for n, call in enumerate(self.calls) if n in kept]
        return replace(self, calls=calls, attempts=attempts, undrawn=self.marks - len(calls) - len(attempts))

    @property
    def marks(self) -> int:
        return len(self.calls) + len(self.attempts)


class Timeline(NamedTuple):
    """Everything that the timeline's template draws."""

    axis: TimeAxis
    lanes: list[Lane]
    more_lanes: list[Lane]
    """Those that are folded away at first."""
    total: int
    """How many lanes the run has."""


def draw_timeline(lanes: Sequence[Lane], moments: Iterable[float], room: int, open_lanes: int) -> Timeline:
    """`room` is for so many calls and attempts in all. A few lanes keep their order, and many go by their trouble."""
    shown = list(lanes)
    if len(shown) > (most := min(_MAX_LANES, room // 4)) or len(shown) > open_lanes:
        shown = sorted(shown, key=lambda lane: lane.trouble, reverse=True)[:most]
    # The short lanes go first, and leave the rest of their share to the long ones.
    shares = [_SHARES_OF_A_TROUBLED_LANE if lane.trouble >= Trouble.STRUCK else 1 for lane in shown]
    shares_left = sum(shares)
    for place in sorted(range(len(shown)), key=lambda place: shown[place].marks / shares[place]):
        own_room = min(room * shares[place] // shares_left, _MAX_MARKS_IN_A_LANE)
        if shown[place].marks > own_room:
            shown[place] = shown[place].cut_to(own_room)
        room, shares_left = room - shown[place].marks, shares_left - shares[place]
    calls = [(call.t, call.end) for lane in lanes for call in lane.calls]
    spans = calls + [(attempt.started.t, attempt.end) for lane in lanes for attempt in lane.attempts]
    axis = TimeAxis([*moments, *(t for span in spans for t in span)], (end - start for start, end in calls or spans))
    return Timeline(axis, shown[:open_lanes], shown[open_lanes:], len(lanes))


def lanes_of(attempts: Sequence[AttemptView]) -> list[Lane]:
    """A lane for each task, with its subtasks under it."""
    by_task: defaultdict[str, list[AttemptView]] = defaultdict(list)
    for attempt in attempts:
        by_task[attempt.started.task].append(attempt)
    paths = sorted(by_task, key=lambda path: [by_task[up][0].started.id for up in ancestry(path) if up in by_task])
    return [_task_lane(path, by_task[path]) for path in paths]


def _task_lane(path: str, attempts: list[AttemptView]) -> Lane:
    calls, last = [call for attempt in attempts for call in attempt.calls], attempts[-1]
    if last.error and not last.verdict:  # A branch that lost is no failure.
        trouble = Trouble.FAILED if last.error.where.task == path else Trouble.PASSED_ON
    elif any(call.has_failed or call.fault for call in calls):
        trouble = Trouble.STRUCK
    else:
        is_routine = all(each.status == "complete" and each.move in (None, "resume") for each in attempts)
        trouble = Trouble.NONE if is_routine else Trouble.AFFECTED
    return Lane(path, calls, trouble, attempts)


def round_labels(
    rounds: Sequence[RoundBegan], attempts: Sequence[AttemptView], axis: TimeAxis
) -> list[tuple[RoundBegan, RoundBegan, float]]:
    """The first and last round of each label, and when the last ended. Rounds that start close together share one."""
    ends = {attempt.round: attempt.end for attempt in sorted(attempts, key=lambda attempt: attempt.end)}
    labels: list[tuple[RoundBegan, RoundBegan, float]] = []
    for began in rounds:
        is_close = labels and axis.place(began.t) - axis.place(labels[-1][0].t) < _ROUND_LABEL_ROOM
        first = labels.pop()[0] if is_close else began
        labels.append((first, began, ends.get(began.number, began.t)))
    return labels
