"""The stage that answers each call from a recording, after as long as the call took.

A tool is answered as a whole. A model's function runs, and its HTTP requests are answered, so that the real client
reads them. So does a tool's, if it made requests and is to fail, or if its result could not be kept.

The stage comes after the faults and the effects. A call that it cannot answer is off the recording. That ends the
attempt, whatever the agent catches.
"""

import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, cast

import anyio
import anyio.lowlevel

from relevo.agents.calls import PendingCall, Stage
from relevo.agents.errors import Halted
from relevo.agents.recording.catalog import TaskStep, catalogs_of
from relevo.agents.recording.choosing import Chooser, NoMatchError
from relevo.agents.recording.data import plain, thaw
from relevo.agents.recording.exceptions import thaw_error
from relevo.agents.recording.identity import arguments_of, caller_of, source_label
from relevo.agents.recording.lines import CallLine
from relevo.agents.recording.loading import Recording
from relevo.agents.recording.parts import with_new_call_ids
from relevo.agents.recording.retries import with_new_ids
from relevo.agents.recording.shortcut import Shortcuts
from relevo.agents.session import AttemptFailure
from relevo.agents.state import (
    MODEL,
    Call,
    FaultInjected,
    OffRecording,
    Reopened,
    ReplayFinished,
    Started,
    State,
    WorldEvent,
)
from relevo.agents.wire import Answer, Exchange, Response, reply_of
from relevo.schemas.text import one_line


class TaskReplay:
    """One run's replay. It gives a stage to each attempt."""

    def __init__(self, recording: Recording, *, may_run_effects: bool, has_outages: bool) -> None:
        self.recording = recording
        self.may_run_effects = may_run_effects
        self.has_outages = has_outages
        self.played: Counter[int] = Counter()
        """How often each entry has been given, by its position."""
        self.effects = {
            position: entry
            for position, entry in enumerate(recording.entries)
            if isinstance(entry, CallLine) and entry.effect and not (entry.error or entry.cancelled)
        }
        """Those that have not played yet, in order."""
        self.replies: dict[Call, Response] = {}
        """The calls that got a model's reply on the wire."""
        self.warnings = dict.fromkeys(recording.warnings)
        self._choosers: dict[str, Chooser] = {}
        self._retried: set[tuple[str, int] | None] = {None}

    def __call__(self, state: State, started: Started) -> Stage:
        if not self._choosers:
            self._skip_stored_attempts(state)
        self.chooser(started.task).begin_attempt(is_fresh=started.action == "fresh_summary")
        return _Answers(self, state, started)

    def chooser(self, task: str) -> Chooser:
        if task not in self._choosers:
            self._choosers[task] = Chooser(catalogs_of(self.recording)[task], self._missing_effect)
        return self._choosers[task]

    def version(self, source: str) -> str | None:
        """A source changes at the point of the run where it did."""
        versions = self.recording.versions.get(source_label(source), [(-1, None)])
        return next((version for after, version in reversed(versions) if after in self.played), versions[0][1])

    def shows_requests(self, call: PendingCall) -> bool:
        """Whether a fault can strike the call on the wire. An effect's function runs only if it is said to be fake."""
        chooser = self.chooser(call.record.task)
        if call.tool == MODEL:
            return caller_of(call)[0] in chooser.catalog.on_the_wire
        with suppress(NoMatchError):
            return _line_of(chooser.for_tool(call)).requests > 0 and (self.may_run_effects or not call.effect)
        return False

    def go_on_as_recorded(self, state: State) -> None:
        """Retries each task that has given up where the recorded one did, if that went on later, as after approval."""
        for task in state.tasks.top_level() if self.recording.restarts else ():
            error = task.outcome and task.outcome.error
            if error and not error.retryable and (restart := self._restart_reached(task.path)) not in self._retried:
                self._retried.add(restart)
                for each in task.subtree(open_branches=True):
                    if each.outcome and not each.is_complete:
                        state.write(Reopened(each.path, "the recorded run was retried here"))

    def _restart_reached(self, task: str) -> tuple[str, int] | None:
        """If the next entry of a task and its subtasks is of a later run than the last one played."""
        entries = enumerate(self.recording.entries)
        own = [at for at, entry in entries if entry.task.partition("/")[0] == task and entry.is_always_played]
        last = max((at for at in own if at in self.played), default=-1)
        following = next((at for at in own if at > last), -1)
        return next(((task, at) for at in self.recording.restarts if last < at <= following), None)

    def note_played(self, step: TaskStep) -> None:
        self.played[step.position] += 1
        self.effects.pop(step.position, None)

    def _missing_effect(self, step: TaskStep) -> str | None:
        """One that ended before the step began, on the same source or else in a task above or below it."""
        entry = step.entry
        source = entry.source if isinstance(entry, CallLine) else None
        for position, effect in self.effects.items():
            if position >= step.position - entry.overlaps:
                break
            outer, inner = sorted([f"{effect.task}/", f"{entry.task}/"], key=len)
            is_related = effect.source == source if effect.source and source else inner.startswith(outer)
            if is_related and effect.inside != entry.tool:
                return effect.tool
        return None

    def _skip_stored_attempts(self, state: State) -> None:
        """A replay that goes on from a store goes on in the recording too."""
        for path, task in state.tasks.by_path.items():
            if task.outcome:
                chooser = self.chooser(path)
                for step in chooser.catalog.steps:
                    if step.entry.attempt <= task.outcome.attempt:
                        self.note_played(chooser.take(step))


