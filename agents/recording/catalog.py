"""A task's recorded entries, indexed by what each one asked. Any number of replays can share one."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from weakref import WeakKeyDictionary

from relevo.agents.recording.identity import digest
from relevo.agents.recording.lines import CallLine, Entry, HttpLine
from relevo.agents.recording.loading import Recording
from relevo.agents.recording.matcher import StepIndex
from relevo.agents.recording.parts import TEXT
from relevo.agents.recording.retries import first_id, without_notes
from relevo.agents.recording.shortcut import Shortcut
from relevo.agents.recording.steps import Question, RecordedStep, said_in
from relevo.agents.state import MODEL
from relevo.agents.wire import Chunk, Conversation, Exchange, Origin, Request, Response, Turn, conversation_of

NO_HTTP = Request("POST", "call:function", body=b"{}")
"""Stands for the request of a model that uses no HTTP."""

_catalogs: WeakKeyDictionary[Recording, dict[str, "Catalog"]] = WeakKeyDictionary()


def catalog_of(recording: Recording, task: str) -> "Catalog":
    catalogs = _catalogs.setdefault(recording, {})
    if not catalogs:
        by_task: defaultdict[str, dict[int, Entry]] = defaultdict(dict)
        for place, entry in enumerate(recording.entries):
            by_task[entry.task][place] = entry
        catalogs |= {path: Catalog(entries) for path, entries in by_task.items()}
    return catalogs.get(task) or Catalog({})


class Catalog:
    """Each entry is a step, as a program's request is. `places` gives each step's place in the whole recording."""

    def __init__(self, entries: dict[int, Entry]) -> None:
        self.places, self.entries = list(entries), list(entries.values())
        self.steps: list[RecordedStep] = []
        self.texts: list[str] = []
        """What each step asked, with Relevo's notes still in it."""
        self.index: defaultdict[Hashable, list[RecordedStep]] = defaultdict(list)
        self.results: defaultdict[str, set[str]] = defaultdict(set)
        """What the model was told of each tool call, by its id."""
        self.progress: defaultdict[str | None, set[frozenset[str]]] = defaultdict(set)
        """The points that each conversation with no HTTP has reached, by the tool that it is inside."""
        self.on_the_wire = {each.inside for each in self.entries if isinstance(each, HttpLine) and each.tool == MODEL}
        self.known_requests: dict[Hashable, list[RecordedStep]] = {}
        """The steps that a request's very bytes were found to be, in an earlier replay."""
        self.shortcuts: dict[Hashable, Shortcut] = {}
        for entry in self.entries:
            self._add(entry)

    @cached_property
    def script(self) -> StepIndex:
        return StepIndex(self.steps)

    def _add(self, entry: Entry) -> None:
        if isinstance(entry, HttpLine):
            step = RecordedStep(len(self.steps), replace(entry.exchange(), origin=Origin()))
            conversation = conversation_of(step.exchange.request)
        else:
            said = Response(200, chunks=(Chunk(0, json.dumps(entry.result).encode()),))
            step = RecordedStep(len(self.steps), Exchange(NO_HTTP, response=said))
            conversation = None if entry.parts is None else conversation_in(entry.parts)
        request, caller = step.exchange.request, f"{entry.inside} {entry.tool}"
        asked = question_of(request, caller, conversation)
        self.steps.append(step)
        self.texts.append(asked.text)
        if isinstance(entry, CallLine) and conversation is None:
            self.index[entry.tool, digest(entry.source, entry.arguments)].append(step)
            return
        self.index[exact_key(asked)].append(step)
        step.question = asked
        if conversation is None:
            return
        step.question = question_of(request, caller, without_notes(conversation))
        for key in (loose_key(step.question), ("tail", loose_key(step.question, _last_prompt(step.question)))):
            self.index[key].append(step)
        for turn in conversation.turns:
            if turn.answers:
                self.results[first_id(turn.answers)].add(turn.text)
        if isinstance(entry, CallLine):
            self.progress[entry.inside].add(frozenset(marks_in(entry.parts or ())))


def question_of(request: Request, caller: str, conversation: Conversation | None) -> Question:
    """A reply is given only to the call that got it."""
    question = Question.of(request, conversation)
    return replace(question, route=f"{caller} {question.route}")


def exact_key(question: Question) -> Hashable:
    return question.route, question.model, question.follows, question.text, question.tool


def loose_key(question: Question, start: int = 0) -> Hashable:
    """The same for two model requests that differ only in what their tools returned."""
    said = tuple(said_in(turn) for turn in question.turns[start:] if turn.role != "tool")
    return question.route, question.model, question.system, question.follows, said


def _last_prompt(question: Question) -> int:
    return max((at for at, turn in enumerate(question.turns) if turn.role == "user"), default=0)


def marks_in(parts: Sequence[str]) -> Iterator[str]:
    return (part for part in parts if not part.startswith(TEXT))


def conversation_in(parts: Sequence[str]) -> Conversation:
    """Parts have no order. Those that show progress stand as the model's turns, and all the text as one prompt."""
    text = "\n".join(sorted(part.removeprefix(TEXT) for part in parts if part.startswith(TEXT)))
    turns = (*(Turn("assistant", mark) for mark in sorted(marks_in(parts))), Turn("user", f"\n{text}"))
    return Conversation("", "", turns)
