"""A summary as lines of text for a model's prompt.

The goal, constraints, last error and refreshes are always there. If the rest does not fit, it is taken in this order:

1. One line of each section, and every effect that is unknown or under way.
2. Decisions, and the lines of important keys.
3. The other claims, discarded premises, pending work, effects and failed calls.
4. Observations.

Within a rank the sections take turns, so a long one cannot crowd out a short one. Decisions have a turn of their own.
"""

import json
from collections.abc import Container, Sequence

from relevo.agents.session.claims import MAX_LINES, StandingClaims
from relevo.agents.session.line_fitter import Bid, fit_lines
from relevo.schemas.outcome import Claim, Error, FailedCall, Observation
from relevo.schemas.summary import Discarded, Effect, Pending, Summary
from relevo.schemas.text import one_line

Item = Claim | Discarded | Pending | Effect | FailedCall | Observation

_FIRST, _URGENT, _IMPORTANT, _ORDINARY = range(4)
_MAX_TEXT_CHARS = 400
_MAX_KEY_CHARS = 120
_LABELS = {"finding": "Confirmed", "decision": "Decided", "hypothesis": "Unverified"}
_EFFECT_WORDS = {
    "done": "Done, do not repeat",
    "running": "Under way, do not repeat",
    "unknown": "Unknown whether done, do not repeat",
}
_LINE_STARTS = (
    *(f"{label} [" for label in (*_LABELS.values(), "Discarded", "Pending", "Seen")),
    *(f"{label}: " for label in (*_EFFECT_WORDS.values(), "Goal", "Constraint", "Failed", "Last error", "Not shown")),
)


def is_summary_line(line: str) -> bool:
    return line.startswith(_LINE_STARTS)


def with_text(summary: Summary, claims: StandingClaims, refreshed: Sequence[Observation] = ()) -> Summary:
    """Fills in the `text` of a summary that lists these claims. `refreshed` ends the text."""
    top = [f"Goal: {one_line(summary.goal, _MAX_TEXT_CHARS)}"] if summary.goal else []
    bottom = [_error_line(summary.last_error)] if summary.last_error else []
    bottom += map(_seen_line, refreshed)
    error = summary.last_error
    sections: dict[str, Sequence[Item]] = {
        "confirmed": summary.confirmed,
        "unverified": summary.hypotheses,
        "discarded": summary.discarded,
        "pending": summary.pending,
        "effects": sorted(summary.effects, key=lambda effect: effect.status != "done"),
        "failed": [call for call in summary.failed_calls if not (error and error.blames(call))],
    }
    room = MAX_LINES - len(top) - len(bottom)
    spare = room - sum(map(len, sections.values()))
    shown = dict(sections)
    if spare < 0:
        shown["confirmed"], shown["unverified"] = claims.shortlists
        shown = _most_important(shown, room - 1, claims.important)  # One line counts the rest.
    if spare != 0:  # With no line to count them in, observations go unmentioned.
        sections["seen"] = summary.observations
        shown["seen"] = _latest(summary.observations, spare)

    lines = [*top, *(f"Constraint: {one_line(text)}" for text in summary.constraints)]
    lines += [_item_line(summary, item, claims) for items in shown.values() for item in items]
    lines += bottom
    cut = [f"{len(items) - len(shown[name])} {name}" for name, items in sections.items() if items != shown[name]]
    if cut:
        lines.append(f"Not shown: {', '.join(cut)}")
    summary.text = "\n".join(lines)
    summary.observations = [*summary.observations, *refreshed]
    return summary


def _latest(observations: list[Observation], room: int) -> list[Observation]:
    if len(observations) <= room:
        return observations
    return observations[len(observations) - max(0, room - 1) :]


def _most_important(
    sections: dict[str, Sequence[Item]], room: int, important: Container[str]
) -> dict[str, Sequence[Item]]:
    """The `room` items that matter most. Each section keeps its order."""
    bids: dict[tuple[str, int], Bid] = {}
    for name, items in sorted(sections.items()):
        # Of what is known the latest matters most, and of what is to do, the next.
        places = range(len(items)) if name == "pending" else reversed(range(len(items)))
        own = {(name, place): _bid(name, items[place], important) for place in places}
        if own:
            own[min(own, key=lambda key: own[key].rank)] = Bid(_FIRST, name)  # Every section keeps a line.
        bids |= own
    chosen = sorted(fit_lines(bids, room))
    return {name: [items[place] for owner, place in chosen if owner == name] for name, items in sections.items()}


def _bid(section: str, item: Item, important: Container[str]) -> Bid:
    if type(item) is Claim and item.kind == "decision":
        return Bid(_IMPORTANT, "decisions")
    if type(item) is Claim or type(item) is Pending or type(item) is Discarded:
        return Bid(_IMPORTANT if item.key in important else _ORDINARY, section)
    return Bid(_URGENT if type(item) is Effect and item.status != "done" else _ORDINARY, section)


def _item_line(summary: Summary, item: Item, claims: StandingClaims) -> str:
    if isinstance(item, Claim):
        return _claim_line(summary, item, claims)
    if isinstance(item, Discarded):
        return _discarded_line(item, claims)
    if isinstance(item, Pending):
        return _line("Pending", item.key, item.text)
    if isinstance(item, Effect):
        return _effect_line(item)
    if isinstance(item, FailedCall):
        return one_line(f"Failed: {item}", _MAX_TEXT_CHARS)
    return _seen_line(item)


def _discarded_line(item: Discarded, claims: StandingClaims) -> str:
    """It does not quote the claim, since a model that reads a claim tends to repeat it."""
    line = _line("Discarded", item.key, item.reason)
    if item.key in claims.keys:
        if item.task and (item.task, item.key) not in claims.records:
            return f"{line} (this was the answer of {one_line(item.task, _MAX_KEY_CHARS)} only)"
        return f"{line} (this was an earlier answer, which has been replaced)"
    return line


def _effect_line(effect: Effect) -> str:
    line = one_line(f"{_EFFECT_WORDS[effect.status]}: {effect.tool} by {effect.task}", _MAX_TEXT_CHARS)
    return f"{line} ({one_line(effect.label or effect.key, _MAX_TEXT_CHARS)})"


def _claim_line(summary: Summary, claim: Claim, claims: StandingClaims) -> str:
    line = _line(_LABELS[claim.kind], claim.key, claim.text)
    if claims.keys[claim.key] > 1:
        line += f" (from {one_line(claim.task, _MAX_KEY_CHARS)})"
    if claim.key in summary.before_edit:
        return f"{line} (from before the edit of {one_line(summary.before_edit[claim.key], _MAX_KEY_CHARS)})"
    return line


def _seen_line(seen: Observation) -> str:
    """The result is quoted as JSON, which keeps its lines apart and keeps it from passing for a line of ours."""
    arguments = "" if seen.arguments in (None, "{}", "[]") else f" {seen.arguments}"
    return one_line(f"Seen [{seen.tool}{arguments}] {json.dumps(seen.result, ensure_ascii=False)}")


def _line(label: str, key: str, text: str) -> str:
    return f"{label} [{one_line(key, _MAX_KEY_CHARS)}] {one_line(text, _MAX_TEXT_CHARS)}".rstrip()


def _error_line(error: Error) -> str:
    return one_line(f"Last error: {error.kind} while {error.attempted}: {error.message}", _MAX_TEXT_CHARS)
