"""What is known, what it rests on, and what has been retracted.

The entries of a run form a graph. A claim rests on observations and on other claims, a group rests on its members, and
a session rests on all that it holds. A flag walks that graph from its target, by these rules:

- A flag retracts its target and all that rests on it, at once and for good.
- Retracted by `file_changed` alone, a claim is stale: it may still be true. Otherwise it is discarded.
- A refutation binds to a key, so a later claim under that key is retracted at birth, as is one on a retracted premise.
- A branch's claims, and its refutations of them, are hidden from everyone outside it until it wins.

Most runs never see a flag. So the edges that the walk needs are indexed only when the first flag comes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from relevo.agents.state.journal import Journal
from relevo.agents.state.records import Call, ClaimRecord, Constraint, Entry, Flag, Group, Returned, Settled
from relevo.schemas.summary import Discarded

_VERBS = {"file_changed": "changed", "hypothesis_refuted": "was refuted", "decision_reverted": "was reverted"}


@dataclass(slots=True)
class Source:
    """Something that has been observed."""

    observations: list[Call]
    """Those that its next change would retract."""
    latest: Call
    version: str | None = None


class Ledger:
    """The claims, sources and flags of a run. A `viewer` is the branch that asks: its path, or "" for none."""

    def __init__(self) -> None:
        self.constraints: list[str] = []
        self.claims: dict[str, list[ClaimRecord]] = {}
        self.sources: dict[str, Source] = {}
        self.versioned: dict[str, Source] = {}
        self.retractions: dict[Entry, tuple[Flag, ...]] = {}
        """The flags that have reached each entry. A valid entry is not in here."""
        self.retraction_log: list[tuple[ClaimRecord, Flag]] = []
        """Each claim as it turned stale or discarded, in order."""
        self.has_flags = False
        self._dependents: defaultdict[Entry, list[Entry]] = defaultdict(list)
        self._refutations: dict[str, list[Flag]] = {}
        self._refutations_in_branch: defaultdict[str, list[Flag]] = defaultdict(list)
        self._discarded_keys: dict[str, None] = {}
        self._joined: dict[str, str] = {}
        """For each branch that has won, the branch that it is now part of."""
        self._settled: list[Settled] = []

    def discarded_by(self, entry: Entry) -> Flag | None:
        """The flag that discarded an entry. None for one that is valid or only stale."""
        return next((flag for flag in self.retractions.get(entry, ()) if flag.kind != "file_changed"), None)

    def is_stale(self, entry: Entry) -> bool:
        return entry in self.retractions and not self.discarded_by(entry)

    def discarded(self, key: str, viewer: str) -> Entry | None:
        """The flag or the retracted claim that makes `key` discarded, if it is."""
        if key not in self._discarded_keys:
            return None
        for flag in self._refutations.get(key, ()):
            if self._is_visible(flag.branch_path, viewer):
                return flag
        if any(claim not in self.retractions for claim in self._visible_claims(key, viewer)):
            return None
        return next(filter(self.discarded_by, self._visible_claims(key, viewer)), None)

    def retracted_entry(self, key: str, viewer: str) -> Entry | None:
        """Something retracted that goes by `key`, for a claim that names it as a premise."""
        retracted = (claim for claim in self._visible_claims(key, viewer) if claim in self.retractions)
        return self.discarded(key, viewer) or next(retracted, None)

    def all_discarded(self, viewer: str) -> Iterator[Discarded]:
        """The discarded keys and the losing branches, with reasons."""
        for key in list(self._discarded_keys):
            entry = self.discarded(key, viewer)
            flag = self.discarded_by(entry) if entry else None
            if flag:
                text = next((claim.text for claim in self._visible_claims(key, viewer)), "")
                yield Discarded(key=key, text=text, reason=explain(flag, key))
        for settled in self._settled:
            if self._is_visible(settled.branch_path, viewer):
                yield from (Discarded(key=path, text="", reason=why) for path, why in settled.losers.items())

    def scope_of_refutation(self, key: str, viewer: str) -> str:
        """The branch in which a refutation applies. A premise that branches share is refuted for them all."""
        return min((claim.branch_path for claim in self._visible_claims(key, viewer)), key=len, default=viewer)

    # The methods below are the steps of `State.apply`.

    def add_constraint(self, constraint: Constraint) -> None:
        self.constraints.append(constraint.text)

    def observe(self, call: Call) -> None:
        if call.source is None:
            return
        source = self.sources.get(call.source)
        if source is None:
            source = self.sources[call.source] = Source([call], call)
        else:
            source.observations.append(call)
            source.latest = call
        if call.version is not None:
            source.version = call.version
            self.versioned[call.source] = source

    def note_edit(self, returned: Returned) -> None:
        if returned.call.source is not None and returned.version is not None:
            self.sources[returned.call.source].version = returned.version

    def add_claim(self, claim: ClaimRecord) -> None:
        self.claims.setdefault(claim.key, []).append(claim)
        if self.has_flags:
            self.link(claim, claim.because)
            for flag in self._refutations.get(claim.key, ()):
                if self._is_visible(flag.branch_path, claim.branch_path):
                    self._retract([claim], flag)

    def add_group(self, group: Group) -> None:
        if self.has_flags:
            self.link(group, group.because)

    def build_index(self, journal: Journal, sessions: Iterable[tuple[Entry, Sequence[Entry]]]) -> None:
        """Links all that came before the first flag. `sessions` gives each session with what it holds."""
        self.has_flags = True
        for claim in journal.of(ClaimRecord):
            self.link(claim, claim.because)
        for group in journal.of(Group):
            self.link(group, group.because)
        for session, entries in sessions:
            self.link(session, entries)

    def link(self, entry: Entry, premises: Sequence[Entry]) -> None:
        """Makes `entry` rest on `premises`, and retracts it if any of them is retracted."""
        for premise in premises:
            self._dependents[premise].append(entry)
            for flag in self.retractions.get(premise, ()):
                self._retract([entry], flag)

    def add_flag(self, flag: Flag) -> None:
        self.retractions[flag] = (flag,)  # So that a claim which names a refuted key as its premise falls too.
        if flag.kind != "file_changed":
            self._refutations.setdefault(flag.target, []).append(flag)
            self._refutations_in_branch[flag.branch_path].append(flag)
            self._discarded_keys[flag.target] = None
            self._refute(flag)
        elif flag.target in self.sources:
            source = self.sources[flag.target]
            self._retract(source.observations, flag)
            if flag.exempt_task is None:
                source.observations = []

    def join_branch(self, settled: Settled) -> None:
        self._settled.append(settled)
        self._joined[settled.winner] = settled.branch_path
        for flag in self._refutations_in_branch.pop(settled.winner, ()):
            self._refutations_in_branch[settled.branch_path].append(flag)
            self._refute(flag)

    def _is_visible(self, branch_path: str, viewer: str) -> bool:
        while branch_path in self._joined:
            branch_path = self._joined[branch_path]
        return not branch_path or f"{viewer}/".startswith(f"{branch_path}/")

    def _visible_claims(self, key: str, viewer: str) -> Iterator[ClaimRecord]:
        """The newest first."""
        return (claim for claim in reversed(self.claims.get(key, ())) if self._is_visible(claim.branch_path, viewer))

    def _refute(self, flag: Flag) -> None:
        claims = self.claims.get(flag.target, ())
        self._retract([claim for claim in claims if self._is_visible(flag.branch_path, claim.branch_path)], flag)

    def _retract(self, targets: Iterable[Entry], flag: Flag) -> None:
        queue = list(targets)
        for entry in queue:
            if isinstance(entry, ClaimRecord | Call) and entry.task == flag.exempt_task:
                continue
            earlier = self.retractions.get(entry, ())
            if any(old.kind == flag.kind and old.exempt_task in (None, flag.exempt_task) for old in earlier):
                continue  # Such a flag has already reached all that rests on this entry. This bounds the walk.
            if isinstance(entry, ClaimRecord):
                self._log(entry, flag)
            self.retractions[entry] = (*earlier, flag)
            queue += self._dependents.get(entry, ())

    def _log(self, claim: ClaimRecord, flag: Flag) -> None:
        is_newly_discarded = flag.kind != "file_changed" and not self.discarded_by(claim)
        if is_newly_discarded:
            self._discarded_keys[claim.key] = None
        if is_newly_discarded or claim not in self.retractions:
            self.retraction_log.append((claim, flag))


def explain(flag: Flag, key: str | None = None) -> str:
    """A flag in words, as the reason why `key` was retracted if one is given."""
    verb = _VERBS[flag.kind]
    why = f": {flag.why}" if flag.why else ""
    if key is None:
        return f"{flag.target} {verb}{why}"
    if key == flag.target:
        return verb.removeprefix("was ") + why
    return f"rests on {flag.target}, which {verb}{why}"
