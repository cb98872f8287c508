"""Making a tool call fail in the way that a fault describes."""

import asyncio
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from relevo.agents.errors import EarlyReturn, ToolError
from relevo.agents.runtime.attempt import Tool
from relevo.agents.state.journal import Journal
from relevo.agents.state.records import Call, Noted
from relevo.schemas.errors import NestedInputError, unknown
from relevo.schemas.fault import Fault

_MESSAGES = {
    "rate_limit": "too many requests",
    "denied": "permission denied",
    "malformed": "the reply could not be parsed",
    "overflow": "the context window is full",
}


class Injector:
    def __init__(self, journal: Journal, faults: Sequence[Fault]) -> None:
        self._journal = journal
        self._faults = {fault: str(fault) for fault in faults}
        self._places = {fault: place for place, fault in enumerate(self._faults)}
        self._globs = [(fault, _glob(fault.task)) for fault in self._faults if "*" in fault.task]
        self._named: defaultdict[str, list[Fault]] = defaultdict(list)
        for fault in self._faults:
            self._named[fault.task].append(fault)
        self._by_task: dict[str, list[Fault]] = {}
        self._strikes: set[tuple[Fault, str, int]] = set()

    def intercept(self, call: Call, tool: Tool) -> Tool:
        """The tool to run for a call: its own, unless a fault strikes."""
        faults = self._by_task.get(call.task)
        if faults is None:
            faults = self._by_task[call.task] = self._aimed_at(call.task)
        for fault in faults:
            if _is_due(fault, call) and (strike := (fault, call.task, call.attempt)) not in self._strikes:
                self._strikes.add(strike)
                where = {"task": call.task, "attempt": call.attempt, "call": call.number, "tool": call.tool}
                self._journal.write(
                    Noted("fault.injected", {**where, "kind": fault.kind, "fault": self._faults[fault]})
                )
                return partial(strike_with, fault, call.tool, tool)
        return tool

    def warnings(self) -> Iterator[str]:
        struck = {note.fields["fault"] for note in self._journal.history.of(Noted) if note.event == "fault.injected"}
        for spec in self._faults.values():
            if spec not in struck:
                yield f"the fault {spec} never struck; check that its task makes that call in that attempt"

    def _aimed_at(self, task: str) -> list[Fault]:
        """In the order given, since the first that is due strikes."""
        named = self._named.get(task, [])
        matched = [fault for fault, glob in self._globs if glob.fullmatch(task)]
        return sorted({*named, *matched}, key=self._places.__getitem__) if matched else named


def _is_due(fault: Fault, call: Call) -> bool:
    times = math.inf if fault.times == "always" else fault.times
    return fault.at in (call.number, call.tool) and fault.attempt <= call.attempt < fault.attempt + times


async def strike_with(fault: Fault, name: str, tool: Tool, *args: Any) -> Any:
    """Stands in for the tool called `name`. It always yields before it raises, as a real failure would."""
    await asyncio.sleep(fault.delay if fault.kind == "slow" else 0)
    match fault.kind:
        case "slow":
            return await tool(*args)
        case "hang":
            return await asyncio.get_running_loop().create_future()
        case "timeout":
            raise TimeoutError(f"{name} did not answer")
        case "lost_reply":
            await tool(*args)
            raise TimeoutError(f"the reply from {name} was lost")
        case "crash":
            raise RuntimeError(f"{name} broke unexpectedly")
        case "cancel":
            raise asyncio.CancelledError
        case "silent":
            raise EarlyReturn
    raise ToolError(fault.kind, _MESSAGES[fault.kind], fault.retry_after)


def check_faults(faults: Iterable[Fault], paths: dict[str, bool]) -> None:
    """Refuses a fault that names no task. `paths` says of each known task whether it may have unknown subtasks."""
    for place, fault in enumerate(faults):
        if fault.task in paths:
            continue
        glob, (head, star, _) = _glob(fault.task), fault.task.partition("*")
        could_match = any(
            glob.fullmatch(path)
            or (is_open and (head.startswith(f"{path}/") or (star and f"{path}/".startswith(head))))
            for path, is_open in paths.items()
        )
        if not could_match:
            raise NestedInputError(f"in fault {str(fault)!r}, {unknown('task', fault.task, paths)}", ("faults", place))


def _glob(pattern: str) -> re.Pattern[str]:
    first, *rest = map(re.escape, pattern.split("*"))
    # Atomic groups, so that many stars cannot make matching take exponential time.
    return re.compile(first + "".join(f"(?>.*?{part})" for part in rest[:-1]) + "".join(f".*{p}" for p in rest[-1:]))
