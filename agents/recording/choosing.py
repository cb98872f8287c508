"""Choosing the recorded step that answers a call or a request of one task.

Steps that asked the same are given in order, and then the last one is repeated. None is given before the effects that
came before it have played. A changed request is read without what a retry adds, and is then matched as a program's is.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from relevo.agents.calls import Invocation
from relevo.agents.recording.catalog import (
    NO_HTTP,
    Catalog,
    conversation_in,
    exact_key,
    loose_key,
    marks_in,
    question_of,
)
from relevo.agents.recording.data import plain
from relevo.agents.recording.identity import ANY_VARIANT, arguments_of, digest, variant_of
from relevo.agents.recording.lines import CallLine
from relevo.agents.recording.matcher import StepMatcher
from relevo.agents.recording.parts import TEXT, parts_of
from relevo.agents.recording.retries import without_failed_turns, without_notes
from relevo.agents.recording.scrubbing import scrub_request
from relevo.agents.recording.steps import RecordedStep, identity, said_in
from relevo.agents.recording.words import likeness
from relevo.agents.wire import Conversation, Frame, Origin, Reply, Request, conversation_of

_MAX_SAME_REPLIES = 3
"""How often one attempt may get one reply to requests that it was not recorded for. More is a loop."""
_ELSEWHERE = Origin((Frame("", 0, ""),))
"""A task's requests have no known line, so none may count as coming from the same one."""


class NoMatchError(Exception):
    """Its text says why."""


