"""The summary: derived from the ledger, so it can neither fail nor invent."""

from collections.abc import Iterable, Iterator, Sequence

from relevo.agents.state.ledger import explain, public
from relevo.agents.state.records import Claim, Session
from relevo.agents.state.sessions import claims_in
from relevo.agents.state.state import State
from relevo.agents.state.tasks import Job
from relevo.schemas.outcome import Error
from relevo.schemas.summary import Pending, Summary
from relevo.schemas.text import one_line

MAX_LINES = 30
_MAX_TEXT_CHARS = 400
_MAX_KEY_CHARS = 120
_EFFECT_WORDS = {
    "done": "Done, do not repeat",
    "running": "Under way, do not repeat",
    "unknown": "Unknown whether done, do not repeat",
}


def summarize_run(state: State, jobs: Sequence[Job]) -> Summary:
    """What the main line holds, after the given top-level tasks."""
    claims = [claim for job in jobs for member in job.family() for claim in member.claims.values()]
    errors = [job.outcome.error for job in jobs if job.outcome and job.outcome.error]
    return _summarize(state, claims, jobs, "", errors[-1] if errors else None)


def summarize_session(state: State, session: Session, jobs: Sequence[Job]) -> Summary:
    """What an agent in `session` may rely on, and what is left of its tasks and of those that they come after."""
    related, seen = list(jobs), set(jobs)
    for job in related:
        earlier = [other for path in job.terms.after if (other := state.progress.jobs[path]) not in seen]
        seen.update(earlier)
        related += earlier
    last = jobs[-1] if jobs else None
    error = last.outcome.error if last and last.outcome else None
    return _summarize(state, claims_in(session), related, last.line if last else "", error)


def _summarize(state: State, claims: Iterable[Claim], jobs: Sequence[Job], line: str, error: Error | None) -> Summary:
    held: dict[str, Claim] = {}
    for claim in claims:
        old = held.get(claim.key)
        if not claim.retractions and (old is None or _outranks(claim, old)):
            held[claim.key] = claim
    everyone = [member for job in jobs for member in job.family(open_branches=True, lost_branches=True)]
    effects = {key: e for job in everyone for key, e in state.effects.by_task.get(job.path, {}).items()}
    pending = {item.key: item for job in jobs for item in _pending(state, job, held, line)}
    return with_text(
        Summary(
            goal=state.goal,
            constraints=state.ledger.constraints,
            confirmed=[claim.public or public(claim) for claim in held.values() if claim.kind != "hypothesis"],
            hypotheses=[public(claim) for claim in held.values() if claim.kind == "hypothesis"],
            discarded=list(state.ledger.all_discarded(line)),
            pending=list(pending.values()),
            effects=[effect.public() for effect in effects.values() if effect.status != "not_done"],
            last_error=error,
        )
    )


def _outranks(claim: Claim, old: Claim) -> bool:
    """The newer claim under a key wins, except that one task's guess does not displace another's finding."""
    if claim.task != old.task and (claim.kind == "hypothesis") != (old.kind == "hypothesis"):
        return old.kind == "hypothesis"
    return claim.id > old.id


def _pending(state: State, job: Job, held: dict[str, Claim], line: str) -> Iterator[Pending]:
    missing: dict[str, str] = {}
    for member in job.family():
        missing |= {key: f"not yet reached by {member.path}" for key in member.terms.expects if key not in held}
        for claim in member.stale_claims():
            missing[claim.key] = f"check again; it {explain(claim.retractions[0], claim.key)}"
    keys = [key for key in missing if key not in held and not state.ledger.discarded(key, line)]
    yield from (Pending(key=key, text=missing[key]) for key in keys)
    if not keys and not job.running and not job.is_complete:
        yield Pending(key=job.path, text="this task has not finished")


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
    # Of what is known the latest matters most, and of what is to do, the next.
    skip = {name: sizes[name] - shown[name] for name in sizes}
    lines = [*top, *(f"Constraint: {one_line(text)}" for text in summary.constraints)]
    for claim in summary.confirmed[skip["confirmed"] :]:
        lines.append(_line("Decided" if claim.kind == "decision" else "Confirmed", claim.key, claim.text))
    lines += [_line("Unverified", claim.key, claim.text) for claim in summary.hypotheses[skip["unverified"] :]]
    for item in summary.discarded[skip["discarded"] :]:
        was = f' (was: "{one_line(item.text, _MAX_TEXT_CHARS)}")' if item.text else ""
        lines.append(_line("Discarded", item.key, item.reason) + was)
    lines += [_line("Pending", item.key, item.text) for item in summary.pending[: shown["pending"]]]
    for effect in effects[skip["effects"] :]:
        lines.append(one_line(f"{_EFFECT_WORDS[effect.status]}: {effect.tool} by {effect.task}", _MAX_TEXT_CHARS))
    lines += bottom
    if any(skip.values()):
        lines.append("Not shown: " + ", ".join(f"{number} {name}" for name, number in skip.items() if number))
    summary.text = "\n".join(lines)
    return summary


def _share(sizes: dict[str, int], room: int) -> dict[str, int]:
    if sum(sizes.values()) <= room:
        return sizes
    room -= 1  # For the line that counts the rest.
    shown = {}
    for place, name in enumerate(sorted(sizes, key=sizes.__getitem__)):
        shown[name] = min(sizes[name], room // (len(sizes) - place))
        room -= shown[name]
    return shown


def _line(label: str, key: str, text: str) -> str:
    return f"{label} [{one_line(key, _MAX_KEY_CHARS)}] {one_line(text, _MAX_TEXT_CHARS)}".rstrip()


def _error_line(error: Error) -> str:
    return one_line(f"Last error: {error.kind} while {error.attempted}: {error.message}", _MAX_TEXT_CHARS)
