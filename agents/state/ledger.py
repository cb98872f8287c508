"""What is known, what it rests on, and what has been retracted.

The entries of a run form a graph. A claim rests on observations and on other claims, a group rests on its members, and
a session rests on all that it holds. A flag walks that graph from its target, by these rules:

- A flag retracts its target and all that rests on it, at once and for good.
- Retracted by `file_changed` alone, a claim is stale: it may still be true. Otherwise it is discarded.
- A model that names no premises may not have used them all. So a refuted premise makes its claim only stale, with all
  that rests on that claim.
- A refutation binds to a key, in the sessions that it names or else in all. A later claim under that key is retracted
  at birth there, unless it `replaces` the old answer. So is a claim on a retracted premise.
- An edit does not retract the session that made it, nor that session's claims: it has seen the edit.
- A branch's claims, and its refutations of them, are hidden from everyone outside it until it wins.

Most runs never see a flag. So the edges that the walk needs are indexed only when the first flag comes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from relevo.agents.state.journal import Journal
from relevo.agents.state.records import Call, ClaimRecord, Entry, Flag, Group, SessionOpened, Settled
from relevo.schemas.summary import Discarded

_VERBS = {"file_changed": "changed", "hypothesis_refuted": "was refuted", "decision_reverted": "was reverted"}


class Viewer(Protocol):
    """The task that asks about a key."""

    branch_path: str

    def minds(self, key: str, session: str) -> bool:
        """Whether what became of that session's claim under `key` says anything of the key as this task means it."""


