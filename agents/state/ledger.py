"""What is known, what it rests on, and what has been retracted.

The entries of a run form a graph. A claim rests on observations and on other claims, a group rests on its members, and
a session rests on all that it holds. A flag walks that graph from its target, by these rules:

- A flag retracts its target and all that rests on it, at once and for good.
- Retracted by `file_changed` alone, a claim is stale: it may still be true. Otherwise it is discarded.
- A model that names no premises may not have used them all. So a refuted premise makes its claim only stale, with all
  that rests on that claim.
- A refutation binds to a key, so a later claim under that key is retracted at birth, unless it `replaces` the old
  answer. So is a claim on a retracted premise.
- An edit does not retract the session that made it, nor that session's claims: it has seen the edit.
- A branch's claims, and its refutations of them, are hidden from everyone outside it until it wins.

Most runs never see a flag. So the edges that the walk needs are indexed only when the first flag comes.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from relevo.agents.state.journal import Journal
from relevo.agents.state.records import (
    Call,
    ClaimRecord,
    Constraint,
    Entry,
    Flag,
    Group,
    Returned,
    SessionOpened,
    Settled,
)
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
        self.before_edit: dict[ClaimRecord, str] = {}
        """The claims on a source that their own session has edited since, and those drawn from them."""
        self.has_flags = False
        self._dependents: defaultdict[Entry, list[Entry]] = defaultdict(list)
        self._refutations: dict[str, list[Flag]] = {}
        self._refutations_in_branch: defaultdict[str, list[Flag]] = defaultdict(list)
        self._discarded_by: dict[Entry, Flag] = {}
        self._discarded_keys: dict[str, None] = {}
        self._joined: dict[str, str] = {}
        """For each branch that has won, the branch that it is now part of."""
        self._settled: list[Settled] = []

    def discarded_by(self, entry: Entry) -> Flag | None:
        """The flag that discarded an entry. None for one that is valid or only stale."""
        return self._discarded_by.get(entry)

    def is_stale(self, entry: Entry) -> bool:
        return entry in self.retractions and not self.discarded_by(entry)

    def discarded(self, key: str, viewer: str) -> Entry | None:
        """The flag or the retracted claim that makes `key` discarded, if it is."""
        if key not in self._discarded_keys:
            return None
        refutations = self.refutations(key, viewer)
        replacement = self.replacement(key, viewer)
        if refutations and not replacement:
            return refutations[0]
        claims = [claim for claim in self._visible_claims(key, viewer) if claim.replaces or not refutations]
        if any(claim not in self.retractions for claim in claims):
            return None
        return next((claim for claim in claims if self.discarded_by(claim) not in (None, *refutations)), None)

    def refutations(self, key: str, viewer: str) -> list[Flag]:
        return [flag for flag in self._refutations.get(key, ()) if self._is_visible(flag.branch_path, viewer)]

    def replacement(self, key: str, viewer: str) -> ClaimRecord | None:
        """The new answer that `key` has been given since it was last refuted."""
        refuted_at = max((flag.id for flag in self.refutations(key, viewer)), default=math.inf)
        return next((c for c in self._visible_claims(key, viewer) if c.replaces and c.id > refuted_at), None)

    def refuted_texts(self, key: str, viewer: str) -> dict[str, Flag]:
        """Each answer under `key` that has been refuted, and the flag that first did so."""
        texts: dict[str, Flag] = {}
        for flag in self.refutations(key, viewer):
            reached = [claim for claim in self._visible_claims(key, viewer) if self._reaches(flag, claim)]
            earlier = [claim for claim in reached if claim.id < flag.id]
            if reached:  # The latest before the flag, or else the first to be made after it.
                texts.setdefault((earlier or reached[-1:])[0].text, flag)
        return texts

    def retracted_entry(self, key: str, viewer: str) -> Entry | None:
        """Something retracted that goes by `key`, for a claim that names it as a premise."""
        retracted = (claim for claim in self._visible_claims(key, viewer) if claim in self.retractions)
        return self.discarded(key, viewer) or next(retracted, None)

    def all_discarded(self, viewer: str) -> Iterator[Discarded]:
        """The discarded keys and the losing branches, with reasons."""
        for key in list(self._discarded_keys):
            refutations = self.refutations(key, viewer)
            if refutations:
                for text, flag in (self.refuted_texts(key, viewer) or {"": refutations[0]}).items():
                    yield Discarded(key=key, text=text, reason=explain(flag, key))
            entry = self.discarded(key, viewer)
            if isinstance(entry, ClaimRecord) and (cause := self.discarded_by(entry)):
                yield Discarded(key=key, text=entry.text, reason=explain(cause, key))
        losers: dict[str, str] = {}
        for settled in self._settled:
            if self._is_visible(settled.branch_path, viewer):
                losers |= settled.losers
                losers.pop(settled.winner, None)
        yield from (Discarded(key=path, text="", reason=why) for path, why in losers.items())

    def scope_of_refutation(self, key: str, viewer: str) -> str:
        """The branch in which a refutation applies. A premise that branches share is refuted for them all."""
        return min((claim.branch_path for claim in self._visible_claims(key, viewer)), key=len, default=viewer)

    # The methods below are the steps of `State.apply`.

    def add_constraint(self, constraint: Constraint) -> None:
        if not constraint.withdrawn:
            self.constraints.append(constraint.text)
        elif constraint.text in self.constraints:
            self.constraints.remove(constraint.text)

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
            for premise in claim.because if self.before_edit else ():
                if (
                    isinstance(premise, ClaimRecord)
                    and premise in self.before_edit
                    and not _share_session(premise, claim)
                ):
                    self.before_edit[claim] = self.before_edit[premise]  # Its own session has not seen the edit.
            for flag in self._refutations.get(claim.key, ()):
                if self._reaches(flag, claim):
                    self._retract([claim], flag, discards=True)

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
                discards = self._discarded_by.get(premise) is flag and not _has_assumed_premises(entry)
                self._retract([entry], flag, discards=discards)

    def add_flag(self, flag: Flag) -> None:
        self.retractions[flag] = (flag,)  # So that a claim which names a refuted key as its premise falls too.
        if flag.kind != "file_changed":
            self._discarded_by[flag] = flag
            self._refutations.setdefault(flag.target, []).append(flag)
            self._refutations_in_branch[flag.branch_path].append(flag)
            self._discarded_keys[flag.target] = None
            self._refute(flag)
        elif flag.target in self.sources:
            source = self.sources[flag.target]
            self._retract(source.observations, flag, discards=False)
            if flag.exempt_task is None:
                source.observations = []
            if flag.version is not None:
                source.version = flag.version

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
        claims = [claim for claim in self.claims.get(flag.target, ()) if self._reaches(flag, claim)]
        self._retract(claims, flag, discards=True)

    def _reaches(self, refutation: Flag, claim: ClaimRecord) -> bool:
        """Whether a refutation applies to a claim under its key."""
        if claim.replaces and claim.id > refutation.id:
            return False
        return self._is_visible(refutation.branch_path, claim.branch_path)

    def _retract(self, targets: Iterable[Entry], flag: Flag, *, discards: bool) -> None:
        queue = [(target, discards) for target in targets]
        for entry, is_discarded in queue:
            if is_exempt(entry, flag):
                if isinstance(entry, ClaimRecord) and entry.id < flag.id:
                    self._mark_before_edit(entry, flag.target)
                continue
            earlier = self.retractions.get(entry, ())
            if is_discarded and entry not in self._discarded_by:
                self._discard(entry, flag)
            elif any(old.kind == flag.kind and _editor(old) in (None, _editor(flag)) for old in earlier):
                continue  # Such a flag has already reached all that rests on this entry. This bounds the walk.
            elif isinstance(entry, ClaimRecord) and not earlier:
                self.retraction_log.append((entry, flag))
            if flag not in earlier:
                self.retractions[entry] = (*earlier, flag)
            for dependent in self._dependents.get(entry, ()):
                queue.append((dependent, is_discarded and not _has_assumed_premises(dependent)))

    def _discard(self, entry: Entry, flag: Flag) -> None:
        self._discarded_by[entry] = flag
        if isinstance(entry, ClaimRecord):
            self._discarded_keys[entry.key] = None
            self.retraction_log.append((entry, flag))

    def _mark_before_edit(self, root: ClaimRecord, source: str) -> None:
        claims = [root]
        for claim in claims:
            if claim not in self.before_edit:
                self.before_edit[claim] = source
                claims += [entry for entry in self._dependents.get(claim, ()) if isinstance(entry, ClaimRecord)]


def is_exempt(entry: Entry, flag: Flag) -> bool:
    """Whether a flag leaves an entry standing, because it comes of an edit by the entry's own session."""
    if flag.edit is None:
        return isinstance(entry, ClaimRecord | Call) and entry.task == flag.exempt_task
    if isinstance(entry, ClaimRecord):
        return entry.session is not None and entry.session.name == flag.edit.session.name
    if isinstance(entry, SessionOpened):
        return entry.name == flag.edit.session.name
    return entry is flag.edit  # What the session read before the edit is out of date all the same.


def _has_assumed_premises(entry: Entry) -> bool:
    return isinstance(entry, ClaimRecord) and entry.by_model and entry.by_default


def _share_session(one: ClaimRecord, other: ClaimRecord) -> bool:
    return one.session is not None and other.session is not None and one.session.name == other.session.name


def _editor(flag: Flag) -> str | None:
    return flag.edit.session.name if flag.edit else flag.exempt_task


def explain(flag: Flag, key: str | None = None) -> str:
    """A flag in words, as the reason why `key` was retracted if one is given."""
    verb = _VERBS[flag.kind]
    why = f": {flag.why}" if flag.why else ""
    if key is None:
        return f"{flag.target} {verb}{why}"
    if key == flag.target:
        return verb.removeprefix("was ") + why
    return f"rests on {flag.target}, which {verb}{why}"
