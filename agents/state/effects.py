"""Which calls have changed the world, so that none does so twice. An effect's status is decided here, and only here.

running --returned--------------------> done
        --refused (see NEVER_RAN)-----> not_done, and it may run again
        --failed in any other way-----> unknown, until a person resolves it to one of those two

A call that may or may not repeat an earlier effect does not run. It starts as unknown, and is resolved in the same way.
"""

import re
import shlex
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from relevo.agents.state.edits import Edit, Edits
from relevo.agents.state.ledger import Ledger, explain, is_exempt
from relevo.agents.state.records import Call, ClaimRecord, Flag, Resolved, Returned
from relevo.schemas.summary import Effect, EffectStatus

NEVER_RAN = ("rate_limit", "denied")
"""The kinds of error which show that an effect did not happen."""


def status_after(returned: Returned) -> EffectStatus:
    """What the end of an effect's call shows."""
    if returned.error is None:
        return "done"
    was_refused = returned.error in NEVER_RAN and not returned.may_have_run
    return "not_done" if was_refused or returned.never_ran else "unknown"


@dataclass(slots=True, eq=False)
class EffectState:
    """One effect, however often it has been asked for."""

    key: str
    call: Call
    """The call that ran it, or that was stopped in doubt."""
    identity: str | None
    """See `Call.identity`."""
    status: EffectStatus = "running"
    result: Any = None
    doubt: str | None = None
    """Why a call was stopped, while that keeps the effect unknown."""
    resolved_at: int = -1
    """The record in which a person last resolved it. Flags before that no longer count against it."""
    is_told_apart: bool = False
    """A person has said that a call which resembled it was other work."""
    next_claim: ClaimRecord | None = None
    """The claim that its task made next, in the same attempt."""
    edit: Edit | None = None
    lost_edit: tuple[str, str] | None = None
    """What a repeat found had become of its edit, and the source's version then."""
    arguments: str | None = None
    """An excerpt of them, if its call has ended and they were to be kept."""

    @property
    def has_key(self) -> bool:
        """Whether the user gave its key. Otherwise that is `task:tool:digest`, perhaps with a number."""
        prefix, _, digest = self.key.rpartition(":")
        return prefix != f"{self.call.task}:{self.call.tool}" or not re.fullmatch(r"[0-9a-f]{16}(#\d+)?", digest)

    @property
    def is_opaque(self) -> bool:
        """Whether its store has nothing of its arguments, as in format 1."""
        return self.identity is None and self.arguments is None

    def how_to_settle(self) -> str:
        """For an unknown effect: why its task has stopped, and how to go on."""
        command = shlex.join(["relevo", "session", "resolve", self.key])
        settle = f"With a store, `{command}` settles it: --happened if it is done, or --not-happened to let it run."
        if self.doubt:
            return f"{self.call.tool} was stopped, as {self.doubt}. {settle}"
        return f"{self.call.tool} may have run already, so it is not run again. {settle}"


