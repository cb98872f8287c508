"""Whether a call repeats an effect that has run, is new work, or may be either.

An effect is known by the key that the user gave it. Without one, it is known by its task, its tool and its identity,
which is a digest of its source and arguments. Both can mislead, so the call is *in doubt* in these cases:

| The call          | Is in doubt if                                                                            |
|-------------------|-------------------------------------------------------------------------------------------|
| has a used key    | another tool used it; or it had other arguments or another object, in a step that this    |
|                   | attempt has skipped, or in this attempt with no failure since                             |
| looks like a past | this attempt has had that one's result; or has skipped its step, as it knew the claim     |
| one, with no key  | that followed; or the method's object or the closure differs                              |
| looks new         | an earlier attempt's call of that tool may be the same, reworded; or the same call was    |
|                   | made under a tool's name or a task's id that may have been changed since                  |

A model is told when its call was a repeat. So it may repeat itself, unless that tool has done something else since.
"""

import re
import threading
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from operator import attrgetter
from typing import NamedTuple

import anyio

from relevo.agents.calls.captures import Capture, capture, digests, first_difference
from relevo.agents.calls.pending_call import PendingCall
from relevo.agents.session import as_text
from relevo.agents.state import Call, EffectState, Remembered, Returned, RunBegan, Started, State, TaskState

_STRINGS = re.compile(r'"((?:[^"\\]|\\.)*)"(:?)')
"""Each string in JSON that may be cut short, and the colon after it if it is a name."""
_TWO_KEYS = 'if they are different work, give each its own key, as in effect="charge:{order}"'
_ONE_KEY = 'give the tool a key that says which calls are the same, as in effect="charge:{order}"'


@dataclass(slots=True)
class SharedCalls:
    """What the attempts of one process know about each other's calls, beyond the journal."""

    running: dict[str, anyio.Event] = field(default_factory=dict)
    """An event for each name that a call holds."""
    captures: dict[str, list[Capture]] = field(default_factory=dict)
    """By key, the objects that an effect was run with."""
    left_out: dict[TaskState, Container[str]] = field(default_factory=dict)
    """The known tasks that this process, or their parent's attempt, has not asked for again. Each has the keys that
    its parent has found it knows."""
    abandoned_threads: dict[tuple[str, str], threading.Event] = field(default_factory=dict)
    """By task and tool, the thread of a call that was cut short."""


class Match(NamedTuple):
    """The key of the effect that a call is. For a call in doubt, also why, and the effect that it may repeat."""

    key: str
    doubt: str | None = None
    resembles: str | None = None


