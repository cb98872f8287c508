"""Looking at a source's version around each call, and between rounds, without holding up the event loop.

Before a call, a version that differs from the last one seen means that someone outside has changed the source, and that
is flagged. After an effect, a version that differs is the effect's own doing. An edit of one file also changes each
folder that holds it, so every source that overlaps the edited one is looked at too.
"""

import time
from collections.abc import Callable, Iterator

import anyio
import anyio.to_thread

from relevo.agents.calls.invocation import Invocation
from relevo.agents.errors import Halted
from relevo.agents.session import FileVersions, Versions, check_version, version_of
from relevo.agents.state import Call, State
from relevo.schemas.errors import InputError

OnVersion = Callable[[str, str | None], None]

_HASHING_THREADS = 2
_FEW_SOURCES = 50
_REST_FACTOR = 10
_MAX_REST_S = 1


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
        self._edits: dict[Invocation, dict[str, str | None]] = {}
        """For each effect under way, the sources that it may change, with the versions that they had."""

    @property
    def has_just_looked(self) -> bool:
        """Whether many files were looked at a moment ago. Between quick rounds, looking would be all that a run did."""
        is_costly = self._files is not None and len(self._state.ledger.versioned) > _FEW_SOURCES
        return is_costly and time.monotonic() < self._next_look_at

    async def look_at_all(self) -> list[Call]:
        """Flags what has changed. Returns the edits of complete tasks that have been undone."""
        began = time.monotonic()
        undone: list[Call] = []
        for name, source in list(self._state.ledger.versioned.items()):
            if source.observations:
                version = await self._look(name)
                if not source.observations:
                    undone += self._undone_edits(name, version)
        ended = time.monotonic()
        self._next_look_at = ended + min(_MAX_REST_S, _REST_FACTOR * (ended - began))
        return undone

    async def before(self, call: Invocation, source: str) -> str | None:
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
        self._edits[call] = before
        return before[source]

    async def after_edit(self, call: Invocation, source: str) -> None:
        """Notes in the call which sources it has changed, and the versions that it has left."""
        before = self._edits[call]
        try:
            with anyio.CancelScope(shield=True):
                after = {name: await self._version(name) for name in (source, *self._overlapping(source))}
        except InputError as error:
            self._halt(error)
            return
        call.version_after = after[source]
        call.changed = {name: now for name, now in after.items() if now is None or now != before.get(name)}

    def forget(self, call: Invocation) -> None:
        self._edits.pop(call, None)

    def _undone_edits(self, source: str, version: str | None) -> Iterator[Call]:
        effects, tasks = self._state.effects, self._state.tasks.by_path
        for effect in effects.by_key.values():
            if tasks[effect.call.task].is_complete and effects.edits.fate(effect.edit, source, version) == "undone":
                yield effect.call

    async def _look(self, source: str) -> str | None:
        while True:
            known = self._known(source)
            version = await self._version(source)
            if self._known(source) == known:  # Or another call has seen a later version while this one waited.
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

    def _known(self, source: str) -> str | None:
        known = self._state.ledger.sources.get(source)
        return known.version if known else None

    def _overlapping(self, source: str) -> list[str]:
        watched = [name for name, known in self._state.ledger.versioned.items() if known.observations]
        return [name for name in watched if name != source and self._overlap(source, name)]

    def _overlap(self, source: str, other: str) -> bool:
        return source == other or (self._files is not None and self._files.overlap(source, other))
