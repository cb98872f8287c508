"""What an agent said, and which sentences of it may repeat text that a file no longer holds.

A message does not name its premises, so they are guessed from its words. A sentence is suspect if it names a changed
file or repeats its old text. In a turn that looked at that file a paraphrase is likely too, so there a sentence is
also suspect if it is on the subject of the change, or gives a quantity. A sentence that refers back to a suspect one
goes with it. The guess errs towards stale: withholding a good sentence costs a little work, but a bad one misleads.
"""

import posixpath
import re
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from relevo.schemas.secrets import scrub_text
from relevo.schemas.text import one_line

GAP = "[withheld]"
_MAX_REMARKS = 12
_MAX_REMARK_CHARS = 8000
_MIN_WORD_CHARS = 4
_MIN_QUOTE_CHARS = 8
_STEM_CHARS = 5
_FENCED_CODE = re.compile(r"(```|~~~).*?(?:\1|\Z)", re.DOTALL)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\be\.g\.)(?<!\bi\.e\.)(?<!^\d\.)(?<!^\d\d\.) |(?<=[。！？])")  # noqa: RUF001
_LIST_NUMBER = re.compile(r"^[ #*]*\d\d?[.)] ", re.MULTILINE)
_WORD = re.compile(r"\w+(?:\.\d+)*")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NAME_OR_NUMBER = re.compile(r"[\d_]|.[A-Z]")
_QUANTITY = re.compile(
    r"\b(?:\d+|half|twice|three|four|five|six|seven|eight|nine|ten|twelve|\w+teen|(?:twen|thir|for|fif|six)ty"
    r"|hundred|thousand|million|seconds|minutes?|hours?|days?|weeks?)\b",
    re.IGNORECASE,
)
_COUNTED = re.compile(
    r" (?!(?:\w*seconds|secs|mins|minutes|hours|days|weeks|months|years|\w*bytes|times|\w*tries|attempts"
    r"|this|plus|unless|across|always)\b)[a-z]{3,}s\b"
)
"""What follows a number that counts things, and is no measure."""
_REFERS_BACK = re.compile(
    r"\W*(?:it|its|they|this|that|these|those|so|thus|hence|therefore|which|because|as a result|in other words)\b",
    re.IGNORECASE,
)
_STOP_WORDS = {"the", "and", "are", "was", "that", "this", "with", "from", "for", "not", "has", "have", "its"}


def split_sentences(text: str) -> list[str]:
    """A line ends a sentence too, since lists and tables have no full stops."""
    lines = (" ".join(line.split()) for line in text.splitlines())
    return [part.strip() for line in lines for part in _SENTENCE_END.split(line) if part.strip()]


class RemovedText:
    """What a revision took out of a text."""

    def __init__(self, before: bytes, after: bytes) -> None:
        gone = set(before.split(b"\n")).difference(after.split(b"\n"))
        lines = [" ".join(line.decode(errors="replace").split()) for line in gone]
        self._quotes = sorted(line for line in lines if len(line) >= _MIN_QUOTE_CHARS)
        self._text = "\n".join(lines)
        self._words = set(_WORD.findall(self._text))
        self._after = after

    @cached_property
    def stems(self) -> set[str]:
        return _stems(self._text)

    def is_quoted_by(self, text: str) -> bool:
        return any(line in text for line in self._quotes)

    def is_repeated_by(self, text: str, words: frozenset[str]) -> bool:
        """Whether a text quotes a line that is gone, or uses a name, a number or a vanished word from one."""
        return any(map(self._is_distinctive, words & self._words)) or self.is_quoted_by(text)

    def blank_out(self, text: str, name: str) -> str:
        """A sentence without the lines, names and numbers that have vanished from the file `name`.

        A count of other things, such as "30 tests", stays in a sentence that is not on the subject of the change.
        """
        if self._words.isdisjoint(_WORD.findall(text)) and not self.is_quoted_by(text):
            return text
        is_related = name in text or not all(stem.isdigit() for stem in self.stems & _stems(text))
        for line in self._quotes:
            text = text.replace(line, GAP)
        numbering = {match.end() - 2 for match in _LIST_NUMBER.finditer(text)}

        def blank(match: re.Match[str]) -> str:
            word = match[0]
            if word.isdigit() and not is_related and _COUNTED.match(text, match.end()):
                return word
            is_value = word in self._words and _NAME_OR_NUMBER.search(word) and match.end() not in numbering
            return GAP if is_value and not self._remains(word) else word

        return _WORD.sub(blank, text)

    def _remains(self, word: str) -> bool:
        spelt = re.escape(word.encode(errors="replace"))
        return re.search(spelt + rb"\b(?<!\w" + spelt + rb")", self._after) is not None

    def _is_distinctive(self, word: str) -> bool:
        has_vanished = word.encode() not in self._after
        if _NAME_OR_NUMBER.search(word):
            return len(word) > 1 or has_vanished
        return len(word) >= _MIN_WORD_CHARS and word not in _STOP_WORDS and has_vanished