class _Answers(Stage):
    """The replay of one attempt."""

    needs_bodies = is_offline = True

    def __init__(self, replay: TaskReplay, state: State, started: Started) -> None:
        self._replay = replay
        self._state = state
        self._started = started
        self._chooser = replay.chooser(started.task)
        self._catalog = self._chooser.catalog
        self._shortcuts = Shortcuts(self._chooser)
        self._steps: dict[PendingCall, TaskStep] = {}
        self._under_way: dict[Exchange, tuple[TaskStep, Response]] = {}

    async def before(self, call: PendingCall) -> None:
        try:
            if not (step := self._find(call)):
                if not (call.is_struck or self._replay.has_outages):
                    await self._shortcuts.try_to_answer(call)
                return
            recorded = _line_of(step)
            runs = self._runs(call, recorded)
            result = None if runs else self._result(step, recorded)
        except NoMatchError as error:
            await anyio.lowlevel.checkpoint()
            self._leave(call, str(error))
        self._steps[call] = self._chooser.take(step)
        if runs:
            return
        await anyio.sleep(recorded.seconds)
        if recorded.cancelled:
            await anyio.Event().wait()  # It never answered, and what cut it short then will do so again.
        if recorded.error:
            self._replay.note_played(step)
            raise thaw_error(recorded.error)
        call.replayed_requests = self._catalog.requests.get((recorded.attempt, recorded.call), ())
        call.answer(result)

    async def after(self, call: PendingCall) -> None:
        if not (step := self._steps.get(call)):
            self._shortcuts.learn(call)
            return
        self._replay.note_played(step)
        if _line_of(step).parts is None:
            arguments = f"{step.key} {step.entry.variant}"
            self._state.write(ReplayFinished(self._started.task, call.tool, arguments, is_effect=bool(call.effect)))

    def close(self, call: PendingCall) -> None:
        step = self._steps.pop(call, None)
        if call.tool == MODEL or call.is_unmarked:
            return
        with suppress(NoMatchError):
            if call.error:
                self._chooser.note_failure()
                self._give_back(call, step or self._chooser.for_tool(call), was_taken=step is not None)
            elif call.effect and step is None:  # It was done before, or a `returns` fault has answered for it.
                self._replay.effects.pop(self._chooser.for_tool(call).position, None)

    def _give_back(self, call: PendingCall, step: TaskStep, *, was_taken: bool) -> None:
        """The step of a call that has failed, though the recorded one did not."""
        if step.has_reply and hasattr(call, "record"):
            self._chooser.give_back(step if was_taken else self._chooser.take(step))
            if call.effect and not call.is_repeat and step.position not in self._replay.played:
                # It may not have been marked as an effect when it was recorded.
                self._replay.effects = dict(sorted((self._replay.effects | {step.position: _line_of(step)}).items()))

    def answer(self, call: PendingCall, exchange: Exchange, later_stages: Callable[[], Answer]) -> Answer:
        with self._state.transaction.lock:
            try:
                step, is_exact = self._chooser.for_request(call, exchange.request)
            except NoMatchError as error:
                self._leave(call, str(error))
            self._warn_if_edited()
            response, times = self._chooser.take(step).exchange.response, self._replay.played[step.position]
            if step.reply and times and (call.request or not is_exact):
                response = with_new_ids(response, step.reply, times + 1)
            elif is_exact:
                self._shortcuts.note_request(call, exchange.request, step)
            if step.reply and step.reply.finished:
                self._replay.replies[call.record] = response
            self._under_way[exchange] = step, response
            return response

    def ended(self, call: PendingCall, exchange: Exchange) -> None:
        if exchange not in self._under_way:
            return
        (step, given), taken = self._under_way.pop(exchange), exchange.response
        reply = reply_of(exchange.request, taken)
        is_whole = taken.status == given.status and (taken.body == given.body or bool(reply and reply.finished))
        with self._state.transaction.lock:
            if is_whole or reply:
                self._replay.note_played(step)
            self._chooser.note_reply(step, reply, is_whole=is_whole)
            if is_whole and call.is_unmarked and exchange.request.method in ("POST", "PATCH") and not reply:
                self._state.write(ReplayFinished(self._started.task, call.tool, str(step.place), is_effect=False))

    def _find(self, call: PendingCall) -> TaskStep | None:
        """None for a model whose requests are to be answered on the wire."""
        if call.tool != MODEL:
            return self._chooser.for_tool(call)
        inside = caller_of(call)[0]
        is_on_the_wire = inside in self._catalog.on_the_wire
        if is_on_the_wire and not self._catalog.points[inside]:
            return None
        try:
            step = self._chooser.for_model(call)
        except NoMatchError:
            if is_on_the_wire:
                return None
            raise
        self._warn_if_edited()
        return step

    def _runs(self, call: PendingCall, recorded: CallLine) -> bool:
        """Whether the call's function is to run."""
        may_run = self._replay.may_run_effects or not call.effect
        if recorded.nested and not may_run:
            raise NoMatchError("it is an effect with calls inside it, and its result was not kept; record again")
        needs_its_client = call.is_struck or recorded.error or recorded.lost
        return recorded.nested or bool(may_run and recorded.requests and needs_its_client)

    def _result(self, step: TaskStep, recorded: CallLine) -> Any:
        if recorded.lost:
            raise NoMatchError(f"its result held a {recorded.lost[0]}, which a recording cannot keep")
        data, times = recorded.result, self._replay.played[step.position]
        if recorded.parts is not None and times:
            data = with_new_call_ids(data, times + 1, self._catalog.marks)
        try:
            return thaw(data)
        except (LookupError, TypeError, RecursionError) as error:
            name = one_line(str(error.args[0]) if error.args else "a value", 200)
            raise NoMatchError(f"its result needs {name}, which must be at the top of an imported module") from None

    def _warn_if_edited(self) -> None:
        was_edited, self._chooser.was_edited = self._chooser.was_edited, False
        if not was_edited or self._started.attempt > 1:
            return
        what = "sent its model a prompt that is not as recorded, and got the recorded reply"
        warning = f"{self._started.task} {what}; if the prompt has changed, record again"
        if warning not in self._replay.warnings and not self._state.journal.of_any(FaultInjected, WorldEvent):
            self._replay.warnings[warning] = None

    def _leave(self, call: PendingCall, why: str) -> NoReturn:
        shown = "" if call.tool == MODEL else " " + one_line(json.dumps(plain(arguments_of(call))), 200)
        message = f"{call.tool}{shown} is off the recording: {why}"
        self._state.write(OffRecording(self._started.task, call.tool, message))
        self._replay.warnings[f"in {self._started.task}, {message}"] = None
        self.failure = self.failure or AttemptFailure("denied", message, call.record)
        call.is_held_back = True
        raise Halted


def _line_of(step: TaskStep) -> CallLine:
    """For a step that was found by a call, and not by a request."""
    return cast(CallLine, step.entry)
