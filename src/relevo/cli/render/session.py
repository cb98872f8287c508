"""Prints a store's sessions, and what a flag did to them."""

import shlex

from relevo.cli.render.run import show_outcome
from relevo.cli.render.terminal import COLOURS, Span, echo, say, show_omitted
from relevo.schemas.duration import format_duration
from relevo.schemas.store import ClaimView, Detail, Flagged, Overview, SessionView
from relevo.schemas.text import count, one_line

_MAX_NAME_COLUMN = 30
_MAX_LISTED = 20
_KINDS = {"finding": ("confirmed", "green"), "hypothesis": ("unverified", "yellow"), "decision": ("decided", "green")}


def show_overview(overview: Overview, store: str) -> None:
    world = "a simulated run" if overview.simulated else "a real run"
    going = ", going on now" if overview.running else ""
    say((store, "bold"), (f"  {world}{going}, {count(len(overview.sessions), 'session')}", "dim"))
    width = min(max(len(name) for name in ["SESSION", *(view.name for view in overview.sessions)]), _MAX_NAME_COLUMN)
    echo()
    say(prefix=(f"{'SESSION':{width}}  {'AGE':>7}  {'TOKENS':>7}  CONTEXT", "dim"))
    for view in overview.sessions:
        age = format_duration(view.age // 1)
        figures = f"{view.name:{width}}  {age:>7}  {view.context_tokens:>7,}  "
        say(*_verdict(view), prefix=figures, hang=" " * (width + 20))
    for effect in overview.unsettled:
        echo()
        say((f"{effect.status.capitalize()} effect", "red"), f" {effect.tool} in {effect.task}: {effect.reason}.")
        say(("Settle it by adding --happened or --not-happened to:", "dim"))
        # Unwrapped, to be pasted.
        echo("  " + one_line(shlex.join(["relevo", "session", "resolve", effect.key, "--store", store])))


def show_detail(detail: Detail) -> None:
    fork = f"a fork of {detail.parent}, " if detail.parent else ""
    size = count(detail.context_tokens, "token")
    say((detail.name, "bold"), (f"  {fork}idle for {format_duration(detail.age // 1)}, {size}", "dim"))
    say(*_verdict(detail), prefix=("Context  ", "bold"))
    if detail.sources:
        say(", ".join(detail.sources), prefix=("Sources  ", "bold"))
    if detail.claims:
        echo()
        say(("Claims", "bold"))
    for claim in detail.claims:
        _show_claim(claim)
    if detail.outcomes:
        echo()
        say(("How its tasks last ended", "bold"))
    for outcome in detail.outcomes:
        show_outcome(outcome)


def show_flagged(flagged: Flagged) -> None:
    for flag in flagged.flags:
        say(f"Recorded that {flag}")
    for claim in flagged.retracted[:_MAX_LISTED]:
        _show_claim(claim)
    show_omitted(len(flagged.retracted), _MAX_LISTED)
    if not flagged.retracted:
        say(("No standing claim rested on that.", "dim"))
    if names := flagged.invalidated:
        more = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
        say(f"No longer fit to resume: {', '.join(names[:_MAX_LISTED])}{more}")


def _verdict(view: SessionView) -> list[Span]:
    if view.lost:
        return [("a branch that lost", "dim")]
    running = ("running, ", "cyan") if view.running else ""
    if view.valid:
        return [running, ("valid", "green")]
    causes = "; ".join(reason.detail for reason in view.decision.reasons)
    return [running, ("invalid", COLOURS[view.decision.action]), f": {causes}"]


def _show_claim(claim: ClaimView) -> None:
    word, colour = _KINDS[claim.kind] if claim.state == "valid" else (claim.state, "red")
    reason = f" ({claim.reason})" if claim.reason else ""
    say((claim.key, "bold"), f": {claim.text}" if claim.text else "", (reason, "dim"), prefix=(f"  {word:<12}", colour))
