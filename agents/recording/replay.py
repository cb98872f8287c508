"""The stage that answers each call from a recording, after as long as the call took.

A tool is answered as a whole. A model's function runs, and its HTTP requests are answered, so that the real client
reads them. So does a tool's, if it made requests and is to fail, or if its result could not be kept.

The stage comes after the faults and the effects. A call that it cannot answer is off the recording. That ends the
attempt, whatever the agent catches.
"""

import json
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, NoReturn

import anyio
import anyio.lowlevel
from pydantic import BaseModel

from relevo.agents.calls import Invocation, Stage
from relevo.agents.errors import Halted
from relevo.agents.recording.catalog import catalog_of
from relevo.agents.recording.choosing import Chooser, NoMatchError
from relevo.agents.recording.data import plain, thaw
from relevo.agents.recording.exceptions import thaw_error
from relevo.agents.recording.identity import arguments_of, caller_of, digest, source_label
from relevo.agents.recording.lines import CallLine
from relevo.agents.recording.loading import Recording
from relevo.agents.recording.parts import with_new_call_ids
from relevo.agents.recording.retries import with_new_ids
from relevo.agents.recording.shortcut import Shortcut, shortcut_key
from relevo.agents.recording.steps import RecordedStep, identity
from relevo.agents.session import Failure
from relevo.agents.state import MODEL, Call, Noted, Started, State
from relevo.agents.wire import Answer, Exchange, Request, Response, reply_of
from relevo.schemas.text import one_line


class TaskReplay:
    """One run's replay. It gives a stage to each attempt."""

    def __init__(self, recording: Recording, *, may_run_effects: bool, has_outages: bool) -> None:
        self.recording = recording
        self.may_run_effects = may_run_effects
        self.has_outages = has_outages
        self.played: Counter[int] = Counter()
        """How often each entry has been given, by its place."""
        self.effects = {
            place: entry
            for place, entry in enumerate(recording.entries)
            if isinstance(entry, CallLine) and entry.effect and not (entry.error or entry.cancelled)
        }
        """Those that have not played yet."""
        self.replies: dict[Call, Response] = {}
        """The calls that got a model's reply on the wire."""
        self.warnings = dict.fromkeys(recording.warnings)
        self._choosers: dict[str, Chooser] = {}

    def __call__(self, state: State, started: Started) -> Stage:
        if not self._choosers:
            self._skip_stored_attempts(state)
        self.chooser(started.task).begin_attempt(is_fresh=started.action == "fresh_summary")
        return _Answers(self, state, started)

    def chooser(self, task: str) -> Chooser:
        if task not in self._choosers:
            self._choosers[task] = Chooser(catalog_of(self.recording, task), self._missing_effect)
        return self._choosers[task]

    def version(self, source: str) -> str | None:
        """A source changes at the point of the run where it did."""
        versions = self.recording.versions.get(source_label(source), [(-1, None)])
        return next((version for after, version in reversed(versions) if after in self.played), versions[0][1])

    def shows_requests(self, call: Invocation) -> bool:
        """Whether a fault can strike the call on the wire. An effect's function runs only if it is said to be fake."""
        chooser, inside = self.chooser(call.record.task), call.outer and call.outer.tool
        if call.tool == MODEL:
            return inside in chooser.catalog.on_the_wire
        with suppress(NoMatchError):
            entry = chooser.catalog.entries[chooser.tool_call(call).place]
            return isinstance(entry, CallLine) and entry.requests > 0 and (self.may_run_effects or not call.effect)
        return False

    def note_played(self, place: int) -> None:
        self.played[place] += 1
        self.effects.pop(place, None)

    def _missing_effect(self, place: int) -> str | None:
        entry = self.recording.entries[place]
        source = entry.source if isinstance(entry, CallLine) else None
        for at, effect in self.effects.items():
            paths = sorted([f"{effect.task}/", f"{entry.task}/"], key=len)
            is_related = effect.source == source if effect.source and source else paths[1].startswith(paths[0])
            if at < place - entry.overlaps and is_related and effect.inside != entry.tool:
                return effect.tool
        return None

    def _skip_stored_attempts(self, state: State) -> None:
        """A replay that goes on from a store, as after an approval, goes on in the recording too."""
        for path, task in state.tasks.by_path.items():
            if task.outcome:
                chooser = self.chooser(path)
                for step, entry in zip(chooser.catalog.steps, chooser.catalog.entries, strict=True):
                    if entry.attempt <= task.outcome.attempt:
                        self.note_played(chooser.catalog.places[chooser.take(step).place])


