"""Which calls have changed the world, so that none does so twice."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from relevo.agents.state.journal import Journal
from relevo.agents.state.ledger import Ledger
from relevo.agents.state.records import Call, Flag, Resolved, Returned
from relevo.schemas import summary
from relevo.schemas.summary import EffectStatus

NEVER_RAN = ("rate_limit", "denied")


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
