"""Which calls have changed the world, so that none does so twice.

running --returned--------------------> done
        --refused (see NEVER_RAN)-----> not_done, and it may run again
        --failed in any other way-----> unknown, until a person resolves it to one of those two
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from relevo.agents.state.edits import Edit, Edits
from relevo.agents.state.ledger import Ledger, explain, is_exempt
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
    edit: Edit | None = None
    undone_at: str | None = None
    """The version at which a repeat found its edit undone."""
    arguments: str | None = None
    """An excerpt of them, if its call has ended and they were to be kept."""


class Effects:
    """Every effect of a run."""

    def __init__(self, ledger: Ledger) -> None:
        self.by_key: dict[str, EffectState] = {}
        self.by_task: defaultdict[str, dict[str, EffectState]] = defaultdict(dict)
        """The effects that each task has called, whoever ran them."""
        self.by_identity: dict[tuple[str, str], dict[str, str]] = {}
        """By tool and identity, the key that each task has for such a call."""
        self.unmatched: dict[str, dict[str, dict[str, EffectState]]] = {}
        """By tool, task and key, the effects that release 0.1 made a key for, until a call is matched with each."""
        self.altered: set[str] = set()
        """The variables and attributes that effects have been seen to alter, named as in `Call.captured`."""
        self.edits = Edits()
        self._ledger = ledger

    def public(self, effect: EffectState) -> Effect:
        call = effect.call
        return Effect(key=effect.key, task=call.task, tool=call.tool, status=effect.status, label=self._label(effect))

    def _label(self, effect: EffectState) -> str:
        call = effect.call
        if call.identity is None and not _was_derived(effect.key, call):
            return effect.key
        # The arguments of an edit quote its source, so they go stale with it.
        if effect.arguments not in (None, "{}", "[]") and call not in self._ledger.retractions:
            return " ".join(filter(None, [call.source, effect.arguments]))
        return ", ".join(filter(None, [call.source, f"call {call.number} of attempt {call.attempt}"]))

    def retracted_premise(self, effect: EffectState) -> Flag | None:
        """A flag that has retracted something that the effect was done on."""
        for premise in effect.call.premises:
            for flag in self._ledger.retractions.get(premise, ()):
                is_own_edit = flag.exempt_task == effect.call.task or is_exempt(effect.call.session, flag)
                if flag.id > effect.resolved_at and not is_own_edit:
                    return flag
        return None

    def why_stale(self, effect: EffectState) -> str | None:
        """What has happened since an effect ran, if it can no longer be replayed as done."""
        if effect.undone_at is not None:
            return f"its edit of {effect.call.source} was undone"
        flag = self.retracted_premise(effect)
        return explain(flag) if flag else None

    def is_unsettled(self, effect: EffectState) -> bool:
        """Whether it needs a person: nobody knows if it happened, or it is stale."""
        return effect.status == "unknown" or (effect.status == "done" and self.why_stale(effect) is not None)

    # The methods below are the steps of `State.apply`.

    def begin(self, key: str, call: Call) -> None:
        if not call.replayed:
            self.by_key[key] = EffectState(key, call, edit=self.edits.begin(call))
        effect = self.by_task[call.task][key] = self.by_key[key]
        effect.last_asked_in = call.attempt
        if call.replayed and effect.status == "done" and call.source == effect.call.source:
            is_undone = self.edits.fate(effect.edit, call.source, call.version) == "undone"
            effect.undone_at = call.version if is_undone else None
        if call.identity is not None:
            self.by_identity.setdefault((call.tool, call.identity), {})[call.task] = key
            self.unmatched.get(call.tool, {}).get(call.task, {}).pop(key, None)
        elif not call.replayed and _was_derived(key, call):
            self.unmatched.setdefault(call.tool, {}).setdefault(call.task, {})[key] = effect

    def end(self, key: str, returned: Returned) -> None:
        if returned.call.replayed:
            return
        effect = self.by_key[key]
        effect.result = returned.result
        effect.arguments = returned.arguments
        self.altered.update(returned.altered or ())
        if returned.error is None:
            effect.status = "done"
        elif (returned.error in NEVER_RAN and not returned.may_have_run) or returned.never_ran:
            effect.status = "not_done"
        else:
            effect.status = "unknown"
        if effect.edit:
            effect.edit.after = effect.edit.before if effect.status == "not_done" else returned.version
            effect.edit.ended_in = returned.id

    def note_change(self, flag: Flag) -> None:
        """An edit of a file is also an edit of each folder that holds it, and the other way round."""
        known = self._ledger.sources.get(flag.target)
        if flag.edit and flag.edit.source != flag.target and known and known.version is not None:
            self.edits.add(
                Edit(flag.target, flag.edit.session.name, known.version, flag.edit.id, flag.version, flag.id)
            )

    def resolve(self, resolved: Resolved) -> None:
        effect = self.by_key[resolved.effect]
        if effect.edit:
            self._resolve_edit(effect, effect.edit, resolved)
        if effect.status != "done":
            effect.result = resolved.result
        effect.status = "done" if resolved.happened else "not_done"
        effect.resolved_at = resolved.id
        effect.undone_at = None

    def _resolve_edit(self, effect: EffectState, edit: Edit, resolved: Resolved) -> None:
        accepted = effect.undone_at
        if resolved.happened and accepted is not None:
            effect.edit = self.edits.add(Edit(edit.source, edit.session, accepted, resolved.id, accepted, resolved.id))
        elif effect.status == "unknown" and edit.after in (None, edit.before):
            # If it happened, it did so after its call had ended, and nobody saw what it left.
            edit.after = None if resolved.happened else edit.before


def _was_derived(key: str, call: Call) -> bool:
    """Whether a key has the form of one that was made from a call's arguments."""
    prefix, _, digest = key.rpartition(":")
    return prefix == f"{call.task}:{call.tool}" and re.fullmatch("[0-9a-f]{16}", digest) is not None
