"""Fits what a new session needs into a number of lines.

An entry, such as a request or a plan, is broken into lines between its sentences. Each line has a rank, and the lines
are taken in this order until the room is used:

1. Standing rules ("Never ..."), up to half of the room.
2. The first line of the latest request, the last conclusion, the plan, and each kind of open work.
3. The other rules.
4. The first line of each request and to-do, and the rest of the goal, the latest request, the plan and the conclusion.
5. All else.

Within a rank the sections take turns, the latest entry first. Whatever is left out is counted.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from textwrap import wrap

from relevo.claude_code.requests import CONTINUED
from relevo.claude_code.staleness.messages import split_sentences
from relevo.schemas.secrets import scrub_text
from relevo.schemas.text import count, one_line

DEFAULT_LINES = 30
GOAL, RULE, ESSENTIAL, LESSER_RULE, WANTED, OPTIONAL = range(6)
_LINE_CHARS = 600
_MAX_BYTES = 110_000
"""The text is passed as one argument of a command, and Linux allows 128 KiB."""
_LINE_OVERHEAD_BYTES = 50
_MAX_RULE_LINES = 3
"""Of one entry, so that a pasted document cannot take all the room."""
_CLAUSE = r"(?:^|[.!?,;:(]\s|\n|\s-\s)[\s\d.*>-]{0,8}(?:(?:and|but|also|please|just|you|we|should) ){0,3}"
_FIRM_RULE = re.compile(
    rf"{_CLAUSE}(?:never(?! mind)|always|do(?: not|n.t) ever)\b"
    r"|\b(?:must(?: not|n.t| never| always)|under no circumstances|from now on|whatever you do|at all times)\b"
)
_RULE = re.compile(
    rf"{_CLAUSE}(?:do not|don.?t|avoid|only|keep|make sure|remember|stop|no more|important|leave \S+ alone)\b"
    r"|\b(?:must|should(?: not|n.t)|not allowed|off.limits|without asking)\b"
)
# A search for a plain word is many times quicker than either pattern, and rules out most text.
_FIRM_WORDS = ("never", "always", " ever", "must", "circumstances", "from now", "whatever", "all times")


def rule_rank(text: str) -> int:
    """RULE or LESSER_RULE if the text reads like a standing rule, and otherwise OPTIONAL. It knows only English."""
    if is_firm_rule(text):
        return RULE
    return LESSER_RULE if _RULE.search(text.lower()) else OPTIONAL


def is_firm_rule(text: str) -> bool:
    text = text.lower()
    return any(word in text for word in _FIRM_WORDS) and _FIRM_RULE.search(text) is not None


@dataclass(eq=False)
class Entry:
    """One thing to hand over."""

    section: str
    """What it is counted as, if it does not fit."""
    label: str
    text: str
    first: int = WANTED
    """The rank of its first line."""
    rest: int = OPTIONAL
    may_hold_rules: bool = False
    shown: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.lines = _break_up(scrub_text(self.text))

    def ranks(self) -> Iterator[int]:
        rules = 0
        for index, line in enumerate(self.lines):
            rank = self.rest if index else self.first
            if self.may_hold_rules and rules < _MAX_RULE_LINES and (found := rule_rank(line)) != OPTIONAL:
                rank = min(rank, found)
                rules += found == RULE
            yield rank

    def render(self) -> list[str]:
        """The lines that were chosen, with the size of each gap."""
        lines: list[str] = []
        gap = 0
        for index, line in enumerate(self.lines):
            if index not in self.shown:
                gap += len(line)
                continue
            skipped = f"[{gap:,} characters not shown] " if gap else ""
            start = CONTINUED if lines else f"{self.label} "
            lines.append(f"{start}{skipped}{one_line(line)}".rstrip())
            gap = 0
        if lines and gap:
            lines[-1] += f" [{gap:,} characters not shown]"
        return lines


def fit(entries: Sequence[Entry], closing: Sequence[str], lines: int, left_out: Counter[str]) -> list[str]:
    """`entries` and then `closing`, in at most `lines` lines. `left_out` counts entries that were never offered."""
    room = lines - len(closing)
    if +left_out or sum(len(entry.lines) for entry in entries) > room:
        room -= 1  # One line counts the rest.
    size = 0
    for entry, index in _by_rank(entries, room)[:room]:
        size += len(one_line(f"{entry.label}{entry.lines[index]}").encode()) + _LINE_OVERHEAD_BYTES
        if size > _MAX_BYTES:
            break
        entry.shown.add(index)
    text = [*(line for entry in entries for line in entry.render()), *closing]
    missing = left_out + Counter(entry.section for entry in entries if not entry.shown)
    counts = [count(number, section) for section, number in missing.items()]
    if cut := sum(len(entry.lines) - len(entry.shown) for entry in entries if entry.shown):
        counts.append(f"{count(cut, 'more line')} of the above")
    if counts:
        text.append(f"Not shown: {', '.join(counts)}")
    return text


def _by_rank(entries: Sequence[Entry], room: int) -> list[tuple[Entry, int]]:
    queue = []
    turns: Counter[tuple[int, str, bool]] = Counter()
    # Of what was said the latest matters most, and of what is to do, the next.
    todos = [entry for entry in entries if entry.section == "to-do"]
    ordered = [*(entry for entry in reversed(entries) if entry.section != "to-do"), *todos]
    for entry in ordered:
        for index, rank in enumerate(entry.ranks()):
            lane = (rank, "" if rank == RULE else entry.section, index == 0 or rank == RULE)
            turn = turns[lane]
            turns[lane] += 1
            if rank == RULE and 2 * turn >= room:
                queue.append((ESSENTIAL, 1 + turn, entry, index))
            else:
                queue.append((rank, turn, entry, index))
    queue.sort(key=lambda item: (item[0], item[1], not item[2].may_hold_rules))
    return [(entry, index) for _, _, entry, index in queue]


def _break_up(text: str) -> list[str]:
    lines = [""]
    for sentence in split_sentences(text):
        for part in [sentence] if len(sentence) <= _LINE_CHARS else wrap(sentence, _LINE_CHARS):
            if not lines[-1]:
                lines[-1] = part
            elif len(lines[-1]) + len(part) < _LINE_CHARS:
                lines[-1] += f"\n{part}"
            else:
                lines.append(part)
    return lines