class Effects:
    """Every effect of a run."""

    def __init__(self, ledger: Ledger) -> None:
        self.by_key: dict[str, EffectState] = {}
        self.by_task: defaultdict[str, dict[str, EffectState]] = defaultdict(dict)
        """The effects that each task has called, whoever ran them."""
        self.by_identity: defaultdict[str, dict[str, dict[str, None]]] = defaultdict(dict)
        """Their keys, by identity and then by task."""
        self.unknown: dict[str, EffectState] = {}
        self.altered: set[str] = set()
        """The variables and attributes that effects have been seen to alter, named as in `Call.captured`."""
        self.edits = Edits()
        self._ledger = ledger

    def public(self, effect: EffectState) -> Effect:
        call = effect.call
        return Effect(key=effect.key, task=call.task, tool=call.tool, status=effect.status, label=self._label(effect))

    def _label(self, effect: EffectState) -> str:
        call = effect.call
        if effect.has_key:
            return effect.key
        # The arguments of an edit quote its source, so they go stale with it.
        if effect.arguments not in (None, "{}", "[]") and call not in self._ledger.retractions:
            return " ".join(filter(None, [call.source, effect.arguments]))
        return ", ".join(filter(None, [call.source, f"call {call.number} of attempt {call.attempt}"]))

    def unknown_in(self, task: str) -> list[EffectState]:
        """The unknown effects that a task has called."""
        return [effect for key, effect in self.unknown.items() if key in self.by_task.get(task, ())]

    def retracted_premise(self, effect: EffectState) -> Flag | None:
        """A flag that has retracted something that the effect rests on."""
        for premise in effect.call.premises:
            for flag in self._ledger.retractions.get(premise, ()):
                is_own_edit = flag.exempt_task == effect.call.task or is_exempt(effect.call.session, flag)
                if flag.id > effect.resolved_at and not is_own_edit:
                    return flag
        return None

    def why_stale(self, effect: EffectState) -> str | None:
        """What has happened since an effect ran, if it can no longer be replayed as done."""
        if effect.lost_edit:
            what = "was undone" if effect.lost_edit[0] == "undone" else "may have been overwritten"
            return f"its edit of {effect.call.source} {what}"
        flag = self.retracted_premise(effect)
        return explain(flag) if flag else None

    def is_unsettled(self, effect: EffectState) -> bool:
        """Whether it needs a person: nobody knows if it happened, or it is stale."""
        return effect.status == "unknown" or (effect.status == "done" and self.why_stale(effect) is not None)

    # The methods below are steps of `fold.py`.

    def begin(self, key: str, call: Call) -> None:
        if not call.replayed:
            self.by_key[key] = EffectState(key, call, call.identity, edit=self.edits.begin(call))
        elif key not in self.by_key:
            self.by_key[key] = EffectState(key, call, call.identity)
        effect = self.by_task[call.task][key] = self.by_key[key]
        effect.identity = effect.identity or call.identity
        if call.identity is not None:
            self.by_identity[call.identity].setdefault(call.task, {})[key] = None
        if call.doubt:
            self._set_status(effect, "unknown")
            effect.doubt = call.doubt
        elif call.replayed and effect.status == "done" and call.source == effect.call.source and call.version:
            fate = self.edits.fate(effect.edit, call.source, call.version)
            effect.lost_edit = None if fate == "stands" else (fate, call.version)

    def end(self, effect: EffectState, returned: Returned) -> None:
        call = returned.call
        if call is effect.call and (returned.excerpt is not None or returned.error):
            effect.arguments = returned.arguments
        if call.replayed:
            return
        effect.result = returned.result
        self.altered.update(returned.altered or ())
        self._set_status(effect, status_after(returned))
        if effect.edit:
            effect.edit.after = effect.edit.before if effect.status == "not_done" else returned.version
            effect.edit.ended_in = returned.id

    def note_change(self, flag: Flag) -> None:
        """An edit of a file is also an edit of each folder that holds it, and the other way round."""
        before = self._ledger.versions.get(flag.target)
        if flag.edit and flag.edit.source != flag.target and before is not None:
            self.edits.add(Edit(flag.target, flag.edit.session.name, before, flag.edit.id, flag.version, flag.id))

    def resolve(self, resolved: Resolved) -> None:
        effect = self.by_key[resolved.effect]
        if effect.edit:
            self._resolve_edit(effect, effect.edit, resolved)
        if effect.status != "done":
            effect.result = resolved.result
        if effect.call.resembles is not None:
            earlier = self.by_key[effect.call.resembles]
            earlier.is_told_apart = not resolved.happened
            if resolved.happened and resolved.result is None:
                effect.result = earlier.result
        self._set_status(effect, "done" if resolved.happened else "not_done")
        effect.resolved_at = resolved.id
        effect.lost_edit = effect.doubt = None

    def _resolve_edit(self, effect: EffectState, edit: Edit, resolved: Resolved) -> None:
        if resolved.happened and effect.lost_edit:
            _, accepted = effect.lost_edit
            effect.edit = self.edits.add(Edit(edit.source, edit.session, accepted, resolved.id, accepted, resolved.id))
        elif effect.status == "unknown" and edit.after in (None, edit.before):
            # If it happened, it did so after its call had ended, and nobody saw what it left.
            edit.after = None if resolved.happened else edit.before

    def _set_status(self, effect: EffectState, status: EffectStatus) -> None:
        effect.status = status
        if status == "unknown":
            self.unknown[effect.key] = effect
        else:
            self.unknown.pop(effect.key, None)
