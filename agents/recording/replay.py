"""The stage that answers each call from a recording, after as long as the call took.

It comes after the faults and the effects, so it is asked only when a tool would really have run. A call that it cannot
answer is off the recording. That ends the attempt, whatever the agent catches.
"""

import json
from collections import Counter
from typing import Any, NoReturn

import anyio
import anyio.lowlevel

from relevo.agents.calls import Invocation, Stage
from relevo.agents.errors import Halted
from relevo.agents.recording.conversation import AGAIN, Conversation
from relevo.agents.recording.data import plain, thaw
from relevo.agents.recording.exceptions import thaw_error
from relevo.agents.recording.format import Recorded, Recording, source_label
from relevo.agents.recording.identity import arguments_of, digest, variant_of
from relevo.agents.recording.matching import Matcher, NoMatchError
from relevo.agents.session import Failure
from relevo.agents.state import MODEL, Noted, Started, State
from relevo.schemas.text import one_line

_MAX_SAME_REPLIES = 3
"""How often one attempt may get one reply to requests that it was not recorded for. More is a loop."""
_IDS = ("id", "call_id", "tool_call_id")
_MODELS_OWN_DATA = ("args", "arguments", "input", "parsed", "parsed_output", "structured_response")
_PROVIDERS = ("anthropic.", "langchain_core.", "openai.", "pydantic_ai.")


class Replay:
    """One run's replay. It gives a stage to each attempt."""

    def __init__(self, recording: Recording, *, may_run_effects: bool) -> None:
        self.recording = recording
        self.may_run_effects = may_run_effects
        self.matcher = Matcher(recording)
        self.played: Counter[int] = Counter()
        """How often each recorded call has finished."""
        self.warnings = dict.fromkeys(recording.warnings)

    def __call__(self, state: State, started: Started) -> Stage:
        return _Answers(self, state, started)

    def version(self, source: str) -> str | None:
        """A source changes at the point of the run where it did."""
        versions = self.recording.versions.get(source_label(source), [(-1, None)])
        return next((version for after, version in reversed(versions) if after in self.played), versions[0][1])


class _Answers(Stage):
    """The replay of one attempt."""

    def __init__(self, replay: Replay, state: State, started: Started) -> None:
        self._replay = replay
        self._state = state
        self._started = started
        self._nested: dict[Invocation, int] = {}
        self._near_matches: Counter[int] = Counter()

    async def before(self, call: Invocation) -> None:
        try:
            place = self._find_request(call) if call.tool == MODEL else self._find_tool_call(call)
            recorded = self._replay.recording.calls[place]
            if recorded.nested and call.effect and not self._replay.may_run_effects:
                raise NoMatchError("it is an effect with calls inside it, and its result was not kept; record again")
            result = self._result(place)
        except NoMatchError as error:
            await self._leave(call, str(error))
        if recorded.nested:
            self._nested[call] = place
            return
        await anyio.sleep(recorded.seconds)
        if recorded.cancelled:
            await anyio.Event().wait()  # It never answered, and what cut it short then will do so again.
        if recorded.error:
            self._replay.played[place] += 1
            raise thaw_error(recorded.error)
        self._note_finished(call, place)
        call.answer(result)

    async def after(self, call: Invocation) -> None:
        if call in self._nested:
            self._note_finished(call, self._nested.pop(call))

    def _find_tool_call(self, call: Invocation) -> int:
        arguments = digest(call.source, plain(arguments_of(call)))
        return self._replay.matcher.tool_call(self._started.task, call.tool, arguments, variant_of(call))

    def _find_request(self, call: Invocation) -> int:
        task, matcher = self._started.task, self._replay.matcher
        request, inside = Conversation(call.request or arguments_of(call)), call.outer.tool if call.outer else None
        place = matcher.same_request(task, inside, request, variant_of(call))
        if place is not None:
            return place
        place = matcher.nearest_request(task, inside, request)
        self._near_matches[place] += 1
        if self._near_matches[place] > _MAX_SAME_REPLIES:
            raise NoMatchError("the agent keeps asking for something that no recorded reply gives it")
        if self._started.attempt == 1 and matcher.lacks_text_of(place, request) and not self._is_disturbed():
            what = "sent its model a prompt that is not as recorded, and got the recorded reply"
            self._replay.warnings[f"{task} {what}; if the prompt has changed, record again"] = None
        return place

    def _is_disturbed(self) -> bool:
        return any(note.is_disturbance for note in self._state.journal.of(Noted))

    def _result(self, place: int) -> Any:
        recorded, times = self._replay.recording.calls[place], self._replay.played[place]
        if recorded.lost:
            raise NoMatchError(f"its result held a {recorded.lost[0]}, which a recording cannot keep")
        data = self._with_new_ids(recorded.result, times + 1) if recorded.request and times else recorded.result
        try:
            return thaw(data)
        except (LookupError, TypeError, RecursionError) as error:
            name = one_line(str(error.args[0]) if error.args else "a value", 200)
            raise NoMatchError(f"its result needs {name}, which must be at the top of an imported module") from None

    def _with_new_ids(self, data: Any, number: int, *, is_providers: bool = False) -> Any:
        """Frameworks merge or drop messages and tool calls whose id they have seen before."""
        if isinstance(data, list):
            return [self._with_new_ids(part, number) for part in data]
        if not isinstance(data, dict):
            return data
        if data.get("$") == "object" and "is" in data:
            is_providers = str(data.get("class")).startswith(_PROVIDERS)
            return data | {"is": self._with_new_ids(data["is"], number, is_providers=is_providers)}
        renamed = {}
        for name, part in data.items():
            if name in _IDS and isinstance(part, str) and (is_providers or self._is_call_id(part)):
                renamed[name] = f"{part}{AGAIN}{number}"
            else:
                renamed[name] = part if name in _MODELS_OWN_DATA else self._with_new_ids(part, number)
        return renamed

    def _is_call_id(self, text: str) -> bool:
        parts = self._replay.recording.parts
        return f"result: {text}" in parts or f"error: {text}" in parts

    def _note_finished(self, call: Invocation, place: int) -> None:
        self._replay.played[place] += 1
        recorded = self._replay.recording.calls[place]
        if not recorded.request:
            self._note("replay.finished", call, arguments=_identity(recorded), is_effect=bool(call.effect))

    async def _leave(self, call: Invocation, why: str) -> NoReturn:
        shown = "" if call.tool == MODEL else " " + one_line(json.dumps(plain(arguments_of(call))), 200)
        message = f"{call.tool}{shown} is off the recording: {why}"
        self._note("replay.off_recording", call, message=message)
        self._replay.warnings[f"in {self._started.task}, {message}"] = None
        self.failure = self.failure or Failure("denied", message, call.record)
        call.is_held_back = True
        await anyio.lowlevel.checkpoint()
        raise Halted

    def _note(self, event: str, call: Invocation, **fields: object) -> None:
        self._state.write(Noted(event, {"task": self._started.task, "tool": call.tool, **fields}))


def _identity(recorded: Recorded) -> str:
    return digest(recorded.source, [recorded.arguments, recorded.variant])
