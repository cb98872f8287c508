"""The key of an effect that was given none: `task:tool:digest`.

Within a task and a tool, an effect is known by its identity, which is the fingerprint of its source and arguments. The
key is only its name. It is the first of these that applies:

1. The key that this identity has had before.
2. That of an effect of release 0.1, which had no identities, if it matches and no other identity has taken it.
3. For arguments of JSON types, the key that release 0.1 would give, unless a different call has it.
4. One that ends in the identity.
"""

from functools import cached_property
from typing import NamedTuple

from relevo.agents.calls.fingerprint import Fingerprint, bound_arguments
from relevo.agents.calls.invocation import Invocation
from relevo.agents.calls.released_key import ReleasedDigests, released_digests
from relevo.agents.state import Effects, EffectState


class Match(NamedTuple):
    """A call's key, and the words for a warning if that is a guess."""

    key: str
    doubt: str | None = None


class Identity:
    """What a call without a key is known by."""

    def __init__(self, task: str, call: Invocation) -> None:
        self._task = task
        self._call = call
        self._arguments = [call.source, bound_arguments(call.origin or call.fn), call.args]
        self.fingerprint = Fingerprint(self._arguments)

    def match(self, effects: Effects) -> Match:
        tool, digest = self._call.tool, self.fingerprint.digest
        known = effects.by_identity.get((tool, digest), {}).get(self._task)
        if known:
            return Match(known)
        own_key = f"{self._task}:{tool}:{digest}"
        unmatched = effects.unmatched.get(tool, {}).get(self._task)
        if unmatched is not None:
            match = self._match_released(effects, unmatched, own_key)
            if match:
                return match
        if self.fingerprint.is_json:
            for key in self._released_keys(self._task):
                if key not in effects.by_key:
                    return Match(key)
        return Match(own_key)

    def _match_released(self, effects: Effects, unmatched: dict[str, EffectState], own_key: str) -> Match | None:
        tool, keys = self._call.tool, self._released_keys(self._task)
        for key in keys:
            if key in unmatched:
                return Match(key)
        if unmatched and not self._released.is_complete:
            for effect in unmatched.values():
                if effect.call.source == self._call.source and effect.status != "not_done":
                    why = "a set in its arguments may have had any order"
                    return Match(effect.key, f"took {tool} for the effect {effect.key} of release 0.1, as {why}")
        for key in keys:
            if key in effects.by_key and effects.by_key[key].call.identity is None:
                return Match(own_key, f"ran the effect {tool}, which release 0.1 did not tell apart from {key}")
        return None

    def effect_of(self, task: str, effects: Effects) -> EffectState | None:
        """The effect that another task has run with the same tool and arguments."""
        tool = self._call.tool
        known = effects.by_identity.get((tool, self.fingerprint.digest), {}).get(task)
        if known:
            return effects.by_key[known]
        unmatched = effects.unmatched.get(tool, {}).get(task)
        if not unmatched:
            return None
        return next((unmatched[key] for key in self._released_keys(task) if key in unmatched), None)

    def _released_keys(self, task: str) -> list[str]:
        return [f"{task}:{self._call.tool}:{digest}" for digest in self._released.digests]

    @cached_property
    def _released(self) -> ReleasedDigests:
        return released_digests([*self._arguments[:2], self._call.released_args or self._call.args])
