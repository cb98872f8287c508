"""Choosing the recorded step that answers a call or a request of one task.

Steps that asked the same are given in order, and then the last one is repeated. None is given before the effects that
came before it have played. A changed request is read without what a retry adds, and is then matched as a program's is.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial

from relevo.agents.calls import PendingCall
from relevo.agents.recording.catalog import NO_HTTP, Catalog, TaskStep, exact_key, loose_key, question_of
from relevo.agents.recording.data import plain
from relevo.agents.recording.identity import (
    ANY_VARIANT,
    arguments_of,
    caller_of,
    digest,
    request_variant,
    strict_part,
    variant_of,
)
from relevo.agents.recording.matcher import StepMatcher
from relevo.agents.recording.parts import TEXT, conversation_in, marks_in, parts_of
from relevo.agents.recording.retries import without_failed_turns, without_notes
from relevo.agents.recording.scrubbing import scrub_request
from relevo.agents.recording.steps import Question, identity, said_in
from relevo.agents.recording.words import likeness, not_from_the_clock, volatile
from relevo.agents.wire import Conversation, Frame, Origin, Reply, Request, conversation_of

_MAX_SAME_REPLIES = 3
"""How often one attempt may get one reply to requests that it was not recorded for. More is a loop."""
_ELSEWHERE = Origin((Frame("", 0, ""),))
"""A task's requests have no known line, so none may count as coming from the same one."""


class NoMatchError(Exception):
    """Its text says why."""


