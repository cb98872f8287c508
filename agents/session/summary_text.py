"""A summary as lines of text for a model's prompt."""

import json
from collections.abc import Sequence

from relevo.schemas.outcome import Claim, Error, Observation
from relevo.schemas.summary import Summary
from relevo.schemas.text import one_line

MAX_LINES = 30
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
    *(f"{label}: " for label in (*_EFFECT_WORDS.values(), "Goal", "Constraint", "Last error", "Not shown")),
)


def is_summary_line(line: str) -> bool:
    return line.startswith(_LINE_STARTS)


def with_text(summary: Summary, notes: Sequence[str] = ()) -> Summary:
    """Fills in `text`: the constraints in full, and as much of the rest as fits, shared fairly among its sections.

    `notes` are lines to go under the goal.
    """
    top = [f"Goal: {one_line(summary.goal, _MAX_TEXT_CHARS)}"] if summary.goal else []
    top += notes
    bottom = [_error_line(summary.last_error)] if summary.last_error else []
    effects = sorted(summary.effects, key=lambda effect: effect.status != "done")
    sizes = {
        "confirmed": len(summary.confirmed),
        "unverified": len(summary.hypotheses),
        "discarded": len(summary.discarded),
        "pending": len(summary.pending),
        "effects": len(effects),
    }
    shown = _share(sizes, MAX_LINES - len(top) - len(bottom))
    # Observations get only the lines that are left, and one of those may have to count them.
    room = MAX_LINES - len(top) - len(bottom) - sum(sizes.values())
    sizes = sizes | {"seen": len(summary.observations)}
    shown = shown | {"seen": sizes["seen"] if sizes["seen"] <= room else max(0, room - 1)}
    if room == 0:
        sizes["seen"] = 0
    # Of what is known the latest matters most, and of what is to do, the next.
    skip = {name: sizes[name] - shown[name] for name in sizes}
    lines = [*top, *(f"Constraint: {one_line(text)}" for text in summary.constraints)]
    for claim in summary.confirmed[skip["confirmed"] :]:
        lines.append(_claim_line(summary, claim))
    lines += [_claim_line(summary, claim) for claim in summary.hypotheses[skip["unverified"] :]]
    for item in summary.discarded[skip["discarded"] :]:
        was = f' (was: "{one_line(item.text, _MAX_TEXT_CHARS)}")' if item.text else ""
        lines.append(_line("Discarded", item.key, item.reason) + was)
    lines += [_line("Pending", item.key, item.text) for item in summary.pending[: shown["pending"]]]
    for effect in effects[skip["effects"] :]:
        lines.append(one_line(f"{_EFFECT_WORDS[effect.status]}: {effect.tool} by {effect.task}", _MAX_TEXT_CHARS))
    lines += map(_seen_line, summary.observations[skip["seen"] :][: shown["seen"]])
    lines += bottom
    if any(skip.values()):
        lines.append("Not shown: " + ", ".join(f"{number} {name}" for name, number in skip.items() if number))
    summary.text = "\n".join(lines)
    return summary


def _share(sizes: dict[str, int], room: int) -> dict[str, int]:
    """How many lines each section gets. What a small section leaves of its equal share goes to the larger ones."""
    if sum(sizes.values()) <= room:
        return sizes
    room -= 1  # For the line that counts the rest.
    shown = {}
    for place, name in enumerate(sorted(sizes, key=sizes.__getitem__)):
        shown[name] = min(sizes[name], room // (len(sizes) - place))
        room -= shown[name]
    return shown


def _claim_line(summary: Summary, claim: Claim) -> str:
    line = _line(_LABELS[claim.kind], claim.key, claim.text)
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
