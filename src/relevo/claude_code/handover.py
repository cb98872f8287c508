"""The hand-over of a saved session: the core's summary, with all that only a transcript has.

After a rewind, the session still holds all up to the cut, so it is told only what came later.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from relevo.claude_code.importer import ImportedSession
from relevo.claude_code.layout import ESSENTIAL, GOAL, OPTIONAL, WANTED, Entry, fit, is_firm_rule
from relevo.claude_code.requests import REWOUND, Request
from relevo.claude_code.saved_session import SavedSession
from relevo.claude_code.staleness.messages import GAP, Remark
from relevo.schemas.outcome import Outcome
from relevo.schemas.summary import Pending, Summary
from relevo.schemas.text import count, encodable, listed, one_line

_MAX_FILE_LINES = 5
_MAX_KEY_CHARS = 120
_MAX_LISTING_CHARS = 300
_MAX_QUESTION_CHARS = 400
_MAX_COMMANDS = 50
_MIN_REQUESTS_SEARCHED = 500
_TYPED_PLAN = re.compile(r"[^\n]{0,200}\bplan\b[^\n]{0,200}\n.{200}", re.IGNORECASE | re.DOTALL)
_AFTER_A_REWIND = (
    f"{REWOUND}later turns were cut from this conversation, since they held stale or wrong text. The files were not "
    "rolled back. This is what came after the cut. Say briefly where the work stands, and wait for me."
)


class Handover:
    """`summary` has the complete lists, and `text` fits them into lines."""

    def __init__(self, saved: SavedSession, imported: ImportedSession) -> None:
        self._saved = saved
        self._imported = imported
        self._conversation = saved.conversation
        todos = enumerate(saved.conversation.todos.open(), 1)
        self._todos = [Pending(key=f"todo {number}", text=self._todo(text)) for number, text in todos]
        self._subagents = list(map(_as_pending, imported.unfinished))
        self._changed = [
            Pending(key=encodable(file.name), text=f"changed since it was seen: {file.why}") for file in saved.changed
        ]
        self.summary: Summary = imported.session.summary
        # The ledger's own pending list also holds each withheld remark, whose key alone tells a reader nothing.
        self.summary.pending = [*self._todos, *self._subagents, *self._changed]

    def text(self, lines: int, after: int = 0) -> str:
        """`after` is the position of a rewind's cut."""
        requests = [request for request in self._conversation.requests.all() if request.position > after]
        offered = _worth_offering(requests, lines)
        left_out = Counter(request.kind.lower() for request in requests if request not in offered)
        if not after:
            left_out["remark"] = self._conversation.messages.total - len(self._conversation.messages.remarks)
        entries = [
            self._opening(after),
            *self._requests(list(offered), after),
            *self._calls(after),
            *self._files(after),
            *self._remarks(after),
            *self._open_work(),
        ]
        return "\n".join(fit([entry for entry in entries if entry], list(self._closing()), lines, left_out))

    def _todo(self, text: str) -> str:
        blanked = self._imported.blank_out(text)
        return encodable(blanked.replace("\n", " ") if GAP in blanked else text)

    def _opening(self, after: int) -> Entry | None:
        first = self._conversation.requests.first
        if after:
            return Entry("note", REWOUND.strip(), _AFTER_A_REWIND.removeprefix(REWOUND), GOAL)
        if first is None:
            return None
        return Entry("goal", "Goal:", self._wording(first), GOAL, WANTED, may_hold_rules=True)

    def _requests(self, requests: list[Request], after: int) -> Iterator[Entry]:
        first = self._conversation.requests.first
        latest = next((request for request in reversed(requests) if request.kind == "Request"), None)
        plan = next(filter(_is_plan, reversed(requests)), None)
        for request in requests:
            is_goal = first and not after and (request.kind, request.data) == (first.kind, first.data)
            if is_goal and (request is first or not request.replies_to) and (request is not latest or request is first):
                continue
            label = "Latest request:" if request is latest else f"{request.kind}:"
            # An approved plan is in the agent's words, so its "never" is no rule of the user's.
            entry = Entry(request.kind.lower(), label, self._wording(request))
            entry.may_hold_rules = request.kind != "Approved plan"
            if request in (latest, plan):
                entry.section = "plan" if request is plan else "latest request"
                entry.first, entry.rest = ESSENTIAL, WANTED
            yield entry

    def _wording(self, request: Request) -> str:
        if request.kind == "Approved plan":
            return self._imported.blank_out(request.text)
        text = request.text
        if request.images:
            text += f" (with {count(request.images, 'image')}, not shown)"
        if request.subject:
            text += f' (in reply to "{self._imported.blank_out(request.subject)}")'
        if request.replies_to:
            text += f' (in reply to "{self._question(request.replies_to)}")'
        return text

    def _question(self, remark: Remark) -> str:
        """The last question of a message, or else its end, with as much as fits of what led up to that."""
        sentences = remark.sentences
        last = max((index for index, text in enumerate(sentences) if "?" in text), default=len(sentences) - 1)
        question = one_line(self._imported.blank_out(sentences[last]), _MAX_QUESTION_CHARS)
        room = _MAX_QUESTION_CHARS - len(question)
        safe = self._imported.safe_sentences(remark)
        shown = {last: question}
        # The options may come after the question, or before it.
        for indices in (range(last + 1, len(sentences)), reversed(range(last))):
            for index in indices:
                if index in safe:
                    if len(sentences[index]) >= room:
                        break
                    shown[index] = sentences[index]
                    room -= len(sentences[index]) + 1
        return " ".join(shown[index] for index in sorted(shown))

    def _calls(self, after: int) -> Iterator[Entry]:
        """A rewound session has forgotten calls whose effects remain."""
        calls = [text for position, text in self._conversation.timeline.effects if position > after] if after else []
        if calls:
            latest = self._imported.blank_out("; ".join(reversed(calls[-_MAX_COMMANDS:])))
            label = f"Already run ({count(len(calls), 'call')}, the latest first):"
            yield Entry("list of calls", label, latest, ESSENTIAL, WANTED)

    def _files(self, after: int) -> Iterator[Entry]:
        seen = self._conversation.timeline.last_seen
        later = {encodable(file.name) for file in self._saved.files if seen.get(file.path, 0) > after}
        claims = [claim for claim in self.summary.confirmed if not after or claim.key in later]
        written = {encodable(file.name) for file in self._saved.files if file.view.is_written}
        if len(claims) <= _MAX_FILE_LINES:
            for claim in claims:
                rank = WANTED if claim.key in written else OPTIONAL
                yield Entry("unchanged file", _label("Confirmed", claim.key), claim.text, rank)
            return
        # A long session reads hundreds of files, which must not crowd out the rest.
        names = [claim.key for claim in reversed(claims)]
        groups = [
            ("edited, and still as they were left", [name for name in names if name in written], ESSENTIAL),
            ("still as seen", [name for name in names if name not in written], WANTED),
        ]
        for state, group, rank in groups:
            if group:
                label = _label("Confirmed", count(len(group), "file"))
                yield Entry("file list", label, f"{state}: {_listing(group)}", rank)

    def _remarks(self, after: int) -> Iterator[Entry]:
        said_at = self._imported.said_at
        claims = [claim for claim in self.summary.hypotheses if said_at.get(claim.key, after + 1) > after]
        last = next((claim for claim in reversed(claims) if claim.key in said_at), None)
        for claim in claims:
            label = _label("Unverified", claim.key)
            if claim is last:
                yield Entry("conclusion", label, claim.text, ESSENTIAL, WANTED)
            else:
                yield Entry("remark", label, claim.text, OPTIONAL if claim.key in said_at else WANTED)

    def _open_work(self) -> Iterator[Entry]:
        for item in self.summary.discarded:
            yield Entry("refuted conclusion", _label("Discarded", item.key), f"{item.text} ({item.reason})", ESSENTIAL)
        changed = self._changed
        if len(changed) > _MAX_FILE_LINES:
            text = f"changed since they were seen: {_listing([item.key for item in changed])}"
            changed = [Pending(key=count(len(changed), "file"), text=text)]
        sections = {"to-do": self._todos, "unfinished subagent": self._subagents, "changed file": changed}
        for section, items in sections.items():
            for number, pending in enumerate(items):
                yield Entry(section, _label("Pending", pending.key), pending.text, WANTED if number else ESSENTIAL)
        if error := self.summary.last_error:
            yield Entry("error", "Last error:", f"{error.kind} while {error.attempted}: {error.message}", ESSENTIAL)

    def _closing(self) -> Iterator[str]:
        withheld = [count(number, noun) for noun, number in sorted(self._imported.withheld.items())]
        if withheld:
            yield f"Withheld: {listed(withheld)} that may rest on files that have changed"
        files = [file.name for file in (*self._saved.changed, *self._imported.second_hand)]
        stale = []
        if files:
            stale.append(f"all that it shows or concludes of {_listing(list(dict.fromkeys(files)))}")
        if self._conversation.timeline.revised_at:
            stale.append("reads from before a later edit")
        if self.summary.discarded:
            stale.append("the discarded conclusions")
        warning = f" Stale in it: {'; '.join(stale)}." if stale else ""
        yield one_line(f"Transcript: {self._saved.transcript.path} has the rest; search it, as it is long.{warning}")