class Chooser:
    """One task's progress through its steps. `missing_effect` names an effect that must play before a given step."""

    def __init__(self, catalog: Catalog, missing_effect: Callable[[TaskStep], str | None]) -> None:
        self.catalog = catalog
        self.was_edited = False
        """A request was answered though its prompt is not as recorded."""
        self._missing_effect = missing_effect
        self._given: Counter[TaskStep] = Counter()
        self._cursors: dict[Hashable, int] = {}
        """For each key, all its steps before this one have been given."""
        self._open_ids: set[str] = set()
        """The tool calls that the model has asked for, and has not been told the results of."""
        self._in_doubt: set[str] = set()
        """Those that were open when something failed."""
        self._cut: set[str] = set()
        """The replies that a fault has cut short, as far as they got."""
        self.begin_attempt(is_fresh=False)

    def begin_attempt(self, *, is_fresh: bool) -> None:
        self._is_fresh = is_fresh
        self._matcher: StepMatcher | None = None
        self._news = {step: True for step in self._given if not step.has_reply}
        """What the matcher has yet to hear: the steps that were asked for, and whether each got through."""
        self._near_matches: Counter[TaskStep] = Counter()
        self.note_failure()

    def note_failure(self) -> None:
        self._in_doubt |= self._open_ids

    def note_reply(self, step: TaskStep, reply: Reply | None, *, is_whole: bool) -> None:
        if reply:
            self._open_ids |= {call.id for call in reply.calls}
        if reply and not is_whole:
            self._cut |= {said_in(reply).strip(), reply.text.strip()} - {step.said}
        if not is_whole:
            self.give_back(step)
            self.note_failure()

    def take(self, step: TaskStep) -> TaskStep:
        self._given[step] += 1
        self._news[step] = True
        return step

    def give_back(self, step: TaskStep) -> None:
        """It never reached the agent, so it is still the next one."""
        self._given[step] -= 1
        self._news[step] = False
        self._cursors.clear()

    def for_tool(self, call: PendingCall) -> TaskStep:
        key = call.tool, digest(call.source, plain(arguments_of(call)))
        if key not in self.catalog.by_key:
            raise NoMatchError("it has no such call")
        return self._next(self._of_variant(key, partial(variant_of, call)))

    def for_model(self, call: PendingCall) -> TaskStep:
        """Of a model that uses no HTTP. One whose tool call has failed is put back to the last point that it holds."""
        catalog, caller, parts = self.catalog, caller_of(call), parts_of(call.request or arguments_of(call))
        if (key := exact_key(question_of(NO_HTTP, caller, conversation_in(parts)))) in catalog.by_key:
            return self._next(self._of_variant(key, partial(variant_of, call)))
        marks = set(marks_in(parts))
        new_results = (mark for mark in marks - catalog.marks if mark.startswith("result: "))
        if any(mark.rpartition(" (")[0] not in catalog.marks for mark in new_results):
            raise NoMatchError("the recorded conversation ends before this request")
        points = sorted(catalog.points[caller[0]], key=len, reverse=True)
        reached = next((point for point in points if point <= marks), marks)
        texts = (part for part in parts if part.startswith(TEXT))
        return self._for_changed(NO_HTTP, caller, conversation_in([*reached, *texts]))

    def for_request(self, call: PendingCall, request: Request) -> tuple[TaskStep, bool]:
        """The step, and whether the request is just as recorded."""
        catalog, caller = self.catalog, caller_of(call)
        key = catalog.keys_of_requests.get(sent := (caller, identity(request)))
        if key is None:
            scrubbed = scrub_request(request)
            conversation = conversation_of(scrubbed)
            key = exact_key(question_of(scrubbed, caller, conversation))
            if key not in catalog.by_key:
                if conversation:
                    self._open_ids -= {turn.answers for turn in conversation.turns}
                    conversation = without_failed_turns(conversation, self._in_doubt, self._cut, catalog.results)
                return self._for_changed(scrubbed, caller, conversation), False
            key = catalog.keys_of_requests[sent] = catalog.by_key[key][0].key  # This copy is held already.
        step = self._next(self._of_variant(key, partial(request_variant, request)))
        if self._open_ids:
            self._open_ids -= {turn.answers for turn in step.question.turns}
        return step, True

    def _for_changed(self, request: Request, caller: tuple[str | None, str], sent: Conversation | None) -> TaskStep:
        question = question_of(request, caller, sent and without_notes(sent, keeps_goal=self.catalog.has_goal))
        if sent and (key := self._alike(question, sent)):
            step = self._next(key)
        else:
            step = self._nearest(question)
            other_ids = not_from_the_clock(volatile(question.text) - volatile(step.question.text))
            if other_ids and not (
                sent or caller[1]
            ):  # Inside a marked call, whose arguments match, the tool made them.
                fix = "if the task makes that up in each run, mark the function that does with relevo.tool"
                raise NoMatchError(f"the request most like it lacks {min(other_ids)}; {fix}")
            is_changed = question.key != step.question.key or bool(sent and other_ids)
            self.was_edited |= is_changed and not question.is_tool_results
        self._near_matches[step] += 1
        if self._near_matches[step] > _MAX_SAME_REPLIES:
            raise NoMatchError("the agent keeps asking for something that no recorded reply gives it")
        return step

    def _alike(self, question: Question, sent: Conversation) -> Hashable:
        """The key of the steps that differ least from a request, and only in Relevo's notes and in tools' results."""
        alike, key = self.catalog.alike, loose_key(question)
        if key not in alike and self._is_fresh:  # A fresh summary drops what the task took over from another.
            key = "from its last prompt", key
        steps = list(alike.get(key, {}).values())
        steps = [step for step in steps if step.has_reply] or steps
        if len(steps) > 1:
            text = Question.of(NO_HTTP, sent).text
            steps.sort(key=lambda step: (-likeness(step.text, text), self._given[step] > 0, step.place))
        return steps[0].key if steps else None

    def _nearest(self, question: Question) -> TaskStep:
        matcher = self._matcher = self._matcher or StepMatcher(self.catalog.index)
        for step, got_through in self._news.items():
            matcher.take(step)
            if got_through:
                matcher.answered(step)
            else:
                matcher.failed(step, _ELSEWHERE)
        self._news.clear()
        if not (found := matcher.nearest(question, _ELSEWHERE)):
            raise NoMatchError("it has no request like this one")
        return self._if_ready(self.catalog.steps[found.place])

    def _of_variant(self, key: Hashable, find_variant: Callable[[], str | None]) -> Hashable:
        """The key of those of its steps that had this call's variant. See `variant_of`."""
        by_key, recorded = self.catalog.by_key, self.catalog.variants[key]
        if len(recorded) == 1 or (variant := find_variant() or "") == ANY_VARIANT:
            return key
        for each in (variant, strict_part(variant), ""):
            if (key, each) in by_key:
                return key, each
        if len(set(map(strict_part, recorded))) > 1:
            raise NoMatchError("its calls with those arguments had other values in their closure or object")
        return key

    def _next(self, key: Hashable) -> TaskStep:
        steps, at = self.catalog.by_key[key], self._cursors.get(key, 0)
        while at < len(steps) - 1 and self._given[steps[at]] > 0:
            at += 1
        self._cursors[key] = at
        while at and self._missing_effect(steps[at]):
            at -= 1
        return self._if_ready(steps[at])

    def _if_ready(self, step: TaskStep) -> TaskStep:
        if effect := self._missing_effect(step):
            raise NoMatchError(f"its recorded answer came after the effect {effect}, which has not run")
        return step
