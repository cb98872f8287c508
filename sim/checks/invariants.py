"""What must hold of every run, whatever fails in it.

Each check reads the journal as a witness would, and trusts nothing that the coordinator worked out from it. The
last invariant, `terminates`, is the event loop's to judge.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import filterfalse, islice
from operator import attrgetter

from relevo.agents.state import (
    Briefed,
    Call,
    ClaimRecord,
    Declared,
    Ended,
    Entry,
    Flag,
    Group,
    Journal,
    Resolved,
    Returned,
    Settled,
    Started,
)
from relevo.schemas.outcome import Claim
from relevo.schemas.run import Run, Violation
from relevo.schemas.settings import ancestry
from relevo.sim.checks.reference_model import ReferenceModel

_MAX_REPORTED = 10
_content = attrgetter("task", "key", "text")


def never_silent(journal: Journal, run: Run) -> Iterator[str]:
    """Every attempt has exactly one outcome, which has an error unless it is complete and has all it expects."""
    endings = Counter([(ended.outcome.task, ended.outcome.attempt) for ended in journal.of(Ended)])
    for started in journal.of(Started):
        if (number := endings[started.task, started.attempt]) != 1:
            yield f"attempt {started.attempt} of {started.task} has {number} outcomes"
    known = {claim.key for claim in journal.of(ClaimRecord)} | {flag.target for flag in journal.of(Flag)}
    known |= {item.key for item in run.summary.discarded}
    expects = {}
    for record in journal.of_any(Declared, Ended):
        if isinstance(record, Declared):
            expects[record.task] = record.expects
        elif isinstance(record, Ended):
            outcome = record.outcome
            if (outcome.status == "complete") != (outcome.error is None):
                yield f"attempt {outcome.attempt} of {outcome.task} is {outcome.status}, with error {outcome.error}"
            elif outcome.error is None and not known.issuperset(expects[outcome.task]):
                yield f"attempt {outcome.attempt} of {outcome.task} is complete without all that it expects"


def nothing_lost(journal: Journal, run: Run) -> Iterator[str]:
    """An outcome has each standing claim of its task and subtasks, and the summary each one on the main line."""
    reference, has_flags = ReferenceModel(), bool(journal.of(Flag))
    latest: defaultdict[str, dict[str, ClaimRecord]] = defaultdict(dict)
    below: defaultdict[str, dict[str, None]] = defaultdict(dict)
    off_line = {spec.task for spec in journal.of(Declared) if spec.branch}

    def missing(tasks: list[str], claims: list[Claim], excluded: set[str]) -> Iterator[ClaimRecord]:
        if claims and not claims[0].task:
            return  # An outcome in a store of format 1 or 2 has only one claim under a key.
        shown = set(map(_content, claims))
        for task in tasks:
            tasks += filterfalse(excluded.__contains__, below.get(task, ()))
            if not shown.issuperset(map(_content, latest[task].values())):
                yield from (c for c in latest[task].values() if _content(c) not in shown and c not in reference.invalid)

    losers: set[str] = set()
    for record in journal.records if has_flags else journal.of_any(Declared, ClaimRecord, Settled, Ended):
        if has_flags:
            reference.apply(record)
        if type(record) is ClaimRecord:
            latest[record.task][record.key] = record
        elif type(record) is Ended:
            outcome = record.outcome
            for claim in missing([outcome.task], outcome.confirmed + outcome.hypotheses, losers):
                yield f"the outcome of {outcome.task} lacks {claim.key}, which {claim.task} had recorded"
        elif type(record) is Declared:
            below[record.task.rpartition("/")[0]][record.task] = None
        elif type(record) is Settled:
            losers.update(record.losers)
            losers.discard(record.winner)
            off_line.update(record.losers)
            off_line.discard(record.winner)
    for claim in missing([""], run.summary.confirmed + run.summary.hypotheses, off_line):
        yield f"the summary lacks {claim.key}, which {claim.task} had recorded"


def nothing_stale(journal: Journal, run: Run) -> Iterator[str]:
    """The summary shows no claim that a flag has reached."""
    if not journal.of(Flag):
        return
    reference = ReferenceModel()
    for record in journal.records:
        reference.apply(record)
    valid = {_content(c) for c in journal.of(ClaimRecord) if c not in reference.invalid}
    causes = {claim.key: reference.invalid[claim] for claim in journal.of(ClaimRecord) if claim in reference.invalid}
    for shown in run.summary.confirmed + run.summary.hypotheses:
        if _content(shown) not in valid:
            yield f"the summary shows {shown.key}, though it relies on {causes[shown.key]}"


def no_orphans(journal: Journal, run: Run) -> Iterator[str]:
    """No call or subtask outlives the attempt that began it."""
    returned_at = {returned.call: returned.id for returned in journal.of(Returned)}
    ended_at = {(ended.outcome.task, ended.outcome.attempt): ended.id for ended in journal.of(Ended)}
    never = len(journal.records)
    for call in journal.of(Call):
        if returned_at.get(call, never) > ended_at.get((call.task, call.attempt), never):
            yield f"{call.tool} was still running after attempt {call.attempt} of {call.task} had ended"
    ends: dict[str, int] = {}
    for started in journal.of(Started):
        ends[started.task] = ended_at.get((started.task, started.attempt), never)
        if ends[started.task] > ends.get(started.task.rpartition("/")[0], never):
            yield f"{started.task} was still running after its parent had ended"


def no_poisoned_context(journal: Journal, run: Run) -> Iterator[str]:
    """No attempt starts from a context that holds what a flag has retracted."""
    reference = ReferenceModel()
    for record in journal.records if journal.of(Flag) else ():
        reference.apply(record)
        if isinstance(record, Started) and (cause := reference.invalid.get(record.session)):
            yield f"attempt {record.attempt} of {record.task} started from a context that still relies on {cause}"


def forks_isolated(journal: Journal, run: Run) -> Iterator[str]:
    """What is claimed in a fork reaches no context outside it, nor the summary, unless that branch has won."""
    branches = {spec.task for spec in journal.of(Declared) if spec.branch}
    if not branches:
        return
    apart = {spec.task for spec in journal.of(Declared) if spec.branch and spec.session == spec.task}
    origins: defaultdict[Entry, set[str]] = defaultdict(set)
    for record in journal.of_any(ClaimRecord, Group, Briefed, Settled):
        if isinstance(record, Settled):
            apart.discard(record.winner)
            branches.discard(record.winner)
        elif isinstance(record, Group):
            origins[record] = set().union(*(origins[entry] for entry in record.because)) & apart
        elif isinstance(record, ClaimRecord | Briefed):
            if isinstance(record, ClaimRecord):
                origins[record] = apart.intersection(ancestry(record.task))
            came_from = origins[record if isinstance(record, ClaimRecord) else record.group] & apart
            if record.session and (leaks := came_from.difference(ancestry(record.session.name))):
                yield f"session {record.session.name} holds a claim from the branch {min(leaks)}"
    on_main_line = {claim.key for claim in journal.of(ClaimRecord) if branches.isdisjoint(ancestry(claim.task))}
    for shown in run.summary.confirmed + run.summary.hypotheses:
        if shown.key not in on_main_line:
            yield f"the summary holds {shown.key}, from a branch that did not win"


def effects_once(journal: Journal, run: Run) -> Iterator[str]:
    """An effect runs again only when it is known not to have happened."""
    may_have_run: set[str | None] = set()
    has_effects = any(map(attrgetter("effect"), journal.of(Call)))
    for record in journal.of_any(Call, Returned, Resolved) if has_effects else ():
        match record:
            case Call(effect=str(key), replayed=False):
                if key in may_have_run:
                    yield f"{record.task} ran the effect {record.tool} again in attempt {record.attempt}"
                may_have_run.add(key)
            case Returned(error="rate_limit" | "denied", may_have_run=False) | Returned(never_ran=True):
                may_have_run.discard(record.call.effect)
            case Resolved(happened=False):
                may_have_run.discard(record.effect)


_CHECKS: list[Callable[[Journal, Run], Iterator[str]]] = [
    never_silent,
    nothing_lost,
    nothing_stale,
    no_orphans,
    no_poisoned_context,
    forks_isolated,
    effects_once,
]


def check_invariants(journal: Journal, run: Run) -> list[Violation]:
    """The first few violations of each invariant."""
    return [
        Violation(invariant=invariant.__name__, detail=detail)
        for invariant in _CHECKS
        for detail in islice(invariant(journal, run), _MAX_REPORTED)
    ]