def _worth_offering(requests: Sequence[Request], lines: int) -> dict[Request, None]:
    """Those that could win a line, in order. A very long session has too many to break them all into lines."""
    rules = [request for request in requests[:-_MIN_REQUESTS_SEARCHED] if is_firm_rule(request.text)]
    plan = next(filter(_is_plan, reversed(requests)), None)
    wanted = {*requests[:1], plan, *rules[-lines:], *requests[-max(lines, _MIN_REQUESTS_SEARCHED) :]}
    return dict.fromkeys(request for request in requests if request in wanted)


def _is_plan(request: Request) -> bool:
    return request.kind == "Approved plan" or _TYPED_PLAN.match(request.text) is not None


def _as_pending(outcome: Outcome) -> Pending:
    assert outcome.error
    # Neither its prompt nor its last words, either of which may quote a file.
    return Pending(key=outcome.task, text=f"this subagent never finished ({outcome.error.kind})")


def _label(word: str, key: str) -> str:
    return f"{word} [{one_line(key, _MAX_KEY_CHARS)}]"


def _listing(names: Sequence[str]) -> str:
    shown: list[str] = []
    for name in names:
        if shown and len(", ".join([*shown, name])) > _MAX_LISTING_CHARS:
            return f"{', '.join(shown)} and {len(names) - len(shown):,} more"
        shown.append(one_line(name, _MAX_LISTING_CHARS))
    return ", ".join(shown)