@dataclass(frozen=True)
class Change:
    """A file that is no longer as an agent saw it."""

    path: str
    before: bytes
    after: bytes

    @cached_property
    def removed(self) -> RemovedText:
        return RemovedText(self.before, self.after)

    @cached_property
    def is_only_spacing(self) -> bool:
        return bool(self.before) and b"".join(self.before.split()) == b"".join(self.after.split())

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)


def without_middle(text: str, limit: int) -> str:
    if len(text) > limit:
        text = scrub_text(text)  # A cut could leave half a key, which no later scrubbing would know.
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} [{len(text) - limit:,} characters not shown] {text[-(limit // 2) :]}"


class Remark:
    """One message of the agent, without its code blocks. Sentences are named by their index."""

    def __init__(self, message: str, files: frozenset[str] = frozenset(), position: int = 0) -> None:
        self.files = files
        """What the agent had looked at since the user last spoke."""
        self.position = position
        self.outdated: set[int] = set()
        """The sentences about text that the agent itself has since replaced, or seen replaced."""
        self._prose = without_middle(_FENCED_CODE.sub("\n", message).strip(), _MAX_REMARK_CHARS)

    def __bool__(self) -> bool:
        return bool(self._prose)

    @cached_property
    def sentences(self) -> list[str]:
        return [one_line(sentence) for sentence in split_sentences(scrub_text(self._prose))]

    @cached_property
    def text(self) -> str:
        return " ".join(self.sentences)

    @cached_property
    def words(self) -> frozenset[str]:
        return _words(self._prose)

    @property
    def asks(self) -> bool:
        return "?" in self._prose

    @property
    def everything(self) -> set[int]:
        return set(range(len(self.sentences)))

    def only(self, shown: set[int]) -> str:
        """Some of its sentences, with a mark at each gap. Empty if there are none."""
        parts = []
        for index, sentence in enumerate(self.sentences):
            if index in shown:
                parts.append(sentence)
            elif parts[-1:] != [GAP]:
                parts.append(GAP)
        return " ".join(parts) if shown else ""

    def repeating(self, removed: RemovedText) -> set[int]:
        if not removed.is_repeated_by(self.text, self.words):
            return set()
        # A quoted line may itself hold a full stop, and then no one sentence has it.
        return self._where(lambda text: removed.is_repeated_by(text, _words(text))) or self.everything

    def resting_on(self, change: Change, unchanged: Callable[[str], bytes]) -> set[int]:
        """The sentences that may rest on a change to a file that this agent saw.

        `unchanged` gives the text of a path, if that is still as the agent saw it.
        """
        suspect = self._where(lambda text: change.name in text)
        if change.is_only_spacing:
            return suspect | self._where(change.removed.is_quoted_by)
        suspect |= self.repeating(change.removed)
        if change.path not in self.files:
            return suspect
        subject = change.removed.stems | _stems(change.name.rpartition(".")[0])
        suspect |= self._where(lambda text: not subject.isdisjoint(_stems(text)))
        others = self._about_others(change, unchanged)
        if not suspect:
            # Any of it may be the paraphrase, except what is plainly about another file.
            return self.everything - others
        return suspect | (self._where(lambda text: _QUANTITY.search(_LIST_NUMBER.sub("", text))) - others)

    def says(self, conclusion: str) -> bool:
        """Whether it holds a conclusion: verbatim, in half of its words, or as a sentence that is a part of it."""
        if " ".join(conclusion.casefold().split()) in self.text.casefold():
            return True
        wanted = _stems(conclusion)
        if 2 * len(wanted & _stems(self.text)) >= max(1, len(wanted)):
            return True
        clauses = (_stems(clause) for sentence in self.sentences for clause in sentence.split("; "))
        return any(2 * len(wanted & stems) > max(2, len(stems)) for stems in clauses)

    def saying(self, conclusion: str) -> set[int]:
        """If it holds a conclusion, the sentences that are on that subject."""
        if not self.says(conclusion):
            return set()
        wanted = _stems(conclusion)
        return self._where(lambda text: not wanted.isdisjoint(_stems(text))) or self.everything

    def _about_others(self, change: Change, unchanged: Callable[[str], bytes]) -> set[int]:
        """The sentences with a word that another file of the turn has, in its name or text, and this one has not."""
        own = change.before.lower()
        words = {word.lower().encode() for word in self.words if len(word) >= _MIN_WORD_CHARS}
        unplaced = {word for word in words if word not in own and word.decode() not in _STOP_WORDS}
        placed: set[bytes] = set()
        for path in self.files:
            if text := unchanged(path).lower():
                name = posixpath.basename(path).lower().encode(errors="replace")
                placed |= {word for word in unplaced - placed if word in name or word in text}
        return self._where(lambda text: any(word.lower().encode() in placed for word in _words(text)))

    def _where(self, is_found: Callable[[str], object]) -> set[int]:
        """The sentences that pass a test, and those that refer back to one."""
        found: set[int] = set()
        for index, sentence in enumerate(self.sentences):
            if is_found(sentence) or (index - 1 in found and _REFERS_BACK.match(sentence)):
                found.add(index)
        return found


class Messages:
    """An agent's latest remarks. Its text gathers in a draft, which then becomes a remark or is dropped."""

    def __init__(self) -> None:
        self.remarks: deque[Remark] = deque(maxlen=_MAX_REMARKS)
        self.total = 0
        """How many remarks it has made, of which only the latest are kept."""
        self.latest: Remark | None = None
        """The last thing that it said, even on the way to a tool call."""
        self._draft: list[str] = []
        self._position = 0
        self._files: set[str] = set()

    def note_file(self, path: str) -> None:
        self._files.add(path)

    def add_text(self, text: str, position: int) -> None:
        self._draft.append(text)
        self._position = position

    def drop_draft(self) -> None:
        """Sets aside what was said on the way to a tool call, which is narration more often than a conclusion."""
        if self._draft:
            self.latest = Remark("\n".join(self._draft), frozenset(self._files), self._position) or self.latest
        self._draft.clear()

    def keep_draft(self) -> None:
        if self._draft:
            self.drop_draft()
            self.keep_latest()

    def keep_latest(self) -> None:
        if self.latest and self.latest not in self.remarks:
            self.remarks.append(self.latest)
            self.total += 1

    def end_turn(self) -> None:
        self.keep_draft()
        self._files.clear()

    def drop_outdated(self, before: bytes, after: bytes) -> None:
        """Marks the sentences about text that the agent itself has since replaced, or seen replaced."""
        if self.latest and before != after:
            removed = RemovedText(before, after)
            for remark in {*self.remarks, self.latest}:
                if len(remark.outdated) < len(remark.sentences):
                    remark.outdated |= remark.repeating(removed)


def blank_out(text: str, changes: Iterable[Change], refuted: Iterable[str]) -> str:
    """For the agent's words that the user agreed to, such as a plan. Only what is known to be wrong is taken out."""
    sentences = split_sentences(text)
    for conclusion in refuted:
        sentences = [GAP if Remark(sentence).says(conclusion) else sentence for sentence in sentences]
    for change in changes:
        sentences = [change.removed.blank_out(sentence, change.name) for sentence in sentences]
    return "\n".join(sentences)


def _words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(_LIST_NUMBER.sub("", text)))


def _stems(text: str) -> set[str]:
    words = re.findall(r"[^\W_]+", f"{text} {_HUMP.sub(' ', text)}".casefold())
    meaningful = [word for word in set(words) if (len(word) > 2 or word.isdigit()) and word not in _STOP_WORDS]
    return {word.rstrip("s")[:_STEM_CHARS] for word in meaningful}