class Repeats:
    """Matches the effects of one attempt. `skipped` has the keys of the claims that the agent has found it knows."""

    def __init__(self, state: State, started: Started, shared: SharedCalls, skipped: Container[str]) -> None:
        self._state = state
        self._effects = state.effects
        self._started = started
        self._shared = shared
        self._skipped = skipped
        self._asked: dict[str, PendingCall] = {}
        """By key, this attempt's latest call."""
        self._last_key: dict[str, str] = {}
        """The key of this attempt's latest effect, by its tool and by its source."""

    def name(self, call: PendingCall) -> str:
        """The key that a call has, unless a different call has taken that."""
        if isinstance(call.effect, str):
            return call.effect
        return f"{self._started.task}:{call.tool}:{call.record.identity}"

    def match(self, call: PendingCall) -> Match:
        doubts = []
        for effect in self._alike(call):
            why = self._why_it_may_differ(call, effect) if effect.status == "done" else None
            if why is None:
                return Match(effect.key)
            doubts.append((f"{why}; {_TWO_KEYS}", effect.key))
        if not doubts:
            for effect in self._effects.unknown_in(self._started.task):
                if effect.call.tool == call.tool and not _both_have_keys(call, effect):
                    return Match(effect.key)  # It may be that call again, so it waits for the same answer.
        key = next(key for key in _numbered(self.name(call)) if key not in self._effects.by_key)
        doubt = doubts[-1] if doubts else next(self._why_it_may_repeat(call), None)
        return Match(key, *doubt) if doubt else Match(key)

    def note(self, call: PendingCall, key: str) -> None:
        """Takes note of a call that has been recorded."""
        self._asked[key] = call
        self._last_key |= dict.fromkeys(filter(None, [call.tool, call.source]), key)
        resembled = self._effects.by_key[key].call.resembles
        if resembled is not None:
            self._asked.setdefault(resembled, call)

    def _alike(self, call: PendingCall) -> Iterator[EffectState]:
        """The effects that the call may be, oldest first. There are several only after a call was in doubt."""
        by_key, task = self._effects.by_key, self._started.task
        if isinstance(call.effect, str):
            for key in _numbered(call.effect):
                if key not in by_key:
                    return
                yield by_key[key]
        for key in self._with_identity(call, task):
            if by_key[key].call.tool == call.tool and not by_key[key].has_key:
                yield by_key[key]

    def _with_identity(self, call: PendingCall, task: str) -> list[str]:
        """The keys of a task's effects that had the call's source and arguments."""
        keys = list(self._effects.by_identity.get(call.record.identity or "", {}).get(task, ()))
        if self._has_released_effects:
            from relevo.agents.store.migration import released_digest  # A run without a store does not import SQLite.

            key = f"{task}:{call.tool}:{released_digest(call.identified_by)}"
            if key in self._effects.by_key and self._effects.by_key[key].identity is None:
                keys.append(key)
        return keys

    def _why_it_may_differ(self, call: PendingCall, effect: EffectState) -> str | None:
        tool, first = call.tool, self._asked.get(effect.key)
        if effect.call.tool != tool:
            return f"{effect.call.tool} has used its key {effect.key!r}"
        if effect.has_key:
            is_other_work = self._is_other_work(call, effect) and not call.is_from_a_model
            return f"its key {effect.key!r} has been used with other arguments" if is_other_work else None
        if first and not self._lacks_its_result(first) and not self._is_models_repeat(call, first, effect.key):
            return "this attempt has made a call that looks the same"
        if not first and not call.is_from_a_model and self._was_skipped(effect):
            return "it looks the same as a call in a step that this attempt has skipped"
        if effect.call.captured:
            now = capture(call.beside_arguments, skip=self._shared.captures.get(effect.key, ()))
            name = first_difference(now, effect.call.captured, self._effects.altered)
            if name:
                return f"it looks the same as an earlier call, but {name} differs"
        return None

    def _is_other_work(self, call: PendingCall, effect: EffectState) -> bool:
        """For a call with an effect's key: whether it differs, though the agent knows that the effect is done."""
        first = self._asked.get(effect.key)
        if first is None:
            return self._was_skipped(effect) and effect.identity not in (None, call.record.identity)
        if self._failed_since(first):
            return False
        then, now = (capture([each.origin or each.fn]) for each in (first, call))
        return first.record.identity != call.record.identity or first_difference(now, digests(then), ()) is not None

    def _is_models_repeat(self, call: PendingCall, first: PendingCall, key: str) -> bool:
        is_one_tool_use = call.outer is not None and call.outer is first.outer and call.offered is None
        is_latest = all(self._last_key.get(name) == key for name in (call.tool, call.source) if name)
        return call.is_from_a_model and is_latest and not is_one_tool_use

    def _why_it_may_repeat(self, call: PendingCall) -> Iterator[tuple[str, str]]:
        """For a call that looks new: why it may be an effect that has run, and that effect's key."""
        by_key = self._effects.by_key
        for key in self._with_identity(call, self._started.task):
            if self._is_open(call, by_key[key]) and self._may_be_renamed(call, by_key[key]):
                yield f"an earlier run called {by_key[key].call.tool} with the same arguments", key
        for effect in self._unaccounted.get(call.tool, ()):
            if self._is_open(call, effect):
                yield f"it may repeat attempt {effect.call.attempt}'s call in other words; {_ONE_KEY}", effect.key
        for task in self._departed:
            for key in self._with_identity(call, task):
                effect = by_key[key]
                is_same_work = effect.call.tool == call.tool or not self._state.tasks.by_path[task].is_complete
                if is_same_work and self._is_open(call, effect):
                    yield f"{task}, which is no longer in the run, made the same call; {_ONE_KEY}", key

    def _is_open(self, call: PendingCall, effect: EffectState) -> bool:
        """Whether nothing has shown that the call is other work than the effect."""
        if effect.status == "not_done" or effect.is_told_apart or effect.key in self._asked:
            return False
        # Format 1 made a model's keys from arguments that were not validated yet.
        return not _both_have_keys(call, effect) or (effect.is_opaque and call.offered is not None)

    def _may_be_renamed(self, call: PendingCall, effect: EffectState) -> bool:
        """Code is changed between processes. A tool may get another name then, or a key."""
        if effect.call.id > self._state.journal.of(RunBegan)[-1].id:
            return False
        if call.offered is not None:
            return effect.call.tool == call.tool or effect.call.tool not in call.offered
        return not self._was_skipped(effect)

    def _was_skipped(self, effect: EffectState) -> bool:
        return effect.next_claim is not None and effect.next_claim.key in self._skipped

    def _failed_since(self, call: PendingCall) -> list[Call]:
        log = self._state.sessions.by_record[self._started.session].log
        since = log[bisect_right(log, call.record.id, key=attrgetter("id")) :]
        return [record.call for record in since if isinstance(record, Returned) and record.error]

    def _lacks_its_result(self, call: PendingCall) -> bool:
        """Whether the agent got an error for the call, or for a tool around it, and so may rightly try again."""
        failed = self._failed_since(call)
        return call.late_error is not None or any(each.record in failed for each in (call, *call.outers()))

    @cached_property
    def _unaccounted(self) -> dict[str, list[EffectState]]:
        """By tool, the done effects of earlier attempts that the agent may not know of."""
        by_tool = defaultdict(list)
        earlier = self._effects.by_task.get(self._started.task, {}).values()
        in_history = self._in_history() if earlier else set()
        for effect in earlier:
            is_known = effect.next_claim is not None or effect.key in in_history
            if effect.is_opaque:  # It may be this very call, unrecognised.
                is_known = self._was_skipped(effect) and not in_history
            if effect.call.id < self._started.id and not is_known:
                by_tool[effect.call.tool].append(effect)
        return by_tool

    def _in_history(self) -> set[str]:
        """The keys of the effects whose result reached the agent, and which its history then told of."""
        log = self._state.sessions.by_record[self._started.session].log
        history = as_text([record.item for record in log if isinstance(record, Remembered)])
        known: set[str] = set()
        returned: list[str] = []
        inside: defaultdict[Call, list[str]] = defaultdict(list)
        for record in log:
            if isinstance(record, Returned) and record.error is None:
                call = record.call
                keys = [*inside.pop(call, ()), *filter(None, [call.effect])]
                if call.inside and call.inside.task == call.task:
                    inside[call.inside] += keys
                elif keys and _is_mentioned(record, history):
                    returned += keys
            elif isinstance(record, Remembered | Started):
                known.update(returned if isinstance(record, Remembered) else ())
                returned.clear()
        return known

    @cached_property
    def _has_released_effects(self) -> bool:
        is_first_process = len(self._state.journal.of(RunBegan)) < 2
        return not is_first_process and any(effect.identity is None for effect in self._effects.by_key.values())

    @cached_property
    def _departed(self) -> list[str]:
        """The tasks with effects that this one may have replaced, under another id.

        A branch that has lost is never asked for again. Nor is a subtask whose finding its parent knows.
        """
        above = {None, *self._state.tasks.by_path[self._started.task].ancestry()}
        return [
            member.path
            for task, skipped in self._shared.left_out.items()
            if task.parent in above and not task.lost
            for member in task.subtree()
            if member.path in self._effects.by_task and not any(key in skipped for key in member.claims)
        ]


def _is_mentioned(returned: Returned, history: str) -> bool:
    """Whether a history, as JSON, has the call's tool, its result, or the text of one of its arguments."""
    result = "" if returned.result is None else as_text([returned.result])[1:-1].strip('"')
    arguments = [text for text, colon in _STRINGS.findall(returned.arguments or "") if not colon]
    return any(text and text in history for text in (returned.call.tool, result, *arguments))


def _both_have_keys(call: PendingCall, effect: EffectState) -> bool:
    """Then the user has said that they are different work."""
    return isinstance(call.effect, str) and effect.has_key


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}#{number}" for number in count(2))
