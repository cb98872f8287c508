"""What a program tells, compared with what its clean run told.

A replayed model says what it said before, whatever it is told, so the final answer proves little. What counts is what
the program passes on: its requests, its output, its files and, if it exits with an error, its error output.
"""

import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import cached_property
from typing import NamedTuple

from relevo.agents.recording.steps import MODEL, Question, RecordedStep
from relevo.agents.recording.words import steady, words
from relevo.sim.program.recorded import Replayed

OUTPUT, ERRORS = "the output", "the error output"
Phrase = tuple[str, ...]
_PHRASE_WORDS = 3
_MAX_DIGITS = 10
_PRINTABLE = re.compile(r"[^\x00-\x1f\x7f]{4,}")
_FRACTION = re.compile(r"\d+\.\d+")

Listener = RecordedStep | str
"""A call, or the name of anything else that is told something."""


class Change(NamedTuple):
    """What one listener was told, where that is not what the clean run told it. Times and ids are left out."""

    listener: Listener
    clean: str
    text: str
    raw: str
    """`text`, with its times and ids."""
    question: Question | None = None

    @property
    def name(self) -> str:
        if isinstance(self.listener, str):
            return self.listener
        return self.listener.agent if self.listener.reply else self.listener.question.tool

    def lines(self) -> tuple[list[str], list[str]]:
        """Those that are gone, and those that are new. A line that only comes more often is not new."""
        clean, now = (Counter(filter(None, map(str.strip, text.split("\n")))) for text in (self.clean, self.text))
        return list((clean - now).elements()), [line for line in now if line not in clean]

    def words(self) -> tuple[Counter[str], Counter[str]]:
        """Those that are gone, and those that are new. Some numbers tell of no failure, and so are not new.

        One is a fraction, such as a cost. Another is a count that fell with no total beside it, as in `Got 2 notes`.
        """
        before, now = (words(_FRACTION.sub("", "\n".join(lines))) for lines in self.lines())
        gone, new = Counter(before) - Counter(now), Counter(now) - Counter(before)
        counts = _counts(before)
        for place, count in _counts(now).items():
            if count < counts.get(place, 0) and str(counts[place]) not in now:
                del new[str(count)]
        return gone, new


class CleanTelling:
    """What the clean run told, and whom it told each reply."""

    def __init__(self, clean: Replayed) -> None:
        self.steps = clean.steps
        self.written = {name: steady(text) for name, text in written_by(clean).items()}
        self.error_output = clean.execution.stderr
        said = {text: phrases(steady(text)) for text in {step.said for step in self.steps}}
        self.said = set[Phrase]().union(*said.values())
        """The phrases of all replies."""
        self.phrases = self._own_phrases(said)
        """For each step, the phrases that its reply is known by."""
        self.listeners: defaultdict[RecordedStep, set[Listener]] = defaultdict(set)
        speakers: defaultdict[Phrase, list[RecordedStep]] = defaultdict(list)
        for step, own in self.phrases.items():
            for phrase in own:
                speakers[phrase].append(step)
        heard: dict[Listener, str] = {step: _first_told(step) for step in self.steps}
        for listener, text in (heard | self.written).items():
            for step in {step for phrase in phrases(text) for step in speakers.get(phrase, ())}:
                self.listeners[step].add(listener)
        last = {step.agent: step for step in self.steps if step.reply}
        self.answers = [step for step in last.values() if step in self.listeners]
        """Each agent's last reply, if the clean run passed it on."""

    def _own_phrases(self, said: dict[str, set[Phrase]]) -> dict[RecordedStep, set[Phrase]]:
        """Those that no other reply has, and that no request had before it."""
        replies = Counter(phrase for each in said.values() for phrase in each)
        own, asked = {}, set()
        for step in self.steps:
            asked |= phrases(_first_told(step))
            own[step] = {phrase for phrase in said[step.said] if replies[phrase] == 1 and phrase not in asked}
        return own


