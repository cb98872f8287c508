"""What is known, what it rests on, and what has been retracted.

- A flag retracts its target and all that rests on it, at once and for good.
- Retracted by `file_changed` alone, a claim is stale: it may still be true. Otherwise it is discarded.
- A refutation binds to a key, so a later claim under that key is retracted at birth, as is one on a retracted premise.
- A branch's claims, and its flags on them, stay on its own line until it wins.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from relevo.agents.state.journal import Journal
from relevo.agents.state.records import Call, Claim, Constraint, Entry, Flag, Group, Session, Settled
from relevo.schemas import outcome
from relevo.schemas.summary import Discarded

_VERBS = {"file_changed": "changed", "hypothesis_refuted": "was refuted", "decision_reverted": "was reverted"}
_CLAIM_FIELDS = set(outcome.Claim.model_fields)
_validate_claim = outcome.Claim.__pydantic_validator__.validate_python  # A third quicker than the constructor.


@dataclass(slots=True)
class Source:
    """Something that has been observed, and the observations that its next change would retract."""

    watching: list[Call]
    latest: Call
    version: str | None = None


class Ledger:
    def __init__(self, journal: Journal) -> None:
        self.constraints: list[str] = []
        self.claims: dict[str, list[Claim]] = {}
        self.sources: dict[str, Source] = {}
        self.versioned: dict[str, Source] = {}
        self.retracted: list[tuple[Claim, Flag]] = []
        """Each claim as it turned stale or discarded, in order."""
        self.has_flags = False
        """Until it has, nothing can be retracted, so what rests on each entry need not be filed."""
        self._history = journal.history
        self._dependents: defaultdict[Entry, list[Entry]] = defaultdict(list)
        self._bans: dict[str, list[Flag]] = {}
        self._branch_bans: defaultdict[str, list[Flag]] = defaultdict(list)
        self._discarded_keys: dict[str, None] = {}
        self._joined: dict[str, str] = {}
        self._settled: list[Settled] = []
        journal.on(Constraint, lambda constraint: self.constraints.append(constraint.text))
        journal.on(Call, self._on_call)
        journal.on(Claim, self._on_claim)
        journal.on(Group, self._on_group)
        journal.on(Flag, self._on_flag)
        journal.on(Settled, self._on_settled)

    def visible(self, line: str, viewer: str) -> bool:
        """Whether what was written on `line` can be seen from the line `viewer`."""
        while line in self._joined:
            line = self._joined[line]
        return not line or f"{viewer}/".startswith(f"{line}/")

    def holds(self, key: str, viewer: str) -> bool:
        """Whether any valid claim stands under `key`."""
        return any(not c.retractions and self.visible(c.line, viewer) for c in reversed(self.claims.get(key, ())))

    def discarded(self, key: str, viewer: str) -> Entry | None:
        """The flag or the fallen claim that makes `key` discarded, if it is."""
        if key not in self._discarded_keys:
            return None
        if ban := next((flag for flag in self._bans.get(key, ()) if self.visible(flag.line, viewer)), None):
            return ban
        if self.holds(key, viewer):
            return None
        return next((c for c in self._claims_seen(key, viewer) if discarding(c)), None)

    def retracted_entry(self, key: str, viewer: str) -> Entry | None:
        """Something retracted that goes by `key`, for a claim that names it as a premise."""
        return self.discarded(key, viewer) or next((c for c in self._claims_seen(key, viewer) if c.retractions), None)

    def all_discarded(self, viewer: str) -> Iterator[Discarded]:
        """The discarded keys and the losing branches, with reasons."""
        for key in self._discarded_keys:
            if (entry := self.discarded(key, viewer)) and (flag := discarding(entry)):
                text = next((claim.text for claim in self._claims_seen(key, viewer)), "")
                yield Discarded(key=key, text=text, reason=explain(flag, key))
        for settled in self._settled:
            if self.visible(settled.line, viewer):
                yield from (Discarded(key=path, text="", reason=why) for path, why in settled.losers.items())

    def line_for_flag(self, key: str, viewer: str) -> str:
        """Where a refutation raised on the line `viewer` applies. A premise that branches share falls for them all."""
        return min((claim.line for claim in self._claims_seen(key, viewer)), key=len, default=viewer)

    def link(self, entry: Entry, premises: Sequence[Entry]) -> None:
        """Makes `entry` rest on `premises`."""
        for premise in premises:
            self._dependents[premise].append(entry)
            for flag in premise.retractions:
                self._retract([entry], flag)

    def _claims_seen(self, key: str, viewer: str) -> Iterator[Claim]:
        return (claim for claim in reversed(self.claims.get(key, ())) if self.visible(claim.line, viewer))

    def _on_call(self, call: Call) -> None:
        if call.source is not None:
            source = self.sources.get(call.source)
            if source is None:
                source = self.sources[call.source] = Source([call], call)
            else:
                source.watching.append(call)
                source.latest = call
            if call.version is not None:
                source.version = call.version
                self.versioned[call.source] = source

    def _on_claim(self, claim: Claim) -> None:
        self.claims.setdefault(claim.key, []).append(claim)
        if self.has_flags:
            self.link(claim, claim.because)
            for flag in self._bans.get(claim.key, ()):
                if self.visible(flag.line, claim.line):
                    self._retract([claim], flag)

    def _on_group(self, group: Group) -> None:
        if self.has_flags:
            self.link(group, group.because)

    def _link_all_so_far(self) -> None:
        for claim in self._history.of(Claim):
            self.link(claim, claim.because)
        for group in self._history.of(Group):
            self.link(group, group.because)
        for session in self._history.of(Session):
            self.link(session, session.entries)

    def _on_flag(self, flag: Flag) -> None:
        if not self.has_flags:
            self.has_flags = True
            self._link_all_so_far()
        flag.retractions = (flag,)
        if flag.kind != "file_changed":
            self._bans.setdefault(flag.target, []).append(flag)
            self._branch_bans[flag.line].append(flag)
            self._discarded_keys[flag.target] = None
            self._enforce(flag)
        elif source := self.sources.get(flag.target):
            self._retract(source.watching, flag)
            if flag.spares is None:
                source.watching = []

    def _on_settled(self, settled: Settled) -> None:
        self._settled.append(settled)
        self._joined[settled.winner] = settled.line
        for flag in self._branch_bans.pop(settled.winner, ()):
            self._branch_bans[settled.line].append(flag)
            self._enforce(flag)

    def _enforce(self, ban: Flag) -> None:
        self._retract([c for c in self.claims.get(ban.target, ()) if self.visible(ban.line, c.line)], ban)

    def _retract(self, targets: Iterable[Entry], flag: Flag) -> None:
        queue = list(targets)
        for entry in queue:
            if flag.spares is not None and isinstance(entry, Claim | Call) and entry.task == flag.spares:
                continue
            if any(old.kind == flag.kind and old.spares in (None, flag.spares) for old in entry.retractions):
                continue  # A like flag has been through here, which is what bounds the walk.
            if isinstance(entry, Claim):
                self._log(entry, flag)
            entry.retractions += (flag,)
            queue += self._dependents.get(entry, ())

    def _log(self, claim: Claim, flag: Flag) -> None:
        if flag.kind != "file_changed" and not discarding(claim):
            self._discarded_keys[claim.key] = None
        elif claim.retractions:
            return
        self.retracted.append((claim, flag))


def discarding(entry: Entry) -> Flag | None:
    """The flag that discarded an entry. None for one that is valid or only stale."""
    return next((flag for flag in entry.retractions if flag.kind != "file_changed"), None)


def explain(flag: Flag, key: str | None = None) -> str:
    """A flag in words, as the reason why `key` was retracted if one is given."""
    verb, why = _VERBS[flag.kind], f": {flag.why}" if flag.why else ""
    if key is None:
        return f"{flag.target} {verb}{why}"
    if key == flag.target:
        return verb.removeprefix("was ") + why
    return f"rests on {flag.target}, which {verb}{why}"


def public(claim: Claim) -> outcome.Claim:
    """A claim as results show it."""
    if claim.public is None:
        claim.public = _validate_claim({"key": claim.key, "kind": claim.kind, "text": claim.text})
        # A claim is frozen and has every field set, so all can share the set that is half of one's memory.
        object.__setattr__(claim.public, "__pydantic_fields_set__", _CLAIM_FIELDS)
    return claim.public