class _Answers(Stage):
    """The replay of one attempt."""

    needs_bodies = is_offline = True

    def __init__(self, replay: TaskReplay, state: State, started: Started) -> None:
        self._replay = replay
        self._state = state
        self._started = started
        self._chooser = replay.chooser(started.task)
        self._catalog = self._chooser.catalog
        self._steps: dict[Invocation, RecordedStep] = {}
        self._running: set[Invocation] = set()
        """The calls whose function runs."""
        self._to_learn: dict[Invocation, tuple[Hashable, list[tuple[Request, RecordedStep]]]] = {}
        self._under_way: dict[Exchange, tuple[RecordedStep, Response]] = {}

    async def before(self, call: Invocation) -> None:
        try:
            if not (step := self._find(call)):
                await self._try_shortcut(call)
                return
            recorded = self._entry(step)
            runs = self._runs(call, recorded)
            result = None if runs else self._result(step, recorded)
        except NoMatchError as error:
            await anyio.lowlevel.checkpoint()
            self._leave(call, str(error))
        self._steps[call] = self._chooser.take(step)
        if runs:
            self._running.add(call)
            return
        await anyio.sleep(recorded.seconds)
        if recorded.cancelled:
            await anyio.Event().wait()  # It never answered, and what cut it short then will do so again.
        if recorded.error:
            self._replay.note_played(self._catalog.places[step.place])
            raise thaw_error(recorded.error)
        self._note_finished(call, step)
        call.answer(result)

    async def after(self, call: Invocation) -> None:
        if call in self._running:
            self._note_finished(call, self._steps[call])
        key, sent = self._to_learn.get(call, (None, []))
        if call.requests == len(sent) == 1 and isinstance(call.result, BaseModel):
            self._catalog.shortcuts[key] = Shortcut(*sent[0], call.result.model_copy(deep=True))

    def close(self, call: Invocation) -> None:
        step = self._steps.pop(call, None)
        self._running.discard(call)
        self._to_learn.pop(call, None)
        if call.tool == MODEL or call.is_unmarked or not (call.error or (call.effect and step is None)):
            return
        if call.error:
            self._chooser.note_failure()
        with suppress(NoMatchError):
            was_taken, step = step is not None, step or self._chooser.tool_call(call)
            place, recorded = self._catalog.places[step.place], self._entry(step)
            if not call.error:  # It was done before, or a `returns` fault has answered for it.
                self._replay.effects.pop(place, None)
            elif not (recorded.error or recorded.cancelled) and hasattr(call, "record"):
                self._chooser.give_back(step if was_taken else self._chooser.take(step))
                if call.effect and not call.is_repeat and place not in self._replay.played:
                    self._replay.effects[place] = recorded

    def answer(self, call: Invocation, exchange: Exchange, later_stages: Callable[[], Answer]) -> Answer:
        with self._state.transaction.lock:
            try:
                step = self._chooser.take(self._chooser.request(exchange.request, _caller(call)))
            except NoMatchError as error:
                self._leave(call, str(error))
            self._warn_if_edited()
            response, times = step.exchange.response, self._replay.played[self._catalog.places[step.place]]
            is_exact = (_caller(call), identity(exchange.request)) in self._catalog.known_requests
            if step.reply and times and (call.request or not is_exact):
                response = with_new_ids(response, step.reply, times + 1)
            elif is_exact and call in self._to_learn:
                self._to_learn[call][1].append((exchange.request, step))
            if step.reply and step.reply.finished:
                self._replay.replies[call.record] = response
            self._under_way[exchange] = step, response
            return response

    def ended(self, call: Invocation, exchange: Exchange) -> None:
        if exchange not in self._under_way:
            return
        (step, given), taken = self._under_way.pop(exchange), exchange.response
        reply = reply_of(exchange.request, taken)
        is_whole = taken.status == given.status and (taken.body == given.body or (reply and reply.finished))
        with self._state.transaction.lock:
            if is_whole or reply:
                self._replay.note_played(self._catalog.places[step.place])
            self._chooser.note_reply(step, reply, is_whole=bool(is_whole))
            if is_whole and call.is_unmarked and exchange.request.method in ("POST", "PATCH") and not reply:
                self._note("replay.finished", call, arguments=str(step.place), is_effect=False)

    def _find(self, call: Invocation) -> RecordedStep | None:
        """None for a model whose requests are to be answered on the wire."""
        if call.tool != MODEL:
            return self._chooser.tool_call(call)
        inside = call.outer.tool if call.outer else None
        if inside not in self._catalog.progress and inside in self._catalog.on_the_wire:
            return None
        try:
            step = self._chooser.model_call(call, inside)
        except NoMatchError:
            if inside in self._catalog.on_the_wire:
                return None
            raise
        self._warn_if_edited()
        return step

    async def _try_shortcut(self, call: Invocation) -> None:
        if call.is_struck or self._replay.has_outages or not (key := shortcut_key(call)):
            return
        shortcut = self._catalog.shortcuts.get(key)
        if shortcut and self._chooser.request(shortcut.request, _caller(call)) is shortcut.step:
            call.answer(await shortcut.take())
        elif len(self._catalog.shortcuts) < 4 * len(self._catalog.steps):  # Each run may make new clients.
            self._to_learn[call] = key, []

    def _entry(self, step: RecordedStep) -> CallLine:
        entry = self._catalog.entries[step.place]
        assert isinstance(entry, CallLine)
        return entry

    def _runs(self, call: Invocation, recorded: CallLine) -> bool:
        may_run = self._replay.may_run_effects or not call.effect
        if recorded.nested and not may_run:
            raise NoMatchError("it is an effect with calls inside it, and its result was not kept; record again")
        needs_its_client = call.is_struck or recorded.error or recorded.lost
        return recorded.nested or bool(may_run and recorded.requests and needs_its_client)

    def _result(self, step: RecordedStep, recorded: CallLine) -> Any:
        if recorded.lost:
            raise NoMatchError(f"its result held a {recorded.lost[0]}, which a recording cannot keep")
        data, times = recorded.result, self._replay.played[self._catalog.places[step.place]]
        if recorded.parts is not None and times:
            data = with_new_call_ids(data, times + 1, frozenset().union(*self._catalog.progress[recorded.inside]))
        try:
            return thaw(data)
        except (LookupError, TypeError, RecursionError) as error:
            name = one_line(str(error.args[0]) if error.args else "a value", 200)
            raise NoMatchError(f"its result needs {name}, which must be at the top of an imported module") from None

    def _warn_if_edited(self) -> None:
        was_edited, self._chooser.was_edited = self._chooser.was_edited, False
        if (
            was_edited
            and self._started.attempt == 1
            and not any(n.is_disturbance for n in self._state.journal.of(Noted))
        ):
            what = "sent its model a prompt that is not as recorded, and got the recorded reply"
            self._replay.warnings[f"{self._started.task} {what}; if the prompt has changed, record again"] = None

    def _note_finished(self, call: Invocation, step: RecordedStep) -> None:
        self._replay.note_played(self._catalog.places[step.place])
        if (recorded := self._entry(step)).parts is None:
            arguments = digest(recorded.source, [recorded.arguments, recorded.variant])
            self._note("replay.finished", call, arguments=arguments, is_effect=bool(call.effect))

    def _leave(self, call: Invocation, why: str) -> NoReturn:
        shown = "" if call.tool == MODEL else " " + one_line(json.dumps(plain(arguments_of(call))), 200)
        message = f"{call.tool}{shown} is off the recording: {why}"
        self._note("replay.off_recording", call, message=message)
        self._replay.warnings[f"in {self._started.task}, {message}"] = None
        self.failure = self.failure or Failure("denied", message, call.record)
        call.is_held_back = True
        raise Halted

    def _note(self, event: str, call: Invocation, **fields: object) -> None:
        self._state.write(Noted(event, {"task": self._started.task, "tool": call.tool, **fields}))


def _caller(call: Invocation) -> str:
    return " ".join(map(str, caller_of(call)))
