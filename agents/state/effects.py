"""Which calls have changed the world, so that none does so twice.

running --returned--------------------> done
        --refused (see NEVER_RAN)-----> not_done, and it may run again
        --failed in any other way-----> unknown, until a person resolves it to one of those two
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from relevo.agents.state.ledger import Ledger, is_exempt
from relevo.agents.state.records import Call, Flag, Resolved, Returned
from relevo.schemas.summary import Effect, EffectStatus

NEVER_RAN = ("rate_limit", "denied")
"""The kinds of error which show that an effect did not happen."""


@dataclass(slots=True)
class EffectState:
    """One effect, however often it has been asked for."""

    key: str
    call: Call
    """The call that ran it."""
    status: EffectStatus = "running"
    result: Any = None
    resolved_at: int = -1
    """The record in which a person last resolved it. Flags before that no longer count against it."""
    last_asked_in: int = 0
    """The last attempt of its task that called it."""

    def public(self) -> Effect:
        return Effect(key=self.key, task=self.call.task, tool=self.call.tool, status=self.status)


class Effects:
    """Every effect of a run."""

    def __init__(self, ledger: Ledger) -> None:
        self.by_key: dict[str, EffectState] = {}
        self.by_task: defaultdict[str, dict[str, EffectState]] = defaultdict(dict)
        """The effects that each task has called, whoever ran them."""
        self._ledger = ledger

    def retracted_premise(self, effect: EffectState) -> Flag | None:
        """A flag that has retracted something that the effect was done on."""
        for premise in effect.call.premises:
            for flag in self._ledger.retractions.get(premise, ()):
                is_own_edit = flag.exempt_task == effect.call.task or is_exempt(effect.call.session, flag)
                if flag.id > effect.resolved_at and not is_own_edit:
                    return flag
        return None

    def is_unsettled(self, effect: EffectState) -> bool:
        """Whether it needs a person: nobody knows if it happened, or it was done on a retracted premise."""
        return effect.status == "unknown" or (effect.status == "done" and self.retracted_premise(effect) is not None)

    # The methods below are the steps of `State.apply`.

    def begin(self, key: str, call: Call) -> None:
        if not call.replayed:
            self.by_key[key] = EffectState(key, call)
        effect = self.by_task[call.task][key] = self.by_key[key]
        effect.last_asked_in = call.attempt

    def end(self, key: str, returned: Returned) -> None:
        if returned.call.replayed:
            return
        effect = self.by_key[key]
        effect.result = returned.result
        if returned.error is None:
            effect.status = "done"
        elif returned.error in NEVER_RAN or returned.never_ran:
            effect.status = "not_done"
        else:
            effect.status = "unknown"

    def resolve(self, resolved: Resolved) -> None:
        effect = self.by_key[resolved.effect]
        if effect.status != "done":
            effect.result = resolved.result
        effect.status = "done" if resolved.happened else "not_done"
        effect.resolved_at = resolved.id