class Ledger:
    """The claims, sources and flags of a run. A `viewer` of None asks for the main line of the whole run."""

    def __init__(self) -> None:
        self.claims: dict[str, list[ClaimRecord]] = {}
        self.sources: dict[str, list[Call]] = {}
        """The calls that have read or edited each."""
        self.versions: dict[str, str] = {}
        """The last that was seen of each source that has versions."""
        self.retractions: dict[Entry, tuple[Flag, ...]] = {}
        """The flags that have reached each entry. A valid entry is not in here."""
        self.retraction_log: list[tuple[ClaimRecord, Flag]] = []
        """Each claim as it turned stale or discarded, in order."""
        self.before_edit: dict[ClaimRecord, str] = {}
        """The claims on a source that their own session has edited since, and those drawn from them."""
        self.has_flags = False
        self._dependents: defaultdict[Entry, list[Entry]] = defaultdict(list)
        self._outdated: dict[str, int] = {}
        """For each source, how many of its calls a change from outside has retracted."""
        self._edited: dict[str, tuple[str | None, int]] = {}
        """Its last editor, and how many calls that one's edits have reached. Its next edit need not walk those."""
        self._refutations: dict[str, list[Flag]] = {}
        self._refutations_in_branch: defaultdict[str, list[Flag]] = defaultdict(list)
        self._discarded_by: dict[Entry, Flag] = {}
        self._discarded_keys: dict[str, None] = {}
        self._joined: dict[str, str] = {}
        """For each branch that has won, the branch that it is now part of."""
        self._settled: list[Settled] = []

    def watched_version(self, source: str) -> str | None:
        """The version that was last seen of a source, unless a change would now retract nothing."""
        is_watched = len(self.sources.get(source, ())) > self._outdated.get(source, 0)
        return self.versions.get(source) if is_watched else None

    def watched_versions(self) -> dict[str, str]:
        return {
            source: version for source in list(self.versions) if (version := self.watched_version(source)) is not None
        }

    def discarded_by(self, entry: Entry) -> Flag | None:
        """The flag that discarded an entry. None for one that is valid or only stale."""
        return self._discarded_by.get(entry)

    def is_stale(self, entry: Entry) -> bool:
        return entry in self.retractions and not self.discarded_by(entry)

    def discarded(self, key: str, viewer: Viewer | None) -> Entry | None:
        """The flag or the retracted claim that makes `key` discarded, if it is."""
        if key not in self._discarded_keys:
            return None
        claims, refutations = self.claims_seen_by(key, viewer), self.refutations(key, viewer)
        if any(claim not in self.retractions for claim in claims):
            return None
        if refutations and not self.is_replaced(refutations, viewer):
            return refutations[0]
        claims = [claim for claim in claims if claim.replaces or not refutations]
        return next((claim for claim in claims if self.discarded_by(claim) not in (None, *refutations)), None)

    def claims_seen_by(self, key: str, viewer: Viewer | None) -> list[ClaimRecord]:
        """The newest first."""
        return [
            claim
            for claim in reversed(self.claims.get(key, ()))
            if self._is_seen_by(viewer, claim.branch_path, key, [claim.session.name if claim.session else claim.task])
        ]

    def refutations(self, key: str, viewer: Viewer | None) -> list[Flag]:
        flags = self._refutations.get(key, ())
        return [flag for flag in flags if self._is_seen_by(viewer, flag.branch_path, key, flag.sessions)]

    def is_replaced(self, refutations: Sequence[Flag], viewer: Viewer | None) -> bool:
        """Whether a key has been given a new answer since the last of its refutations."""
        last = refutations[-1]
        return any(claim.replaces and claim.id > last.id for claim in self.claims_seen_by(last.target, viewer))

    def refuted_claims(self, refutations: Sequence[Flag], viewer: Viewer | None) -> dict[ClaimRecord, Flag]:
        """Each answer that these flags have refuted, once for each task that gave it, and the flag that did so."""
        found: dict[tuple[str, str], tuple[ClaimRecord, Flag]] = {}
        for flag in refutations:
            by_task: dict[str, ClaimRecord] = {}
            for claim in reversed(self.claims_seen_by(flag.target, viewer)):
                # A task's last claim before the flag, or else its first after it.
                if self._reaches(flag, claim) and (claim.id < flag.id or claim.task not in by_task):
                    by_task[claim.task] = claim
            for claim in by_task.values():
                found.setdefault((claim.task, claim.text), (claim, flag))
        return dict(found.values())

    def retracted_entry(self, key: str, viewer: Viewer) -> Entry | None:
        """Something retracted that goes by `key`, for a claim that names it as a premise."""
        retracted = (claim for claim in self.claims_seen_by(key, viewer) if claim in self.retractions)
        return self.discarded(key, viewer) or next(retracted, None)

    def all_discarded(self, viewer: Viewer | None) -> Iterator[Discarded]:
        """The discarded claims and the losing branches, with reasons."""
        for key in list(self._discarded_keys):
            refutations = self.refutations(key, viewer)
            refuted = self.refuted_claims(refutations, viewer)
            for claim, flag in refuted.items():
                yield Discarded(key=key, text=claim.text, reason=explain(flag, key), task=claim.task)
            if refutations and not refuted:
                yield Discarded(key=key, text="", reason=explain(refutations[0], key))
            latest = {claim.task: claim for claim in reversed(self.claims_seen_by(key, viewer))}
            for claim in latest.values():
                cause = self.discarded_by(claim)
                if cause and not any(self._reaches(flag, claim) for flag in refutations):
                    yield Discarded(key=key, text=claim.text, reason=explain(cause, key), task=claim.task)
        losers: dict[str, str] = {}
        for settled in self._settled:
            if self._is_visible(settled.branch_path, viewer.branch_path if viewer else ""):
                losers |= settled.losers
                losers.pop(settled.winner, None)
        yield from (Discarded(key=path, text="", reason=why) for path, why in losers.items())

    # The methods below are steps of `fold.py`.

    def link_claim(self, claim: ClaimRecord) -> None:
        """Puts a new claim in the graph, and retracts it if a flag has reached its premises or its key."""
        self.link(claim, claim.because)
        for premise in claim.because if self.before_edit else ():
            if isinstance(premise, ClaimRecord) and premise in self.before_edit and not _share_session(premise, claim):
                self.before_edit[claim] = self.before_edit[premise]  # Its own session has not seen the edit.
        for flag in self._refutations.get(claim.key, ()):
            if self._reaches(flag, claim):
                self._retract([claim], flag, discards=True)
        if claim.session:
            self.link(claim.session, (claim,))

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
            self._change(flag, self.sources[flag.target])

    def _change(self, flag: Flag, calls: list[Call]) -> None:
        source, start = flag.target, self._outdated.get(flag.target, 0)
        editor, reached = self._edited.pop(source, (None, 0))
        if flag.edit and editor == _editor(flag):
            start = reached
        self._retract(calls[start:], flag, discards=False)
        if flag.exempt_task is None:
            self._outdated[source] = len(calls)
        else:  # The edit itself is exempt from its own flag, but not from the next.
            self._edited[source] = _editor(flag), max(start, len(calls) - 1) if calls[-1] is flag.edit else start
        if flag.version is not None:
            self.versions[source] = flag.version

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

    def _is_seen_by(self, viewer: Viewer | None, branch_path: str, key: str, sessions: Sequence[str] | None) -> bool:
        if viewer is None:
            return self._is_visible(branch_path, "")
        is_minded = sessions is None or any(viewer.minds(key, session) for session in sessions)
        return is_minded and self._is_visible(branch_path, viewer.branch_path)

    def _refute(self, flag: Flag) -> None:
        claims = [claim for claim in self.claims.get(flag.target, ()) if self._reaches(flag, claim)]
        self._retract(claims, flag, discards=True)

    def _reaches(self, refutation: Flag, claim: ClaimRecord) -> bool:
        """Whether a refutation applies to a claim under its key."""
        if claim.replaces and claim.id > refutation.id:
            return False
        if refutation.sessions is not None and not (claim.session and claim.session.name in refutation.sessions):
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
