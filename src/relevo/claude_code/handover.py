"""The hand-over: what a new session needs, in a given number of lines.

It tells the end of the conversation in order, and then the state of the files and the open work. Each item is one
line. If they do not all fit, what is open or recent goes before what is settled, and the rest is counted.
After a rewind the session still holds all up to the cut, so it is told only what came later.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from relevo.agents.session.line_fitter import Bid, fit_lines
from relevo.claude_code.findings import Findings, as_claim, shown
from relevo.claude_code.remarks import Remark, may_say
from relevo.claude_code.user_words import MID_TURN, PLAN, REQUEST, REWOUND, Statement
from relevo.schemas.secrets import scrub_text
from relevo.schemas.summary import Discarded, Pending, Summary
from relevo.schemas.text import count, encodable, first_few, one_line

DEFAULT_LINES = 30
_FIRST, _ESSENTIAL, _WANTED, _OPTIONAL = range(4)
_MAX_BYTES = 110_000
"""The text is passed as one argument of a command, and Linux allows 128 KiB."""
_WHOLE_CHARS = 25_000
_SETTLED_CHARS = 1500
"""A settled request that is longer is mostly a pasted log or file."""
_BRIEF_CHARS = 600
_MAX_NAME_CHARS = 120
_MAX_FILE_LINES = 5
_MAX_FILES_LISTED = 15
_RECENT = 5
"""How many requests are recent."""
_RULE = re.compile(
    r"(?:^|[.!?,;:]\s|\s-\s)[\s\d.*>-]{0,8}(?:(?:and|but|also|please|you|we|should) ){0,3}"
    r"((?:never(?! mind)|always|must(?: not|n.t)|do(?: not|n.t) ever|from now on|whatever you do|under no circ)[^\n]*?)"
    r"(?=[.!?](?:\s|$)|$)",
    re.IGNORECASE | re.MULTILINE,
)
"""A standing rule, such as "Never push to main". Finding one only keeps a request longer, and never hides anything."""
_AFTER_A_REWIND = (
    f"{REWOUND}later turns were cut from this conversation, since they held stale or wrong text. The files were not "
    "rolled back. This is what came after the cut. Say briefly where the work stands, and wait for me."
)


@dataclass(slots=True, eq=False)
class _Item:
    """One line. `section` is what it is counted as, if it does not fit."""

    section: str
    text: str
    rank: int
    position: int = 0


def hand_over(findings: Findings, lines: int, after: int = 0, already_run: Sequence[str] = ()) -> Summary:
    """For a rewind, `after` is the position of the cut, and `already_run` has the calls that came later."""
    saved, activity = findings.saved, findings.saved.activity
    todos = enumerate(activity.todos.open(), 1)
    open_work = {
        "to-do": [Pending(key=f"todo {number}", text=encodable(scrub_text(text))) for number, text in todos],
        "unfinished subagent": [
            Pending(key=outcome.task, text=f"this subagent never finished ({outcome.error.kind})")
            for outcome in findings.unfinished
            if outcome.error
        ],
        "changed file": [
            Pending(key=encodable(file.name), text=f"changed since it was seen: {file.why}") for file in saved.changed
        ],
    }
    said = activity.user_words.all()
    goal = _goal(findings) or _latest_request(said, findings)
    summary = Summary(
        goal=shown(goal.text, _SETTLED_CHARS) if goal else "",
        confirmed=[as_claim(file) for file in saved.files if file.status == "same"],
        hypotheses=[*findings.salvaged, *findings.remarks.values()],
        discarded=[
            Discarded(key=f"refuted {number}", text=shown(text, _WHOLE_CHARS), reason="the user knows it to be wrong")
            for number, text in enumerate(findings.refuted, 1)
        ],
        pending=[item for items in open_work.values() for item in items],
        last_error=findings.last_error,
    )
    said = [statement for statement in said if statement.position > after]
    offered = _worth_offering(said, lines)
    talk = sorted([*_user_items(offered, findings), *_remark_items(findings, after)], key=lambda each: each.position)
    items = [*talk, *_file_items(findings, after), *_open_items(summary, open_work)]
    if after:
        calls = shown("; ".join(reversed(already_run)), 2 * _SETTLED_CHARS)
        items.insert(0, _Item("note", _AFTER_A_REWIND, _FIRST))
        if calls:
            label = f"Already run ({count(len(already_run), 'call')}, the latest first)"
            items.append(_Item("list of calls", f"{label}: {calls}", _ESSENTIAL))
    older_remarks = 0 if after else activity.remarks.total - len(activity.remarks.kept)
    left_out = Counter(request=len(said) - len(offered), remark=older_remarks)
    summary.text = _fit(items, list(_closing(findings)), lines, left_out)
    return summary


def _fit(items: list[_Item], closing: list[str], lines: int, left_out: Counter[str]) -> str:
    # Of what was said the latest matters most, and of what is to do, the next.
    by_need = sorted(items, key=lambda item: (item.section != "rule", -item.position))
    room = lines - len(closing)
    room -= len(items) > room or bool(+left_out)  # One line counts the rest.
    chosen, size = set(), 0
    for item in fit_lines({item: Bid(item.rank, item.section) for item in by_need}, room):
        if size + len(item.text.encode()) < _MAX_BYTES:
            size += len(item.text.encode()) + 1
            chosen.add(item)
    left_out += Counter("request" if item.section == "rule" else item.section for item in items if item not in chosen)
    if left_out:
        closing.append(f"Not shown: {', '.join(count(number, section) for section, number in left_out.items())}")
    return "\n".join([*(item.text for item in items if item in chosen), *closing])


def _goal(findings: Findings) -> Statement | None:
    """The first request, unless the work has moved on since, or began before this transcript did."""
    words = findings.saved.activity.user_words
    return words.first if words.requests <= _RECENT and findings.saved.history.is_whole else None


def _latest_request(said: Sequence[Statement], findings: Findings) -> Statement | None:
    """A message typed in mid-turn is the latest request only until the agent has ended that turn."""
    answered_at = findings.saved.activity.remarks.answered_at
    for each in reversed(said):
        if each.kind == REQUEST or (each.kind == MID_TURN and each.position > answered_at):
            return each
    return None


def _worth_offering(said: list[Statement], lines: int) -> list[Statement]:
    """Those that could win a line. A very long session has too many to word them all."""
    older, plans = said[:-lines], [each for each in said if each.kind == PLAN]
    rules = [each for each in older if each.kind != PLAN and _RULE.search(each.text)]
    wanted = {*said[:1], *plans[-1:], *rules[-lines:], *said[-lines:]}
    return [each for each in said if each in wanted]


def _user_items(said: list[Statement], findings: Findings) -> Iterator[_Item]:
    activity = findings.saved.activity
    goal, latest = _goal(findings), _latest_request(said, findings)
    plan = next((each for each in reversed(said) if each.kind == PLAN), None)
    open_from = min(activity.remarks.answered_at, latest.position if latest else activity.position)
    questions = _questions(said, findings)
    for each in said:
        label, section, rank = each.kind, "request", _WANTED if each in said[-_RECENT:] else _OPTIONAL
        if each is activity.user_words.first and each.kind == REQUEST:
            label, rank = "Goal" if each is goal else "First request", _WANTED
        # A plan is in the agent's words, so its "never" is no rule of the user's.
        rules = [] if each.kind == PLAN else _RULE.findall(scrub_text(each.text))
        is_whole = each is plan or (each.kind != PLAN and (each is goal or each.position >= open_from))
        if each is latest:
            label, rank = "Goal" if each is goal else "Latest request", _FIRST
        elif rules or is_whole:
            section, rank = "rule" if rules else "plan" if each is plan else section, _ESSENTIAL
        text = shown(each.text, _WHOLE_CHARS if is_whole else _SETTLED_CHARS)
        if hidden := [rule for rule in dict.fromkeys(shown(rule, _BRIEF_CHARS) for rule in rules) if rule not in text]:
            text += f" (the part not shown says: {'; '.join(hidden[:_RECENT])})"
        yield _Item(section, f"{label}: {text}{questions.get(each, '')}", rank, each.position)


def _questions(said: list[Statement], findings: Findings) -> dict[Statement, str]:
    """What each answer was in reply to, unless that is refuted or repeats what a file has lost."""
    # Each is given an empty turn, so that what the agent read does not hide what the user agreed to.
    asked = {each: Remark(each.subject, each.position, turn_start=each.position + 1) for each in said if each.subject}
    stale = findings.stale(list(asked.values()))
    return {
        statement: " (in reply to a question that is withheld)"
        if question in stale or any(may_say(question.text, each) for each in findings.refuted)
        else f' (in reply to "{shown(question.text, _BRIEF_CHARS)}")'
        for statement, question in asked.items()
    }


def _remark_items(findings: Findings, after: int) -> Iterator[_Item]:
    activity = findings.saved.activity
    remarks = [(remark, claim) for remark, claim in findings.remarks.items() if remark.position > after]
    for age, (remark, claim) in enumerate(reversed(remarks)):
        is_current = age == 0 or remark.turn_start == activity.remarks.turn_start
        text = claim.text if is_current else shown(claim.text, _BRIEF_CHARS)
        rank = _ESSENTIAL if age == 0 else _WANTED if is_current or age == 1 else _OPTIONAL
        yield _Item("remark", _line("Unverified", claim.key, text), rank, remark.position)
    end = activity.position + 1
    if activity.remarks.answered_at < activity.remarks.turn_start < activity.position:
        yield _Item("note", "Pending [last turn] the session ended before the agent had finished it", _ESSENTIAL, end)
    for claim in findings.salvaged:
        text = _line("Unverified", claim.key, shown(claim.text, _BRIEF_CHARS))
        yield _Item("subagent's remark", text, _WANTED, end := end + 1)


def _file_items(findings: Findings, after: int) -> Iterator[_Item]:
    files = [file for file in findings.saved.files if file.status == "same" and file.view.last_seen > after]
    if len(files) <= _MAX_FILE_LINES:
        for file in files:
            rank = _WANTED if file.view.is_written else _OPTIONAL
            yield _Item("unchanged file", _line("Confirmed", file.name, as_claim(file).text), rank)
        return
    # A long session reads hundreds of files, which must not crowd out the rest.
    files.sort(key=lambda file: -file.view.last_seen)
    for is_written, state in [(True, "edited, and still as they were left"), (False, "still as seen")]:
        if names := [file.name for file in files if file.view.is_written == is_written]:
            text = _line("Confirmed", count(len(names), "file"), f"{state}: {_listing(names)}")
            yield _Item("file list", text, _ESSENTIAL if is_written else _WANTED)


def _open_items(summary: Summary, open_work: dict[str, list[Pending]]) -> Iterator[_Item]:
    for item in summary.discarded:
        yield _Item("refuted conclusion", _line("Discarded", item.key, f"{item.text} ({item.reason})"), _ESSENTIAL)
    for section, items in open_work.items():
        if section == "changed file" and len(items) > _MAX_FILE_LINES:
            text = f"changed since they were seen: {_listing([each.key for each in items])}"
            items = [Pending(key=count(len(items), "file"), text=text)]
        for number, each in enumerate(items):
            text = _line("Pending", each.key, shown(each.text, _WHOLE_CHARS))
            yield _Item(section, text, _WANTED if number else _ESSENTIAL)
    if error := summary.last_error:
        yield _Item("error", f"Last error: {error.kind} while {error.attempted}: {error.message}", _ESSENTIAL)


def _closing(findings: Findings) -> Iterator[str]:
    saved, remarks = findings.saved, findings.saved.activity.remarks
    if findings.withheld:
        line = f"Withheld: {count(findings.withheld, 'remark')} that may rest on files that have changed"
        if remarks.latest and remarks.latest not in findings.remarks:
            what = "answer to the latest request" if remarks.answered_at > remarks.turn_start else "last"
            line += f". The agent's {what} is among them, so any shown above may be out of date"
        yield line
    names = [file.name for file in saved.changed]
    files = _listing(names) if len(names) <= _MAX_FILE_LINES else "the changed files"
    stale = [f"all that it shows or concludes of {files}"] if names else []
    if any(file.view.revised_at or file.superseded_at for file in saved.files):
        stale.append("reads from before a later edit")
    if findings.refuted:
        stale.append("the discarded conclusions")
    warning = f" Stale in it: {'; '.join(stale)}." if stale else ""
    start = "" if saved.history.is_whole else " It begins with a summary of earlier work, and of what was asked then."
    yield one_line(f"Transcript: {saved.transcript.path} has the rest; search it, as it is long.{start}{warning}")


def _line(label: str, key: str, text: str) -> str:
    return f"{label} [{one_line(key, _MAX_NAME_CHARS)}] {text}"


def _listing(names: Sequence[str]) -> str:
    return ", ".join(one_line(name, _MAX_NAME_CHARS) for name in first_few(names, _MAX_FILES_LISTED))
