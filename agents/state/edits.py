"""Whether the edit that an effect made to its source is still there.

Only versions are known, not contents. Each edit leads from one version to the next. An edit stands if the source is at
the version that it left, or at one that an unbroken chain of later edits in its own session led to. Otherwise it is
undone if the source is back at a version from before it. Any other change may or may not have overwritten it.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from relevo.agents.state.records import Call


@dataclass(slots=True, eq=False)
class Edit:
    """One run of an effect on a source that has versions."""

    source: str
    session: str
    before: str
    began_in: int
    """The number of a record, as is `ended_in`."""
    after: str | None = None
    """None while it runs, or if nobody saw what it left."""
    ended_in: int = -1


class Edits:
    """The edits of each source, in the order begun."""

    def __init__(self) -> None:
        self._by_source: defaultdict[str, list[Edit]] = defaultdict(list)

    def begin(self, call: Call) -> Edit | None:
        if call.source is None or call.version is None:
            return None
        return self.add(Edit(call.source, call.session.name, call.version, call.id))

    def add(self, edit: Edit) -> Edit:
        self._by_source[edit.source].append(edit)
        return edit

    def fate(self, edit: Edit | None, source: str | None, now: str | None) -> Literal["stands", "undone", "changed"]:
        """What has become of an edit, given the version that its source has now."""
        if edit is None or edit.source != source or now is None or edit.after in (None, now):
            return "stands"
        edits = self._by_source[edit.source]
        place = edits.index(edit)
        if _leads_to(edit, edits[place + 1 :], now):
            return "stands"
        if edit.before != edit.after and any(earlier.before == now for earlier in edits[: place + 1]):
            return "undone"
        return "changed"


def _leads_to(first: Edit, later: list[Edit], version: str) -> bool:
    last = first
    for edit in later:
        if edit.session != first.session and edit.before != edit.after:
            return False  # It has not seen what this session was after.
        if edit.before != last.after and edit.began_in > last.ended_in:
            return False  # Something else changed the source between the two.
        if edit.after in (None, version):
            return True
        if edit.ended_in > last.ended_in:
            last = edit
    return False
