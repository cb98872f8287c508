"""Finding the step that a request of a replay stands for. The order of arrival decides only between equal steps.

A request gets a step's reply in three cases, which are tried in turn:

1. It is that request, apart from times and ids.
2. It is a small edit of that model request, at the same turn, and of no other as much.
3. A call has failed, and that explains the difference: a reply is missing from it, or an error stands in its place.

Anything else is off the recording. Steps are looked up by key, and only a few are ever compared, so cost is linear.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice

from relevo.agents.recording.steps import MODEL, Question, RecordedStep, identity
from relevo.agents.recording.words import is_mostly_in, is_small_edit, likeness, steady, volatile, words
from relevo.agents.wire import Origin

_MAX_COMPARED = 32


class StepIndex:
    """Steps, indexed. Any number of replays can share one."""

    def __init__(self, steps: Sequence[RecordedStep]) -> None:
        self.steps = steps
        index: defaultdict[Hashable, list[int]] = defaultdict(list)
        for step in steps:
            exact = {identity(step.exchange.request), step.unscrubbed}
            for key in (*exact, step.question.key, *_neighbourhoods(step.question)):
                index[key].append(step.place)
        self.index = dict(index)


def _neighbourhoods(question: Question) -> Iterator[Hashable]:
    """Keys that a changed request may still share with its step, the narrowest first."""
    yield "follows", question.route, question.follows
    if question.tool == MODEL:
        yield "news", question.route, question.turn, steady(question.news)
        yield "system", question.route, question.turn, steady(question.system)
        yield "turn", question.route, question.turn


class StepMatcher:
    """The state of one replay: which steps have been asked for, and which of those have no reply yet."""

    def __init__(self, script: StepIndex) -> None:
        self._script = script
        self._asked: set[int] = set()
        self._failed: dict[int, Origin] = {}
        self._disturbed: dict[int, None] = {}
        """The steps that have ever failed."""
        self._changed: dict[Hashable, RecordedStep | None] = {}
        """What each changed request was matched to, for when it is sent again."""
        self._cursors: dict[Hashable, int] = {}

    def exact(self, request: bytes, origin: Origin) -> RecordedStep | None:
        """The quick way, for the `identity` of a request whose bytes are as recorded."""
        return self.take(self._among_equals(request, origin, None))

    def nearest(self, question: Question, origin: Origin) -> RecordedStep | None:
        if question.key in self._script.index:
            return self.take(self._among_equals(question.key, origin, question))
        step = self._changed.get(question.key)
        if step is None or step.place not in self._failed:
            near = self._near(question)
            step = self._explained(question, origin, near) if self._disturbed else None
            step = self._changed[question.key] = step or self._edited(question, near)
        return self.take(step)

    def closest(self, question: Question) -> RecordedStep | None:
        """The step to show beside a request that is off the recording."""
        steps = self._near(question) or [each for each in self._script.steps if each.place not in self._asked]
        return max(steps[:_MAX_COMPARED], key=lambda step: likeness(step.question.text, question.text), default=None)

    def failed(self, step: RecordedStep, origin: Origin) -> None:
        self._failed[step.place] = origin
        self._disturbed[step.place] = None

    def answered(self, step: RecordedStep) -> None:
        self._failed.pop(step.place, None)

    def take(self, step: RecordedStep | None) -> RecordedStep | None:
        if step:
            self._asked.add(step.place)
        return step

    def _unasked(self, key: Hashable) -> list[RecordedStep]:
        places, start = self._script.index.get(key, ()), self._cursors.get(key, 0)
        while start < len(places) and places[start] in self._asked:
            start += 1
        self._cursors[key] = start
        unasked = (places[at] for at in range(start, len(places)) if places[at] not in self._asked)
        return [self._script.steps[place] for place in islice(unasked, _MAX_COMPARED)]

    def _among_equals(self, key: Hashable, origin: Origin, question: Question | None) -> RecordedStep | None:
        """The same request from another task is another call, and no retry, as long as the recording has one."""
        steps, places = self._script.steps, self._script.index.get(key)
        if not places:
            return None
        ids = volatile(question.text) if question and len(places) > 1 else set()
        failed = [steps[place] for place in self._failed if place in places]
        retried = [step for step in failed if self._failed[step.place] == origin]

        def fit(step: RecordedStep) -> tuple[int, bool, bool, bool]:
            same_ids = len(ids & volatile(step.question.text)) if ids else 0
            return same_ids, step in retried, step not in failed, step.exchange.origin.lineage == origin.lineage

        if open_steps := [*self._unasked(key), *failed]:
            return max(open_steps, key=fit)
        # All are answered. After a fault, a program may well start over. With none, only polling is that free.
        if self._disturbed or steps[places[0]].exchange.request.method in ("GET", "HEAD"):
            return max((steps[place] for place in reversed(places[-_MAX_COMPARED:])), key=lambda step: fit(step)[0])
        return None

    def _near(self, question: Question) -> list[RecordedStep]:
        keys = list(_neighbourhoods(question))
        if question.follows and keys[0] in self._script.index:
            keys = keys[:1]
        near = {step: None for key in keys for step in self._unasked(key)}
        if self._disturbed:
            places = [*self._failed, *self._script.index.get(keys[0], ())[:_MAX_COMPARED]]
            near |= dict.fromkeys(self._script.steps[place] for place in places)
        return [step for step in near if _could_answer(step, question)]

    def _edited(self, question: Question, near: Iterable[RecordedStep]) -> RecordedStep | None:
        edited = [step for step in near if step.place not in self._asked and _is_edit_of(step.question, question)]
        if len(edited) < 2:
            return edited[0] if edited else None
        scores = {step: likeness(step.question.steady_text, question.steady_text) for step in edited}
        top = max(scores.values())
        best = [step for step in edited if scores[step] == top]
        return best[0] if self._disturbed or len({step.question.key for step in best}) == 1 else None

    def _explained(self, question: Question, origin: Origin, near: Iterable[RecordedStep]) -> RecordedStep | None:
        """Tries first the step whose missing words are most nearly just those of the agents that were struck."""
        steps, first = self._script.steps, min(self._disturbed)
        later = [step for step in near if step.place >= first]
        if len(later) > 1:
            struck = {steps[place].agent for place in self._disturbed}
            known = question.vocabulary | _words_in(steady(each.said) for each in steps if each.agent in struck)

            def misfit(step: RecordedStep) -> tuple[int, bool, bool, int]:
                is_done = step.place in self._asked and step.place not in self._failed
                unknown = len(step.question.vocabulary - known)
                return unknown, step.exchange.origin.stack != origin.stack, is_done, step.place

            later.sort(key=misfit)
        return next((step for step in later if self._is_explained(step, question, origin, first)), None)

    def _is_explained(self, step: RecordedStep, question: Question, origin: Origin, first: int) -> bool:
        recorded = step.question
        is_same_agent = is_small_edit(steady(recorded.system), steady(question.system))
        if is_same_agent and question.is_tool_results and _is_same_conversation(recorded, question):
            return True  # Whatever its tools say now, this is the turn that follows them.
        news, own = _words_in([steady(question.news)]), _words_in([steady(recorded.news)])
        if step.place in self._failed:  # A retry may add a note, or leave out history.
            is_cut = question.tool == MODEL and bool(news) and is_mostly_in(news, own)
            return is_same_agent and (is_mostly_in(own, news) or is_cut)
        unheard = (each for each in self._script.steps[first : step.place] if not self._has_reply(each))
        absent = _words_in(steady(each.said) for each in unheard)
        if not (
            is_same_agent or is_mostly_in(_words_in([steady(recorded.system)]) - absent, _words_in([question.system]))
        ):
            return False
        if recorded.turn != question.turn or (question.turn and not _is_same_conversation(recorded, question, absent)):
            return False
        lacks_a_reply = not absent.isdisjoint(own - news)
        is_kept = is_mostly_in(own - absent, news)
        if origin.stack == step.exchange.origin.stack:
            return lacks_a_reply or is_kept
        return lacks_a_reply and is_kept and bool(own - absent)

    def _has_reply(self, step: RecordedStep) -> bool:
        return step.place in self._asked and step.place not in self._failed


def _could_answer(step: RecordedStep, question: Question) -> bool:
    """A reply is no use in another format, or if it calls a tool that is no longer on offer."""
    gone = set(step.question.tools) - set(question.tools)
    calls = step.reply.calls if step.reply else ()
    is_ahead = question.turn > step.question.turn
    return step.question.route == question.route and not is_ahead and not any(call.name in gone for call in calls)


def _is_edit_of(recorded: Question, question: Question) -> bool:
    """The result of a local tool may differ freely, as long as the conversation as a whole is much the same."""
    if question.tool != MODEL or recorded.turn != question.turn:
        return False
    parts = [(recorded.system, question.system), (recorded.text, question.text)]
    if not question.is_tool_results:
        parts.append((recorded.news, question.news))
    return all(is_small_edit(steady(one), steady(other)) for one, other in parts)


def _is_same_conversation(recorded: Question, question: Question, absent: frozenset[str] = frozenset()) -> bool:
    if recorded.follows == question.follows:
        return True
    before = _words_in([steady(recorded.text.removesuffix(recorded.news))]) - absent
    return recorded.turn == question.turn and is_mostly_in(before, question.vocabulary)


def _words_in(texts: Iterable[str]) -> frozenset[str]:
    return frozenset(word for text in texts for word in words(text))
