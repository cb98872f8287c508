"""The work that a summary lists as pending, each item with what to do about it.

A flag stops at an entry that an earlier flag of its kind has reached. So a stale claim's own flags name only the first
source that changed, and the others are found by walking down its retracted premises.
"""

from collections.abc import Container, Iterable, Iterator
from operator import attrgetter

from relevo.agents.state import ClaimRecord, Entry, Flag, Group, Ledger, State, TaskState, explain
from relevo.schemas.summary import Pending
from relevo.schemas.text import listed

UNFINISHED = "finish this task"
_MAX_CAUSES = 5


class PendingWork:
    """Serves one summary, which has valid claims under the keys `held`, and shows `refreshed` sources anew."""

    def __init__(self, state: State, held: Container[str], refreshed: Container[str | None] = ()) -> None:
        self._state = state
        self._refreshed = refreshed
        self._held = held
        self._causes: dict[Entry, list[Flag]] = {}

    def of(self, task: TaskState) -> Iterator[Pending]:
        missing: dict[str, str] = {}
        for member in task.subtree():
            for key in member.spec.expects:
                if key not in self._held and not self._state.ledger.discarded(key, member):
                    missing[key] = f"find this out and record it; not yet reached by {member.path}"
            for claim in self._state.tasks.stale_claims(member):
                if claim.key not in self._held and not self._state.ledger.discarded(claim.key, member):
                    missing[claim.key] = _how_to_check(self._causes_of(claim), self._refreshed)
        yield from (Pending(key=key, text=text) for key, text in missing.items())
        if not missing and not task.running and not task.is_complete:
            yield Pending(key=task.path, text=UNFINISHED)

    def _causes_of(self, claim: ClaimRecord) -> list[Flag]:
        """A flag for each target that has made the claim stale, up to one more than a line names."""
        ledger, causes = self._state.ledger, self._causes
        queue: list[Entry] = [claim]
        found: set[Entry] = set()
        for entry in queue:
            if entry not in found and entry not in causes:
                found.add(entry)
                queue += _retracted_premises(ledger, entry)
        for entry in sorted(found, key=attrgetter("id")):  # A premise is older than what rests on it.
            inherited = [flag for premise in _retracted_premises(ledger, entry) for flag in causes[premise]]
            by_target = {flag.target: flag for flag in (*inherited, *ledger.retractions[entry])}
            causes[entry] = list(by_target.values())[: _MAX_CAUSES + 1]
        return causes[claim]


def _retracted_premises(ledger: Ledger, entry: Entry) -> Iterable[Entry]:
    if isinstance(entry, ClaimRecord | Group):
        return filter(ledger.retractions.__contains__, entry.because)
    return ()


def _how_to_check(causes: list[Flag], refreshed: Container[str | None]) -> str:
    changes = [flag for flag in causes if flag.kind == "file_changed" and flag.target not in refreshed]
    refuted = [flag for flag in causes if flag.kind != "file_changed"]
    steps = []
    if len(changes) == 1:
        steps.append(f"read {changes[0].target} again, as {explain(changes[0]).replace(changes[0].target, 'it', 1)}")
    elif changes:
        steps.append(f"read {_targets(changes)} again, as they changed")
    if seen := [flag for flag in causes if flag.target in refreshed]:
        steps.append(f"use the new contents of {_targets(seen)}, which are shown")
    if refuted:
        steps.append(f"work it out without the discarded {_targets(refuted)}")
    return f"check again: {'; '.join(steps)}"


def _targets(flags: list[Flag]) -> str:
    names = [flag.target for flag in flags]
    if len(names) > _MAX_CAUSES:
        names[_MAX_CAUSES:] = ["others"]
    return listed(names)
