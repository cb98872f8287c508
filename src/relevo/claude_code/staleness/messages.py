"""What an agent said, and which of it may repeat something that is no longer so.

Prose names no premises, so they are guessed, and generously: a remark that is wrongly withheld costs a little work,
and one that is wrongly handed on poisons the next session.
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
_FILLER = frozenset(("the", "and", "are", "was", "that", "this", "with", "from", "for", "not", "has", "have", "its"))


@dataclass(slots=True, eq=False)
class Remark:
    text: str
    words: frozenset[str]
    files: frozenset[str]
    """What the agent had looked at since the user last spoke."""

    def concerns(self, path: str) -> bool:
        return path in self.files or posixpath.basename(path) in self.text

    def says(self, conclusion: str) -> bool:
        """Whether it holds a conclusion: verbatim, in half of its words, or as a sentence that is a part of it."""
        wanted = _stems(conclusion)
        sentences = map(_stems, _SENTENCE_END.split(self.text))
        return (
            " ".join(conclusion.casefold().split()) in self.text.casefold()
            or 2 * len(wanted & _stems(self.text)) >= max(1, len(wanted))
            or any(2 * len(wanted & stems) > max(2, len(stems)) for stems in sentences)
        )


class Loss:
    """What a revision took out of a text."""

    def __init__(self, before: bytes, after: bytes) -> None:
        gone = set(before.split(b"\n")).difference(after.split(b"\n"))
        self._lines = [" ".join(line.decode(errors="replace").split()) for line in gone]
        self._words = set(_WORD.findall("\n".join(self._lines)))
        self._after = after

    def is_echoed_by(self, remark: Remark) -> bool:
        """Whether a remark quotes a line that is gone, or uses a name, a number or a vanished word from one."""
        return any(map(self._is_telling, remark.words & self._words)) or any(
            len(line) >= _MIN_QUOTE_CHARS and line in remark.text for line in self._lines
        )

    def _is_telling(self, word: str) -> bool:
        has_vanished = word.encode() not in self._after
        if _NAME_OR_NUMBER.search(word):
            return len(word) > 1 or has_vanished
        return len(word) >= _MIN_WORD_CHARS and word not in _FILLER and has_vanished


class Prose:
    def __init__(self) -> None:
        self.remarks: deque[Remark] = deque(maxlen=_MAX_REMARKS)
        self._draft: list[str] = []
        self._files: set[str] = set()

    def note_file(self, path: str) -> None:
        self._files.add(path)

    def hear(self, text: str) -> None:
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

    def outdate(self, before: bytes, after: bytes) -> None:
        """Forgets the remarks about text that the agent itself has since replaced, or seen replaced."""
        if self.remarks and before != after:
            loss = Loss(before, after)
            for remark in [remark for remark in self.remarks if loss.is_echoed_by(remark)]:
                self.remarks.remove(remark)


def as_remark(text: str, files: frozenset[str] = frozenset()) -> Remark | None:
    text = one_line(" ".join(_FENCED_CODE.sub(" ", text).split()), _MAX_REMARK_CHARS)
    return Remark(text, frozenset(_WORD.findall(text)), files) if text else None


def _stems(text: str) -> set[str]:
    words = re.findall(r"[^\W_]+", text.casefold())
    return {
        word.rstrip("s")[:_STEM_CHARS] for word in words if (len(word) > 2 or word.isdigit()) and word not in _FILLER
    }
