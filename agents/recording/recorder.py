"""The stage that writes each call and each HTTP exchange to a recording as it ends.

It comes after the faults and the effects, so it sees only what really happened.
"""

import os
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from relevo.agents import values
from relevo.agents.calls import PendingCall, Stage, enclosing_call
from relevo.agents.errors import is_cancellation
from relevo.agents.recording.data import freeze, plain
from relevo.agents.recording.exceptions import freeze_error
from relevo.agents.recording.file import RecordingFile
from relevo.agents.recording.identity import arguments_of, caller_of, request_variant, source_label, variant_of
from relevo.agents.recording.lines import CallLine, Entry, HeaderLine, HttpLine, VersionLine
from relevo.agents.recording.parts import parts_of
from relevo.agents.recording.scrubbing import ExchangeScrubber
from relevo.agents.state import MODEL, ClaimRecord, Flag, Record, Started, State
from relevo.agents.wire import Answer, Exchange
from relevo.schemas.errors import InputError
from relevo.schemas.file_kinds import FilePath
from relevo.schemas.secrets import KnownSecrets, placeholders


@dataclass
class _Running:
    """A call whose tool has begun. Its arguments are read first, as the tool may change them."""

    line: CallLine
    entries_before: int
    began_at: float
    has_made_claims: bool = False


class _ClaimWatcher:
    """A sink that notes the claims and flags which a tool makes itself. A replay, where it does not run, lacks them."""

    def __init__(self, running: dict[PendingCall, _Running]) -> None:
        self._running = running

    def write(self, record: Record) -> None:
        call = enclosing_call.get()
        is_agents_own = isinstance(record, ClaimRecord) or (isinstance(record, Flag) and record.by)
        if is_agents_own and call and call in self._running:
            self._running[call].has_made_claims = True

    def commit(self) -> None:
        pass

    def abort(self, error: BaseException) -> None:
        pass


class Recorder(Stage):
    """One run's recording. It is the same stage for every attempt, since a call may be inside another task's."""

    needs_bodies = True
    _state: State

    def __init__(self, path: FilePath, store: FilePath | None) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"`record` is a {type(path).__name__}; give a file's path")
        self.file = RecordingFile(path, store if isinstance(store, str | os.PathLike) else None)
        self.warnings: dict[str, None] = {}
        self._running: dict[PendingCall, _Running] = {}
        self._secrets = KnownSecrets()
        self._scrubber = ExchangeScrubber(self._secrets)
        self._under_way: dict[Exchange, int] = {}
        """With the number of entries that had been written when each began."""
        self._entries = 0
        self._versions: dict[str, str | None] = {}

    def __call__(self, state: State, started: Started) -> Stage:
        return self

    @contextmanager
    def writing(self, state: State, tasks: Sequence[str]) -> Iterator[None]:
        """Replaces an old recording if every task ends complete, or adds to it if the run goes on from a store."""
        self._state = state
        self.file.open(append=state.round > 0)
        succeeded = False
        try:
            state.sinks.append(_ClaimWatcher(self._running))
            self.file.write(HeaderLine(tasks=list(tasks), environment=placeholders()))
            yield
            succeeded = all(state.tasks.by_path[task].is_complete for task in tasks)
        finally:
            self.file.close(succeeded=succeeded)
            self.warnings |= dict.fromkeys(self.file.warnings)

    def note_version(self, source: str, version: str | None) -> None:
        if self._versions.get(source) != version:
            self._versions[source] = version
            self.file.write(VersionLine(source=source_label(source), version=version))

    async def admit(self, call: PendingCall) -> None:
        if call.outer in self._running and not call.outer.effect:  # A replay answers an effect as a whole.
            self._running[call.outer].line.nested = True

    async def before(self, call: PendingCall) -> None:
        if call.fn is None:
            self._warn(call.record.task, "its tools run in another process")
            return
        line = CallLine(seconds=0, source=self._secrets.scrub(call.source), variant=variant_of(call))
        line.effect = bool(call.effect) and not call.is_inside_an_effect
        if call.tool == MODEL:
            line.parts = self._secrets.scrub(parts_of(call.request or arguments_of(call)))
        else:
            line.arguments = self._secrets.scrub(plain(arguments_of(call)))
        self._running[call] = _Running(line, self._entries, self._state.now())

    def answer(self, call: PendingCall, exchange: Exchange, later_stages: Callable[[], Answer]) -> Answer:
        self._under_way[exchange] = self._entries
        return later_stages()

    def ended(self, call: PendingCall, exchange: Exchange) -> None:
        entries_before = self._under_way.pop(exchange, None)
        if entries_before is not None and not exchange.is_struck:
            since_start = replace(exchange, started=0, ended=(exchange.ended or 0) - exchange.started)
            with self._state.transaction.lock:
                line = HttpLine.of(self._scrubber.scrub(since_start))
                line.variant = request_variant(exchange.request)
                self._write(line, call, entries_before)

    async def after(self, call: PendingCall) -> None:
        self._finish(call)

    def close(self, call: PendingCall) -> None:
        self._finish(call)

    def _finish(self, call: PendingCall) -> None:
        running = self._running.pop(call, None)
        if running is None or call.is_struck:
            return
        line = running.line
        if call.tool == MODEL and call.requests:
            return  # Its exchanges stand for it.
        line.requests = call.requests
        line.seconds = round(max(0, self._state.now() - running.began_at), 3)
        if line.variant != variant_of(call):
            line.variant = None  # The tool itself changes those values, and in a replay it does not run.
        if not line.nested:
            self._note_ending(line, call)
            if line.lost and call.tool == MODEL and isinstance(call.result, Iterator | AsyncIterator):
                line.nested, line.lost, line.result = True, [], None
            elif line.lost and (call.effect or not call.requests):
                self._warn(line.task, f"{call.tool} returned a {line.lost[0]}; have it return data, such as its text")
            if running.has_made_claims:
                self._warn(line.task, f"{call.tool} records a claim or a flag itself; do that after it has returned")
        self._write(line, call, running.entries_before)

    def _note_ending(self, line: CallLine, call: PendingCall) -> None:
        if call.error is None:
            lost: set[str] = set()
            result = freeze(call.result, lost)
            self._secrets.learn(result)  # A replay gets them scrubbed, and so passes them on scrubbed.
            line.result, line.lost = self._scrub_reply(call, result), sorted(lost)
        elif call.was_cancelled or is_cancellation(call.error):
            line.cancelled = True
        else:
            line.error = freeze_error(call.error, partial(self._scrub_reply, call))

    def _scrub_reply(self, call: PendingCall, data: Any) -> Any:
        """A result or an error may quote a credential that its call was given."""
        if call.tool != MODEL or call.error:
            given, arguments = KnownSecrets(), values.dump(arguments_of(call), set(), describe=lambda _: "")
            given.learn(arguments)
            if given.without_known(data) != data:
                self._secrets.learn(arguments)
        return self._secrets.scrub(data)

    def _write(self, line: Entry, call: PendingCall, entries_before: int) -> None:
        line.task, line.attempt, line.call = call.record.task, call.record.attempt, call.record.number
        line.inside, line.tool = caller_of(call)
        with self._state.transaction.lock:
            line.overlaps = self._entries - entries_before
            self._entries += 1
            self.file.write(line)

    def _warn(self, task: str, why: str) -> None:
        self.warnings[f"{task} cannot be replayed in full, as {why}"] = None
