"""What an agent said, and which of it may rest on text that a file no longer holds.

A remark does not name its premises, so it is kept or withheld whole: half of one can say the opposite of all of it.
It is stale if its turn read a file that has since changed, or if it repeats a value or a line that a file has lost.
A file that the agent only wrote tells it nothing, and does not count.
"""

import re
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from relevo.claude_code.staleness.compare import FileComparison, Project
from relevo.claude_code.staleness.lost_text import lost_lines, lost_values, words_in

MAX_REMARKS = 12
_FENCED_CODE = re.compile(r"(```|~~~).*?(?:\1|\Z)", re.DOTALL)


@dataclass(eq=False)
class Remark:
    """One message of the agent's."""

    message: str
    position: int
    turn_start: int
    """The position of the prompt that began its turn."""

    @cached_property
    def text(self) -> str:
        """Without its blocks of code, which are mostly copies of files."""
        return _FENCED_CODE.sub("[code]", self.message).strip()

    @cached_property
    def words(self) -> set[str]:
        return words_in(self.text)


class Remarks:
    """An agent's latest remarks. Its text gathers in a draft, until a tool call or a message ends that."""

    def __init__(self, *, keeps_narration: bool) -> None:
        """Narration is what is said on the way to a tool call. It is all that a dead subagent leaves."""
        self.kept: deque[Remark] = deque(maxlen=MAX_REMARKS)
        self.total = 0
        self.latest: Remark | None = None
        """The last thing that it said, narration included."""
        self.answered_at = 0
        """When it last came to the end of a turn."""
        self.turn_start = 0
        self._draft: list[str] = []
        self._position = 0
        self._keeps_narration = keeps_narration

    def add_text(self, text: str, position: int) -> None:
        self._draft.append(text)
        self._position = position

    def end_draft(self, *, is_answer: bool) -> None:
        message, self._draft = "\n".join(self._draft).strip(), []
        if message:
            self.latest = Remark(message, self._position, self.turn_start)
            self.answered_at = self._position if is_answer else self.answered_at
            if is_answer or self._keeps_narration:
                self.keep_latest()

    def keep_latest(self) -> None:
        if self.latest and self.latest not in self.kept:
            self.kept.append(self.latest)
            self.total += 1


def resting_on(
    file: FileComparison, project: Project, remarks: Collection[Remark], read_at: Sequence[int]
) -> set[Remark]:
    """The remarks that a file makes stale. `read_at` is when their speaker read it, or heard from one who had."""
    view, is_changed = file.view, file.status == "changed"
    if not remarks or not view.read_at or not (is_changed or file.superseded_at or view.replaced_at):
        return set()
    before, now = view.known, project.text_now(file)
    if before and b"".join(before.split()) == b"".join(now.split()) and not view.replaced_at and not view.superseded_at:
        return set()  # A formatter has only moved white space.
    # A file that is gone has lost every number and name, and most remarks would share one with it by chance.
    values, lines = lost_values(before, now) if now else set(), lost_lines(before, now)
    replaced = view.replaced_at.keys() & set().union(*(remark.words for remark in remarks))
    replaced -= words_in(now.decode(errors="replace")) if replaced else set()
    stale = set()
    for remark in remarks:
        if any(remark.position < view.replaced_at[value] for value in replaced & remark.words):
            stale.add(remark)
        elif is_changed or remark.position < file.superseded_at:
            has_read = any(remark.turn_start <= position <= remark.position for position in read_at)
            if has_read or not values.isdisjoint(remark.words) or any(line in remark.text for line in lines):
                stale.add(remark)
    return stale


def quotes(text: str, conclusion: str) -> bool:
    """Whether a text has a conclusion word for word, apart from case and punctuation."""
    return " ".join(_plain_words(conclusion)) in " ".join(_plain_words(text))


def may_say(text: str, conclusion: str) -> bool:
    """Whether a text has half of a conclusion's words, and so may say the same."""
    wanted = set(_plain_words(conclusion))
    return 2 * len(wanted.intersection(_plain_words(text))) >= len(wanted) or quotes(text, conclusion)


def _plain_words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