class Telling:
    """What one run told."""

    def __init__(self, run: Replayed, clean: CleanTelling) -> None:
        self._run = run
        self._clean = clean
        self._asked = {step for sent in run.sent if (step := run.step(sent))}
        self._unchanged: set[Listener] = {run.steps[s.place] for s in run.sent if s.place is not None and not s.changed}

    @cached_property
    def changes(self) -> list[Change]:
        run, clean = self._run, self._clean
        changes = {}
        for sent in run.sent:
            if sent.changed:
                step, question = run.step(sent), run.question(sent)
                before = step.question.steady_text if step else ""
                change = Change(step or "a new request", before, question.steady_text, question.text, question)
                changes[change[:3]] = change
        written = written_by(run)
        for name in clean.written | written:
            raw = written.get(name, "")
            change = Change(name, clean.written.get(name, ""), steady(raw), raw)
            changes[change[:3]] = change
        self._unchanged |= {change.listener for change in changes.values() if change.clean == change.text}
        return [change for change in changes.values() if change.clean != change.text]

    @property
    def untold(self) -> list[RecordedStep]:
        """The calls that were never made."""
        return [step for step in self._run.steps if step not in self._asked]

    @cached_property
    def new_words(self) -> set[str]:
        """Those that may tell of a failure. A reply that turns up in another place does not."""
        found = set()
        for change in self.changes:
            if new := change.words()[1]:
                quoted = phrases("\n".join(change.lines()[1])) & self._clean.said
                found |= new.keys() - {word for phrase in quoted for word in phrase}
        return found

    def is_same_as(self, other: "Telling") -> bool:
        ours, theirs = ({change[:3] for change in each.changes} for each in (self, other))
        return (ours, self._asked, self._run.execution.exit) == (theirs, other._asked, other._run.execution.exit)

    def passes_on(self, step: RecordedStep) -> bool:
        """Whether any of a step's reply reached anyone."""
        return bool(self._changed_hearers(step)) or not self._unchanged.isdisjoint(self._clean.listeners.get(step, ()))

    def passes_on_anew(self, step: RecordedStep) -> bool:
        """Whether it reached someone whom the clean run did not tell it, as when the loser of a race wins."""
        return not self._changed_hearers(step) <= self._clean.listeners.get(step, set())

    def _changed_hearers(self, step: RecordedStep) -> set[Listener]:
        return {listener for phrase in self._clean.phrases[step] for listener in self._hearers.get(phrase, ())}

    @cached_property
    def _hearers(self) -> dict[Phrase, list[Listener]]:
        hearers = defaultdict(list)
        for change in self.changes:
            is_later_turn = (
                isinstance(change.listener, RecordedStep) and change.listener.reply and change.listener.number > 1
            )
            for phrase in phrases(steady(change.question.news) if change.question and is_later_turn else change.text):
                hearers[phrase].append(change.listener)
        return hearers


def written_by(run: Replayed) -> dict[Listener, str]:
    execution = run.execution
    written: dict[Listener, str] = {OUTPUT: execution.stdout}
    if execution.exit:
        written[ERRORS] = execution.stderr
    for path, data in execution.files.items():
        name = f"the file {steady(path)}"
        written[name] = written.get(name, "") + _text_in(data)
    return written


def _text_in(file: bytes) -> str:
    """Of a SQLite database, its rows. Of any other binary file, the runs of text in it."""
    if file.startswith(b"SQLite format 3\0"):
        with suppress(sqlite3.Error, AttributeError), closing(sqlite3.connect(":memory:")) as database:
            database.deserialize(file[:18] + b"\1\1" + file[20:])  # In memory it cannot be in WAL mode.
            return "\n".join(database.iterdump())
    text = file.decode(errors="ignore")
    return "\n".join(_PRINTABLE.findall(text)) if "\0" in text else text


def phrases(text: str) -> set[Phrase]:
    """Each run of three words. They show where a reply went, also if the program took it apart."""
    return set(_runs(words(text)))


def _runs(text: Iterable[str]) -> Iterator[Phrase]:
    text = list(text)
    return zip(*(text[start:] for start in range(_PHRASE_WORDS)), strict=False)


def _counts(text: list[str]) -> dict[Phrase, int]:
    """Each small whole number, by the words on either side of it."""
    runs = _runs(["", *text, ""])
    return {(left, right): int(word) for left, word, right in runs if word.isdecimal() and len(word) < _MAX_DIGITS}


def _first_told(step: RecordedStep) -> str:
    """An agent's later requests repeat its history, which it has been told already."""
    question = step.question
    is_later_turn = question.tool == MODEL and step.number > 1
    return steady(question.news) if is_later_turn else question.steady_text
