"""Looking at a source's version around each call, and between rounds, without holding up the event loop.

Before a call, a version that differs from the last one seen means that someone outside has changed the source, and that
is flagged. After an effect, a version that differs is the effect's own doing. An edit of one file also changes each
folder that holds it, so every source that overlaps the edited one is looked at too.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import anyio
import anyio.to_thread

from relevo.agents.calls.pending_call import PendingCall
from relevo.agents.errors import Halted
from relevo.agents.session import FileVersions, Versions, check_version, version_of
from relevo.agents.state import Call, State
from relevo.schemas.errors import InputError

OnVersion = Callable[[str, str | None], None]

_HASHING_THREADS = 2
_FEW_SOURCES = 50
_REST_FACTOR = 10
_MAX_REST_S = 1


@dataclass(slots=True)
class EditedVersions:
    """The versions of the sources that an effect may change."""

    before: dict[str, str | None]
    after: dict[str, str | None] | None = None
    """None if nobody has looked."""


class SourceWatcher:
    """Watches the sources of one run. A failure of the user's `versions` is no agent's fault, so it goes to `halt`."""

    def __init__(
        self, state: State, versions: Versions, halt: Callable[[BaseException], None], on_version: OnVersion | None
    ) -> None:
        self._on_version = on_version
        self._state = state
        self._versions = versions
        self._files = versions if isinstance(versions, FileVersions) else None
        self._halt = halt
        self._next_look_at = 0.0
        self._threads = anyio.CapacityLimiter(_HASHING_THREADS)  # Not the default one, which tools may have filled.
        self._edits: dict[PendingCall, EditedVersions] = {}
        """Of each effect that is under way."""

    @property
    def has_just_looked(self) -> bool:
        """Whether many files were looked at a moment ago. Between quick rounds, looking would be all that a run did."""
        is_costly = self._files is not None and len(self._state.ledger.versions) > _FEW_SOURCES
        return is_costly and time.monotonic() < self._next_look_at

    async def look_at_all(self) -> list[Call]:
        """Flags what has changed. Returns the edits of complete tasks that have been undone."""
        began = time.monotonic()
        undone: list[Call] = []
        for source in self._state.ledger.watched_versions():
            version = await self._look(source)
            if self._state.ledger.watched_version(source) is None:  # It has just been flagged.
                undone += self._undone_edits(source, version)
        ended = time.monotonic()
        self._next_look_at = ended + min(_MAX_REST_S, _REST_FACTOR * (ended - began))
        return undone

    async def before(self, call: PendingCall, source: str) -> str | None:
        """The version of a call's source."""
        if self._files:
            self._files.locate(source)
        try:
            if not call.is_edit:
                return await self._look(source)
            before = {other: await self._look(other) for other in self._overlapping(source)}
            before[source] = await self._look(source)
        except InputError as error:
            self._halt(error)
            raise Halted from None
        self._edits[call] = EditedVersions(before)
        return before[source]

    async def after_edit(self, call: PendingCall, source: str) -> None:
        """Looks at the versions that an effect has left."""
        try:
            with anyio.CancelScope(shield=True):
                after = {name: await self._version(name) for name in (source, *self._overlapping(source))}
        except InputError as error:
            self._halt(error)
        else:
            self._edits[call].after = after

    def end_edit(self, call: PendingCall) -> EditedVersions | None:
        return self._edits.pop(call, None)

    def _undone_edits(self, source: str, version: str | None) -> Iterator[Call]:
        effects, tasks = self._state.effects, self._state.tasks.by_path
        for effect in effects.by_key.values():
            if tasks[effect.call.task].is_complete and effects.edits.fate(effect.edit, source, version) == "undone":
                yield effect.call

    async def _look(self, source: str) -> str | None:
        while True:
            known = self._state.ledger.versions.get(source)
            version = await self._version(source)
            if self._state.ledger.versions.get(source) == known:  # Or another call saw a later one meanwhile.
                break
        if not any(self._overlap(source, edit.source or "") for edit in self._edits):
            check_version(self._state, source, version)
        return version

    async def _version(self, source: str) -> str | None:
        if self._files and not self._files.is_quick(source):
            version = await anyio.to_thread.run_sync(self._files, source, abandon_on_cancel=True, limiter=self._threads)
        else:
            version = version_of(self._versions, source)
        if self._on_version:
            self._on_version(source, version)
        return version

    def _overlapping(self, source: str) -> list[str]:
        watched = self._state.ledger.watched_versions()
        return [name for name in watched if name != source and self._overlap(source, name)]

    def _overlap(self, source: str, other: str) -> bool:
        return source == other or (self._files is not None and self._files.overlap(source, other))
