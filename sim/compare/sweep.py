"""The settings that a sweep visits: every combination of the values given."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import NamedTuple

from relevo.schemas.comparison import Point, Standings, Sweep
from relevo.schemas.errors import InputError
from relevo.schemas.text import encodable
from relevo.schemas.world import Spread
from relevo.sim.scenario import Plan

MAX_POINTS = 1000


class SweepPoint(NamedTuple):
    """One combination. The first swept key comes last in `values`, as it is the one that changes fastest."""

    values: dict[str, str]
    plan: Plan


def sweep_points(plan: Plan, sweep: Mapping[str, Iterable[object]]) -> list[SweepPoint]:
    axes = {key: _axis(key, sweep[key]) for key in reversed(list(sweep))}
    if (size := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise InputError(f"the sweep has {size:,} combinations, over the limit of {MAX_POINTS:,}; give fewer values")
    if not axes:
        return []
    found = []
    for labels in product(*axes.values()):
        values = dict(zip(axes, labels, strict=True))
        found.append(SweepPoint(values, plan.with_settings({key: axes[key][values[key]] for key in sweep})))
    return found


def group_into_curves(points: Iterable[SweepPoint], results: Iterator[Standings]) -> list[Sweep]:
    """Groups the points into curves along the first swept key, one for each combination of the other keys."""
    sweeps: list[Sweep] = []
    for point, result in zip(points, results, strict=True):
        *given, (key, value) = point.values.items()
        if not sweeps or sweeps[-1].given != dict(given):
            sweeps.append(Sweep(key=key, given=dict(given), points=[]))
        sweeps[-1].points.append(Point(value=value, x=_as_number(point.plan, key), **dict(result)))
    return sweeps


def _axis(key: str, values: Iterable[object]) -> dict[str, object]:
    """Each value once, by its text."""
    is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    axis = {_text(value): value for value in values} if is_list else {}
    if not axis:
        raise InputError(f"cannot sweep {key}: give it a list of values, such as [0, 0.5, 1]")
    return axis


def _text(value: object) -> str:
    return encodable(json.dumps(value, default=str) if isinstance(value, bool | list | dict) else value)


def _as_number(plan: Plan, key: str) -> float | None:
    """The swept setting's position on a numeric axis, if it has one."""
    value: object = plan.settings
    for name in key.split("."):
        value = getattr(value, name, None)
    if isinstance(value, Spread):
        return value.median
    if isinstance(value, int | float) and not isinstance(value, bool) and value < 1e300:
        return float(value)
    return None
