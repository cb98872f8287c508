"""What an agent said, and which of it may repeat text that a file no longer holds.

A message does not name its premises, so they are guessed from the words that it shares with the removed text. The
guess errs towards stale: withholding a good remark costs a little work, but passing on a bad one misleads a session.
"""

import posixpath
import re
from collections import deque
from dataclasses import dataclass

from relevo.schemas.text import one_line

_MAX_REMARKS = 12
_MAX_REMARK_CHARS = 2000
_MIN_WORD_CHARS = 4
_MIN_QUOTE_CHARS = 8
_STEM_CHARS = 5
_FENCED_CODE = re.compile(r"(```|~~~).*?(?:\1|\Z)", re.DOTALL)
_SENTENCE_END = re.compile(r"[.!?;] ")
_WORD = re.compile(r"\w+(?:\.\d+)*")
_NAME_OR_NUMBER = re.compile(r"[\d_]|.[A-Z]")
_STOP_WORDS = {"the", "and", "are", "was", "that", "this", "with", "from", "for", "not", "has", "have", "its"}


@dataclass(slots=True, eq=False)
class Remark:
    """One message of the agent, on one line and without its code blocks."""

    text: str
    words: frozenset[str]
    files: frozenset[str]
    """What the agent had looked at since the user last spoke."""

    def concerns(self, path: str) -> bool:
        return path in self.files or posixpath.basename(path) in self.text

    def says(self, conclusion: str) -> bool:
        """Whether it holds a conclusion: verbatim, in half of its words, or as a sentence that is a part of it."""
        if " ".join(conclusion.casefold().split()) in self.text.casefold():
            return True
        wanted = _stems(conclusion)
        if 2 * len(wanted & _stems(self.text)) >= max(1, len(wanted)):
            return True
        sentences = map(_stems, _SENTENCE_END.split(self.text))
        return any(2 * len(wanted & stems) > max(2, len(stems)) for stems in sentences)


class RemovedText:
    """What a revision took out of a text."""

    def __init__(self, before: bytes, after: bytes) -> None:
        gone = set(before.split(b"\n")).difference(after.split(b"\n"))
        self._lines = [" ".join(line.decode(errors="replace").split()) for line in gone]
        self._words = set(_WORD.findall("\n".join(self._lines)))
        self._after = after

    def is_repeated_by(self, remark: Remark) -> bool:
        """Whether a remark quotes a line that is gone, or uses a name, a number or a vanished word from one."""
        if any(map(self._is_distinctive, remark.words & self._words)):
            return True
        return any(len(line) >= _MIN_QUOTE_CHARS and line in remark.text for line in self._lines)

    def _is_distinctive(self, word: str) -> bool:
        has_vanished = word.encode() not in self._after
        if _NAME_OR_NUMBER.search(word):
            return len(word) > 1 or has_vanished
        return len(word) >= _MIN_WORD_CHARS and word not in _STOP_WORDS and has_vanished


class Messages:
    """An agent's latest remarks. Its text gathers in a draft, which then becomes a remark or is dropped."""

    def __init__(self) -> None:
        self.remarks: deque[Remark] = deque(maxlen=_MAX_REMARKS)
        self._draft: list[str] = []
        self._files: set[str] = set()

    def note_file(self, path: str) -> None:
        self._files.add(path)

    def add_text(self, text: str) -> None:
        self._draft.append(text)

    def drop_draft(self) -> None:
        """Forgets what was said on the way to a tool call, which is narration more often than a conclusion."""
        self._draft.clear()

    def keep_draft(self) -> None:
        if self._draft and (remark := as_remark("\n".join(self._draft), frozenset(self._files))):
            self.remarks.append(remark)
        self._draft.clear()

    def end_turn(self) -> None:
        self.keep_draft()
        self._files.clear()

    def drop_outdated(self, before: bytes, after: bytes) -> None:
        """Forgets the remarks about text that the agent itself has since replaced, or seen replaced."""
        if self.remarks and before != after:
            removed = RemovedText(before, after)
            for remark in [remark for remark in self.remarks if removed.is_repeated_by(remark)]:
                self.remarks.remove(remark)


def as_remark(text: str, files: frozenset[str] = frozenset()) -> Remark | None:
    text = one_line(" ".join(_FENCED_CODE.sub(" ", text).split()), _MAX_REMARK_CHARS)
    return Remark(text, frozenset(_WORD.findall(text)), files) if text else None


def _stems(text: str) -> set[str]:
    words = re.findall(r"[^\W_]+", text.casefold())
    meaningful = [word for word in words if (len(word) > 2 or word.isdigit()) and word not in _STOP_WORDS]
    return {word.rstrip("s")[:_STEM_CHARS] for word in meaningful}
