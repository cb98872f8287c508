"""One task's recorded entries as steps, indexed by what each one asked. Any number of replays can share one."""

import json
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

from relevo.agents.recording.identity import digest, strict_part
from relevo.agents.recording.lines import CallLine, Entry, HttpLine
from relevo.agents.recording.loading import Recording
from relevo.agents.recording.matcher import StepIndex
from relevo.agents.recording.parts import conversation_in, marks_in
from relevo.agents.recording.retries import first_id, has_goal, without_notes
from relevo.agents.recording.steps import Question, RecordedStep, said_in
from relevo.agents.state import MODEL
from relevo.agents.wire import Chunk, Conversation, Exchange, Origin, Request, Response, conversation_of

NO_HTTP = Request("POST", "call:function", body=b"{}")
"""Stands for the request of a tool, or of a model that uses no HTTP."""

_catalogs: WeakKeyDictionary[Recording, defaultdict[str, "Catalog"]] = WeakKeyDictionary()


@dataclass(eq=False, kw_only=True)
class TaskStep(RecordedStep):
    """Its `question` is without Relevo's notes."""

    entry: Entry
    position: int
    """Its place in the whole recording. `place` counts only its task's steps."""
    text: str = ""
    """What it asked, with Relevo's notes."""
    key: Hashable = None
    """The same for all the steps that asked just the same."""

    @property
    def has_reply(self) -> bool:
        if isinstance(self.entry, CallLine):
            return not (self.entry.error or self.entry.cancelled)
        return bool(self.reply and self.reply.stop_reason)


def catalogs_of(recording: Recording) -> defaultdict[str, "Catalog"]:
    """By task."""
    if recording not in _catalogs:
        catalogs: defaultdict[str, Catalog] = defaultdict(Catalog)
        for position, entry in enumerate(recording.entries):
            catalogs[entry.task].add(entry, position)
        _catalogs[recording] = catalogs
    return _catalogs[recording]


class Catalog:
    def __init__(self) -> None:
        self.steps: list[TaskStep] = []
        self.by_key: defaultdict[Hashable, list[TaskStep]] = defaultdict(list)
        self.variants: defaultdict[Hashable, set[str]] = defaultdict(set)
        """Of the steps with each key. Those of one variant are also under (key, variant)."""
        self.alike: defaultdict[Hashable, dict[Hashable, TaskStep]] = defaultdict(dict)
        """By `loose_key`, the last step of each key."""
        self.requests: defaultdict[tuple[int, int], list[Exchange]] = defaultdict(list)
        """By the attempt and number of their call."""
        self.results: defaultdict[str, set[str]] = defaultdict(set)
        """What the model was told of each tool call, by its id."""
        self.points: defaultdict[str | None, set[frozenset[str]]] = defaultdict(set)
        """How far each request of a model with no HTTP had got, by the tool that it was inside."""
        self.marks: set[str] = set()
        """Those of all the points."""
        self.on_the_wire: set[str | None] = set()
        """The tools that a model's HTTP request was inside. None stands for the task's body."""
        self.has_goal = False
        """Some request tells the model its goal or a constraint. If none does, a replay's may say what they like."""
        self.keys_of_requests: dict[Hashable, Hashable] = {}
        """What a request's very bytes were found to be, in an earlier replay."""

    @cached_property
    def index(self) -> StepIndex:
        """For requests that have changed. Most replays have none, and it is slow to make."""
        return StepIndex(self.steps)

    def add(self, entry: Entry, position: int) -> None:
        if isinstance(entry, HttpLine):
            exchange = replace(entry.exchange(), origin=Origin())
            conversation = conversation_of(exchange.request)
            self.requests[entry.attempt, entry.call].append(exchange)
        else:
            exchange = Exchange(NO_HTTP, response=Response(200, chunks=(Chunk(0, json.dumps(entry.result).encode()),)))
            conversation = None if entry.parts is None else conversation_in(entry.parts)
        step = TaskStep(len(self.steps), exchange, entry=entry, position=position)
        self.steps.append(step)
        step.question = question_of(exchange.request, (entry.inside, entry.tool), conversation)
        step.text, step.key = step.question.text, exact_key(step.question)
        if isinstance(entry, CallLine) and conversation is None:
            step.key = entry.tool, digest(entry.source, entry.arguments)
        variant = entry.variant or ""
        self.variants[step.key].add(variant)
        for key in {step.key, (step.key, variant), (step.key, strict_part(variant))}:
            self.by_key[key].append(step)
        if conversation:
            self._add_conversation(step, conversation)

    def _add_conversation(self, step: TaskStep, conversation: Conversation) -> None:
        entry = step.entry
        step.question = question_of(step.exchange.request, (entry.inside, entry.tool), without_notes(conversation))
        last_prompt = max((at for at, turn in enumerate(step.question.turns) if turn.role == "user"), default=0)
        self.alike[loose_key(step.question)][step.key] = step
        self.alike["from its last prompt", loose_key(step.question, last_prompt)][step.key] = step
        self.has_goal = self.has_goal or has_goal(step.text)
        for turn in conversation.turns:
            if turn.answers:
                self.results[first_id(turn.answers)].add(turn.text)
        if isinstance(entry, CallLine):
            self.points[entry.inside].add(point := frozenset(marks_in(entry.parts or ())))
            self.marks |= point
        elif entry.tool == MODEL:
            self.on_the_wire.add(entry.inside)


def question_of(request: Request, caller: tuple[str | None, str], conversation: Conversation | None) -> Question:
    """A reply is given only to the call that got it. See `caller_of`."""
    question = Question.of(request, conversation)
    return replace(question, route=f"{caller} {question.route}")


def exact_key(question: Question) -> Hashable:
    return question.route, question.model, question.follows, question.text, question.tool


def loose_key(question: Question, start: int = 0) -> Hashable:
    """The same for two model requests that differ only in what their tools returned."""
    said = tuple(said_in(turn) for turn in question.turns[start:] if turn.role != "tool")
    return question.route, question.model, question.system, question.follows, said
