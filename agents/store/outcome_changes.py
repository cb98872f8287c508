"""Storing an outcome as a change to its task's last one.

An outcome lists all that its task holds so far. If each were stored whole, a session that gives one on every turn would
grow its store with the square of its length. So in each list, `[START, STOP]` stands for that slice of the same list in
the record that `since` names:

    {"task": "chat", "since": 812, "confirmed": [[0, 200], {"key": "the new one", ...}], ...}
"""

from collections.abc import Iterable, Sequence
from typing import Any

from relevo.agents.state import Ended
from relevo.schemas.outcome import Outcome

_Data = dict[str, Any]
_LISTS = ("confirmed", "hypotheses", "pending", "observations", "failed_calls")
_OPTIONAL = ("observations", "answer", "failed_calls")


class LastOutcomes:
    """The last outcome that was stored for each task. `ended` has the records from earlier processes."""

    def __init__(self, ended: Iterable[Ended]) -> None:
        # Data is kept for this process's outcomes, since the user's code has the objects and may change them.
        self._last: dict[str, tuple[int, Outcome | _Data]] = {e.outcome.task: (e.id, e.outcome) for e in ended}

    def shorten(self, id: int, data: _Data) -> _Data:
        """What to store for the outcome in the record `id`."""
        since, last = self._last.get(data["task"], (id, {}))
        self._last[data["task"]] = id, data
        if since >= id:
            return data
        return _shortened(data, dump_outcome(last) if isinstance(last, Outcome) else last) | {"since": since}


def dump_outcome(outcome: Outcome) -> _Data:
    empty = {name for name in _OPTIONAL if getattr(outcome, name) in (None, [])}
    return outcome.model_dump(exclude={"children", *empty}) | {"children": list(map(dump_outcome, outcome.children))}


def load_outcome(data: _Data, earlier: Sequence[Any]) -> Outcome:
    return Outcome.model_validate(_expanded(data, earlier[data["since"]].outcome) if "since" in data else data)


def _shortened(data: _Data, last: _Data) -> _Data:
    children = {child["task"]: child for child in last.get("children", ())}
    lists = {name: _with_slices(data[name], last[name]) for name in _LISTS if name in data and name in last}
    return data | lists | {"children": [_shortened(each, children.get(each["task"], {})) for each in data["children"]]}


def _with_slices(items: list[Any], last: list[Any]) -> list[Any]:
    places = {repr(item): place for place, item in reversed(list(enumerate(last)))}
    parts: list[Any] = []
    for item in items:
        stop = parts[-1][1] if parts and isinstance(parts[-1], list) else len(last)
        if last[stop : stop + 1] == [item]:
            parts[-1][1] += 1
        else:
            start = places.get(repr(item))
            parts.append(item if start is None else [start, start + 1])
    return parts


def _expanded(data: _Data, last: Outcome | None) -> _Data:
    if last is None:
        return data
    children = {child.task: child for child in last.children}
    whole = data | {"children": [_expanded(each, children.get(each["task"])) for each in data["children"]]}
    for name in filter(data.__contains__, _LISTS):
        whole[name] = []
        for part in data[name]:
            whole[name] += getattr(last, name)[slice(*part)] if isinstance(part, list) else [part]
    return whole