class Chooser:
    """One task's progress through its steps. `missing_effect` names an effect that must play before a given place."""

    def __init__(self, catalog: Catalog, missing_effect: Callable[[int], str | None]) -> None:
        self.catalog = catalog
        self.given: Counter[RecordedStep] = Counter()
        self.was_edited = False
        """A request was answered though its prompt is not as recorded."""
        self._missing_effect = missing_effect
        self._open_ids: set[str] = set()
        self._in_doubt: set[str] = set()
        self._cut: set[str] = set()
        self.begin_attempt(is_fresh=False)

    def begin_attempt(self, *, is_fresh: bool) -> None:
        self._is_fresh = is_fresh
        self._asked = dict.fromkeys((step for step in self.given if not self._has_a_reply(step)), True)
        """The steps of this attempt, and whether each has got through."""
        self._near_matches: Counter[RecordedStep] = Counter()
        self.note_failure()

    def note_failure(self) -> None:
        """The tool calls that the model has asked for may not get their results."""
        self._in_doubt |= self._open_ids

    def note_reply(self, step: RecordedStep, reply: Reply | None, *, is_whole: bool) -> None:
        self._open_ids |= {call.id for call in reply.calls} if reply else set()
        if not is_whole:
            self.give_back(step)
            self.note_failure()
            self._cut |= (
                {said_in(reply).strip(), reply.text.strip()} - {said_in(step.reply or reply)} if reply else set()
            )

    def take(self, step: RecordedStep) -> RecordedStep:
        self.given[step] += 1
        self._asked[step] = True
        return step

    def give_back(self, step: RecordedStep) -> None:
        """It never reached the agent, so it is still the next one."""
        self.given -= Counter([step])
        self._asked[step] = False

    def tool_call(self, call: Invocation) -> RecordedStep:
        steps = self.catalog.index.get((call.tool, digest(call.source, plain(arguments_of(call)))))
        if not steps:
            raise NoMatchError("it has no such call")
        return self._next(self._of_variant(steps, variant_of(call)))

    def model_call(self, call: Invocation, inside: str | None) -> RecordedStep:
        """Of a model that uses no HTTP. One whose tool call has failed is put back to the last point that it holds."""
        parts, points = parts_of(call.request or arguments_of(call)), self.catalog.progress[inside]
        caller, marks = f"{inside} {call.tool}", set(marks_in(parts))
        if steps := self.catalog.index.get(exact_key(question_of(NO_HTTP, caller, conversation_in(parts)))):
            return self._next(self._of_variant(steps, variant_of(call)))
        known = frozenset().union(*points)
        if any(mark.startswith("result: ") and mark.rpartition(" (")[0] not in known for mark in marks - known):
            raise NoMatchError("the recorded conversation ends before this request")
        reached = max(
            (point for point in points if point <= marks), key=lambda point: (len(point), sorted(point)), default=marks
        )
        conversation = conversation_in([*reached, *(part for part in parts if part.startswith(TEXT))])
        return self._changed(NO_HTTP, caller, conversation)

    def request(self, request: Request, caller: str) -> RecordedStep:
        catalog, key = self.catalog, (caller, identity(request))
        if key not in catalog.known_requests:
            request = scrub_request(request)
            conversation = conversation_of(request)
            if not (steps := catalog.index.get(exact_key(question_of(request, caller, conversation)))):
                if conversation:
                    self._open_ids -= {turn.answers for turn in conversation.turns}
                    conversation = without_failed_turns(conversation, self._in_doubt, self._cut, catalog.results)
                return self._changed(request, caller, conversation)
            catalog.known_requests[key] = steps
        step = self._next(catalog.known_requests[key])
        self._open_ids -= {turn.answers for turn in step.question.turns}
        return step

    def _changed(self, request: Request, caller: str, conversation: Conversation | None) -> RecordedStep:
        question = question_of(request, caller, conversation and without_notes(conversation))
        steps = self._alike(request, caller, conversation) if conversation else None
        if steps:
            step = self._next(steps)
        elif nearest := self._matcher().nearest(question, _ELSEWHERE):
            step = self._next([nearest])
            self.was_edited |= question.key != step.question.key and not question.is_tool_results
        else:
            raise NoMatchError("it has no request like this one")
        self._near_matches[step] += 1
        if self._near_matches[step] > _MAX_SAME_REPLIES:
            raise NoMatchError("the agent keeps asking for something that no recorded reply gives it")
        return step

    def _alike(self, request: Request, caller: str, conversation: Conversation) -> Sequence[RecordedStep]:
        """The steps that differ only in Relevo's notes and in tools' results. Format 1 has no goal among its notes."""
        index, steps = self.catalog.index, None
        for keeps_goal in (True, False):
            key = loose_key(question_of(request, caller, without_notes(conversation, keeps_goal=keeps_goal)))
            # A task may have begun with another's conversation, which a fresh summary drops.
            if steps := index.get(key) or (self._is_fresh and index.get(("tail", key))):
                break
        if not steps or len(steps) == 1:
            return steps or ()
        text, own = question_of(request, caller, conversation).text, list(filter(self._has_a_reply, steps)) or steps
        scores = {step: likeness(self.catalog.texts[step.place], text) for step in own}
        return [step for step in own if scores[step] == max(scores.values())]

    def _matcher(self) -> StepMatcher:
        matcher = StepMatcher(self.catalog.script)
        for step, got_through in self._asked.items():
            matcher.take(step)
            if not got_through:
                matcher.failed(step, _ELSEWHERE)
        return matcher

    def _next(self, steps: Sequence[RecordedStep]) -> RecordedStep:
        ready = None
        for step in steps:
            if effect := self._missing_effect(self.catalog.places[step.place]):
                if ready:
                    break
                raise NoMatchError(f"its recorded answer came after the effect {effect}, which has not run")
            ready = step
            if step not in self.given:
                break
        assert ready
        return ready

    def _has_a_reply(self, step: RecordedStep) -> bool:
        entry = self.catalog.entries[step.place]
        if isinstance(entry, CallLine):
            return not (entry.error or entry.cancelled)
        return step.reply.finished if step.reply else (step.exchange.response.status or 500) < 400

    def _of_variant(self, steps: Sequence[RecordedStep], variant: str | None) -> Sequence[RecordedStep]:
        variants = {step: getattr(self.catalog.entries[step.place], "variant", None) for step in steps}
        if variant != ANY_VARIANT and len(set(map(_strict, variants.values()))) > 1:
            steps = [step for step in steps if _strict(variants[step]) in (_strict(variant), "")]
            if not steps:
                raise NoMatchError("its calls with those arguments had other values in their closure or object")
        if variant and ":" in variant:
            return [step for step in steps if variants[step] == variant] or steps
        return steps


def _strict(variant: str | None) -> str:
    """The part that must match. See `variant_of`."""
    return (variant or "").partition(":")[0]
