"""The stage that makes a call fail in the way that a fault describes."""

import asyncio
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import anyio

from relevo.agents.calls.invocation import Invocation, Stage
from relevo.agents.errors import EarlyReturn, ToolError
from relevo.agents.state import Journal, Noted, Started, State
from relevo.schemas.fault import Fault
from relevo.schemas.text import one_line

_MAX_SHOWN_CHARS = 200
_MESSAGES = {
    "rate_limit": "too many requests",
    "denied": "permission denied",
    "malformed": "the reply could not be parsed",
    "overflow": "the context window is full",
}


class FaultInjector:
    """A run's faults. It gives a stage to each attempt that any of them is aimed at."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        self._order = {fault: place for place, fault in enumerate(dict.fromkeys(faults))}
        self._globs = [(fault, glob(fault.task)) for fault in self._order if "*" in fault.task]
        self._by_task: defaultdict[str, list[Fault]] = defaultdict(list)
        for fault in self._order:
            self._by_task[fault.task].append(fault)

    def __call__(self, state: State, started: Started) -> Stage | None:
        if not self._globs and started.task not in self._by_task:
            return None
        matched = [fault for fault, pattern in self._globs if pattern.fullmatch(started.task)]
        aimed = dict.fromkeys(self._by_task.get(started.task, []) + matched)
        due = [fault for fault in aimed if _is_due(fault, started.attempt)]
        if not due:
            return None
        return _Faults(state, sorted(due, key=self._order.__getitem__))

    def warnings(self, journal: Journal) -> Iterator[str]:
        struck = {note.fields["fault"] for note in journal.of(Noted) if note.event == "fault.injected"}
        for fault in self._order:
            if str(fault) not in struck:
                yield f"{_named(fault)} never struck; check that its task makes that call in that attempt"


class _Faults(Stage):
    """The faults of one attempt. Each strikes once, and of several aimed at one call, the first does."""

    def __init__(self, state: State, faults: list[Fault]) -> None:
        self._state = state
        self._waiting = faults
        self._struck: dict[Invocation, Fault] = {}

    async def before(self, call: Invocation) -> None:
        record = call.record
        fault = next((fault for fault in self._waiting if fault.at in (record.number, record.tool)), None)
        if fault is None:
            return
        self._waiting.remove(fault)
        self._refuse_if_impossible(fault, call)
        self._struck[call] = fault
        where = {"task": record.task, "attempt": record.attempt, "call": record.number, "tool": record.tool}
        self._state.write(Noted("fault.injected", {**where, "kind": fault.kind, "fault": str(fault)}))
        await _before_tool(fault, call.tool)
        if fault.value is not None:
            value = json.loads(fault.value)  # Parsed at each strike, as the agent may change what it gets.
            call.answer(call.from_value(value) if call.from_value else value)
            if call.effect:
                self._warn(call, f"the effect {call.tool} did not run, but counts as done: {_named(fault)} answered it")

    async def after(self, call: Invocation) -> None:
        if call in self._struck:
            _after_tool(self._struck.pop(call), call.tool)

    def _refuse_if_impossible(self, fault: Fault, call: Invocation) -> None:
        why = call.why_not_fault(fault) if call.why_not_fault else None
        if why:
            message = f"cannot inject {_named(fault)}: {why}"
            self._warn(call, message)  # The agent may catch the error.
            raise ToolError("denied", message)  # This kind is not retried, and leaves no effect in doubt.

    def _warn(self, call: Invocation, message: str) -> None:
        self._state.write(Noted("warning", {"task": call.record.task, "message": message}))


def _named(fault: Fault) -> str:
    return f"the fault {one_line(str(fault), _MAX_SHOWN_CHARS)}"


async def strike(fault: Fault, tool: str) -> None:
    """Does all that a fault does, from inside a tool that has finished its work."""
    await _before_tool(fault, tool)
    _after_tool(fault, tool)


async def _before_tool(fault: Fault, tool: str) -> None:
    await anyio.sleep(fault.delay if fault.kind == "slow" else 0)  # A real failure also yields before it raises.
    match fault.kind:
        case "hang":
            await anyio.Event().wait()
        case "timeout":
            raise TimeoutError(f"{tool} did not answer")
        case "crash":
            raise RuntimeError(f"{tool} broke unexpectedly")
        case "cancel":
            raise asyncio.CancelledError
        case "silent":
            raise EarlyReturn
        case "rate_limit" | "denied" | "malformed" | "overflow":
            raise ToolError(fault.kind, _MESSAGES[fault.kind], fault.retry_after)


def _after_tool(fault: Fault, tool: str) -> None:
    if fault.kind == "lost_reply":
        raise TimeoutError(f"the reply from {tool} was lost")


def _is_due(fault: Fault, attempt: int) -> bool:
    times = math.inf if fault.times == "always" else fault.times
    return fault.attempt <= attempt < fault.attempt + times


def glob(pattern: str) -> re.Pattern[str]:
    """A pattern for a task's path, in which `*` matches any text."""
    first, *rest = map(re.escape, pattern.split("*"))
    # Atomic groups, so that many stars cannot make matching take exponential time.
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    last = f".*{rest[-1]}" if rest else ""
    return re.compile(first + middle + last)
