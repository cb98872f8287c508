"""Which calls have changed the world, so that none does so twice."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python

from relevo.agents.journal import Journal
from relevo.agents.ledger import Ledger
from relevo.agents.records import Call, Flag, Resolved, Returned
from relevo.schemas import summary
from relevo.schemas.summary import EffectStatus
from relevo.schemas.text import encodable

NEVER_RAN = ("rate_limit", "denied")
_MAX_ARGUMENT_DEPTH = 20


@dataclass(slots=True)
class Effect:
    key: str
    call: Call
    """The call that ran it."""
    status: EffectStatus = "running"
    result: Any = None
    accepted_at: int = -1
    """The record in which someone last vouched for it. Flags before that no longer count against it."""
    last_asked_in: int = 0
    """The last attempt of its task that called it."""

    def fallen_premise(self) -> Flag | None:
        """A flag that has retracted something it was done on."""
        flags = (flag for premise in self.call.premises for flag in premise.retractions)
        return next((flag for flag in flags if flag.id > self.accepted_at and flag.spares != self.call.task), None)

    def public(self) -> summary.Effect:
        return summary.Effect(key=self.key, task=self.call.task, tool=self.call.tool, status=self.status)


class Effects:
    def __init__(self, journal: Journal, ledger: Ledger) -> None:
        self._ledger = ledger
        self.by_key: dict[str, Effect] = {}
        self.by_task: defaultdict[str, dict[str, Effect]] = defaultdict(dict)
        """The effects that each task has called, whoever ran them."""
        journal.on(Resolved, self._on_resolved)

    def begin(self, key: str, call: Call) -> None:
        if not call.replayed:
            self.by_key[key] = Effect(key, call)
        effect = self.by_task[call.task][key] = self.by_key[key]
        effect.last_asked_in = call.attempt

    def end(self, key: str, returned: Returned) -> None:
        call, effect = returned.call, self.by_key[key]
        if not call.replayed:
            effect.result = returned.result
            effect.status = "not_done" if returned.error in NEVER_RAN else "unknown" if returned.error else "done"
        if call.source is not None and returned.version is not None:
            self._ledger.sources[call.source].version = returned.version

    def _on_resolved(self, resolved: Resolved) -> None:
        effect = self.by_key[resolved.effect]
        if effect.status != "done":
            effect.result = resolved.result
        effect.status = "done" if resolved.happened else "not_done"
        effect.accepted_at = resolved.id


def effect_key(task: str, tool: str, fn: Callable[..., object], args: tuple[object, ...]) -> str:
    """A key for an effect that was given none. It is the same in any process, and gives no argument away."""
    bound = (fn.args, fn.keywords) if isinstance(fn, partial) else ()
    digest = hashlib.sha256(json.dumps(_canonical([args, bound], _MAX_ARGUMENT_DEPTH)).encode())
    return f"{task}:{tool}:{digest.hexdigest()[:16]}"


def _canonical(value: object, depth: int) -> object:
    if value is None or isinstance(value, str | int | float):
        return value
    if depth == 0:
        return type(value).__qualname__
    if isinstance(value, list | tuple):
        return [_canonical(item, depth - 1) for item in value]
    if isinstance(value, Mapping | set | frozenset):
        items = value.items() if isinstance(value, Mapping) else value
        return sorted((_canonical(item, depth - 1) for item in items), key=json.dumps)
    if isinstance(value, bytes | bytearray):
        return value.hex()
    if hasattr(value, "model_dump") or hasattr(value, "__dataclass_fields__"):
        return _canonical(to_jsonable_python(value, fallback=_identify, bytes_mode="hex"), depth - 1)
    return _identify(value)


def _identify(value: object) -> object:
    """An object by its repr or, where that is only an address, by its class and plain public attributes."""
    if " at 0x" not in (text := encodable(repr(value))):
        return text
    plain = [(name, getattr(value, name, None)) for name in (*getattr(value, "__dict__", ()), *_slots(value))]
    shown = sorted((n, v) for n, v in plain if not n.startswith("_") and isinstance(v, str | int | float))
    return [getattr(value, "__qualname__", type(value).__qualname__), shown]


def _slots(value: object) -> tuple[str, ...]:
    return tuple(getattr(type(value), "__slots__", ()))
