"""What each kind of record changes. There is one function for each kind, and no other code changes a fact.

Four kinds make up nine records in ten: `Spent`, `Call`, `Returned` and `ClaimRecord`. Their functions do the common
case themselves, and call out only for what is rare, such as an effect or a run that has had a flag.
"""

from collections.abc import Callable
from copy import copy
from typing import Any

from relevo.agents.state import records
from relevo.agents.state.effects import Effects
from relevo.agents.state.journal import Journal
from relevo.agents.state.ledger import Ledger
from relevo.agents.state.notes import NOTES
from relevo.agents.state.observations import Answered, Observations
from relevo.agents.state.prices import PriceList
from relevo.agents.state.records import MODEL, Call, ClaimRecord, Ended, Flag, Returned, Spent, Started
from relevo.agents.state.sessions import Sessions, SessionState
from relevo.agents.state.tasks import LastFailure, TaskState, TaskTree
from relevo.schemas.world import Model


class Facts:
    """All that follows from the records of a run."""

    def __init__(self, model: Model) -> None:
        self.journal = Journal()
        self.ledger = Ledger()
        self.sessions = Sessions(self.journal, self.ledger, PriceList(model))
        self.effects = Effects(self.ledger)
        self.tasks = TaskTree(self.ledger, self.effects)
        self.observations = Observations(self.ledger)
        self.constraints: dict[str, set[str]] = {}
        """The rules that every summary repeats, each with its givers. A rule holds while anyone gives it."""
        self.giver = ""
        """Who opened the run last, and so gives the next rules: a `Session` by its name, or "" for a coordinator."""
        self.goal = ""
        self.session_goals: dict[str, str] = {}
        """Sessions without a coordinator may share a store, and each has a goal of its own."""
        self.round = 0


def _spend(facts: Facts, spent: Spent) -> None:
    sessions, usage, kind = facts.sessions, spent.usage, spent.kind
    session = sessions.by_record[spent.session]
    session.log.append(spent)
    sent_at = (spent.request or spent).t
    if usage:
        sessions.cost += session.prices.of_usage(usage)
        sessions.tokens_used += usage.input + usage.output
    else:
        sessions.cost += session.modelled_cost(spent, sent_at)
        sessions.tokens_used += spent.tokens if spent.used is None else spent.used
    session.tokens += spent.tokens
    sessions.tokens += spent.tokens + (spent.apart or 0)
    if kind == "refresh" or (spent.request and spent.is_inner):
        return  # It does not renew this session's cache.
    if sent_at > session.cached_at:
        session.cached_at = sent_at
    if usage:
        session.holds_prefix = True
    if kind != "summary":
        session.prefix_cached_at = session.cached_at


def _begin_call(facts: Facts, call: Call) -> None:
    task = facts.tasks.by_path[call.task]
    facts.sessions.by_record[call.session].log.append(call)
    task.in_flight[call] = None
    task.last_failed = ()
    if not call.replayed:
        task.calls += 1
    if call.source is not None:
        facts.ledger.sources.setdefault(call.source, []).append(call)
        if call.version is not None:
            facts.ledger.versions[call.source] = call.version
    if call.effect is not None:
        facts.effects.begin(call.effect, call)


def _end_call(facts: Facts, returned: Returned) -> None:
    call = returned.call
    task, session = facts.tasks.by_path[call.task], facts.sessions.by_record[call.session]
    del task.in_flight[call]
    session.log.append(returned)
    if call.effect is not None:
        _end_effect(facts, task, call.effect, returned)
    if returned.error is not None:
        task.note_failure(returned)
    elif task.failed:
        task.mend_failure(returned)
    if call.source is not None and (returned.error is None or returned.found_no_file):
        session.observations[call.source] = call
        session.entries.append(call)
        if facts.ledger.has_flags:
            facts.ledger.link(session.record, (call,))
            if call.effect is None:  # An edit does not show what else is in its source.
                session.caught_up[call.source] = max(call.id, session.caught_up.get(call.source, 0))
    if returned.error is not None or call.replayed or call.tool == MODEL:
        return
    task.finished.append(call)
    if returned.excerpt is not None:
        session.kept.append(call)
        facts.observations.kept[call] = returned
    if call.inside and call.source is not None:
        facts.observations.note_inner_read(call)


def _end_effect(facts: Facts, task: TaskState, key: str, returned: Returned) -> None:
    call, effect = returned.call, facts.effects.by_key[key]
    if call.source is not None and returned.version is not None:
        facts.ledger.versions[call.source] = returned.version
    if returned.error is None and call.task == effect.call.task:
        task.effects_since_claim.append(effect)
    facts.effects.end(effect, returned)


def _claim(facts: Facts, claim: ClaimRecord) -> None:
    task, ledger, key = facts.tasks.by_path[claim.task], facts.ledger, claim.key
    ledger.claims.setdefault(key, []).append(claim)
    if claim.session:
        session = facts.sessions.by_record[claim.session]
        session.log.append(claim)
        session.entries.append(claim)
        session.claims[key] = claim
    if ledger.has_flags:
        ledger.link_claim(claim)
    old = task.claims.get(key)
    if old and old not in ledger.retractions:
        if old.attempt < claim.attempt and old.kind == claim.kind:
            facts.tasks.repeated_calls += task.calls - task.calls_before_step
        # What a task has superseded must not come back when the newer claim is retracted.
        ledger.link(old, (claim,))
    if claim in ledger.retractions:
        facts.tasks.note_retractions()
    task.claims[key] = claim
    task.calls_before_step = task.calls
    task.last_failed = ()
    while task.effects_since_claim:
        task.effects_since_claim.pop().next_claim = claim


def _start_attempt(facts: Facts, started: Started) -> None:
    task = facts.tasks.by_path[started.task]
    facts.sessions.by_record[started.session].log.append(started)
    task.goal = facts.goal
    task.attempts = started.attempt
    task.running = started
    task.reopened = False
    task.calls_before_step = task.calls
    task.effects_since_claim.clear()
    for key in task.last_failed:
        task.failed.pop(key, None)
    task.last_failed = ()


def _end_attempt(facts: Facts, ended: Ended) -> None:
    outcome, error = ended.outcome, ended.outcome.error
    task = facts.tasks.by_path[outcome.task]
    assert task.running
    session = facts.sessions.by_record[task.running.session]
    session.log.append(ended)
    task.running, task.outcome, task.ended_in = None, outcome, ended.id
    if outcome.answer:
        reads = list(session.observations.values())
        facts.observations.answers[task.path] = Answered(ended.id, session, len(session.entries), reads)
    else:
        facts.observations.answers.pop(task.path, None)
    if ended.interrupted:
        return
    session.replaces = None
    session.history_refused, session.awaits_answer = ended.history_refused, ended.awaits_answer
    if error and error.kind == "overflow" and error.where.task == task.path:
        session.overflowed = True
    if error and not ended.history_refused:
        task.last_failure = LastFailure(ended.t, error.retry_after, task.failures)
        task.failures += 1


def _open_session(facts: Facts, opened: records.SessionOpened) -> None:
    session = facts.sessions.open(opened)
    for call in opened.carried or ():
        _hold(facts, session, call)


def _brief(facts: Facts, briefing: records.Briefed) -> None:
    session = facts.sessions.by_record[briefing.session]
    session.log.append(briefing)
    session.briefings.append(briefing)
    _hold(facts, session, briefing.group)


def _hold(facts: Facts, session: SessionState, entry: records.Entry) -> None:
    session.entries.append(entry)
    if facts.ledger.has_flags:
        facts.ledger.link(session.record, (entry,))


def _group(facts: Facts, group: records.Group) -> None:
    if facts.ledger.has_flags:
        facts.ledger.link(group, group.because)


def _remember(facts: Facts, remembered: records.Remembered) -> None:
    session = facts.sessions.by_record[remembered.session]
    session.log.append(remembered)
    session.history.append(remembered.item)


def _flag(facts: Facts, flag: Flag) -> None:
    ledger, sessions = facts.ledger, facts.sessions
    if not ledger.has_flags:
        ledger.build_index(facts.journal, ((each.record, each.entries) for each in sessions.by_record.values()))
    facts.effects.note_change(flag)  # While the ledger has the version from before.
    ledger.add_flag(flag)
    facts.tasks.note_retractions()
    if flag.kind != "file_changed":
        return
    raiser = facts.tasks.by_path.get(flag.by or "")
    if raiser and raiser.spec.session in sessions.by_name:
        sessions.by_name[raiser.spec.session].caught_up[flag.target] = flag.id
    editor = flag.edit and sessions.by_record[flag.edit.session]
    if editor and flag.target in editor.observations:
        editor.read_before_edit[flag.target] = editor.observations[flag.target]


def _settle(facts: Facts, settled: records.Settled) -> None:
    facts.ledger.join_branch(settled)
    facts.tasks.settle(settled)


def _resolve(facts: Facts, resolved: records.Resolved) -> None:
    facts.effects.resolve(resolved)
    facts.tasks.reopen_after(resolved)


def _show(facts: Facts, shown: records.Shown) -> None:
    kept = facts.observations.kept[shown.call] = copy(facts.observations.kept[shown.call])
    kept.excerpt = shown.excerpt


def _score(facts: Facts, scored: records.Scored) -> None:
    facts.tasks.by_path[scored.task].score = scored.score


def _constrain(facts: Facts, constraint: records.Constraint) -> None:
    givers = facts.constraints.setdefault(constraint.text, set())
    if not constraint.withdrawn:
        givers.add(facts.giver)
    elif constraint.by is None or givers <= {constraint.by}:
        del facts.constraints[constraint.text]
    else:
        givers.discard(constraint.by)


def _begin_round(facts: Facts, began: records.RoundBegan) -> None:
    facts.round = began.number
    if facts.tasks.with_retractions:
        facts.tasks.with_retractions = dict.fromkeys(facts.tasks.gone_stale())


def _begin_run(facts: Facts, began: records.RunBegan) -> None:
    facts.giver = began.name if began.seed is None else ""
    facts.goal = began.goal or facts.goal
    if began.goal and began.seed is None:
        facts.session_goals[began.name] = began.goal


def _amend(facts: Facts, amended: records.Amended) -> None:
    task = facts.tasks.by_path[amended.call.task]
    if amended.error:
        task.note_failure(amended)
    else:
        task.mend_failure(amended)


def _nothing(facts: Facts, record: records.Record) -> None:
    """For a record that only results, traces and judges read."""


FOLD: dict[type[records.Record], Callable[[Facts, Any], None]] = {
    Spent: _spend,
    Call: _begin_call,
    Returned: _end_call,
    records.Amended: _amend,
    ClaimRecord: _claim,
    Started: _start_attempt,
    Ended: _end_attempt,
    Flag: _flag,
    records.SessionOpened: _open_session,
    records.Briefed: _brief,
    records.Group: _group,
    records.Remembered: _remember,
    records.Declared: lambda facts, spec: facts.tasks.declare(spec),
    records.Reopened: lambda facts, reopened: facts.tasks.reopen(facts.tasks.by_path[reopened.task]),
    records.Priced: lambda facts, priced: facts.sessions.reprice(PriceList(priced.model)),
    records.Shown: _show,
    records.Scored: _score,
    records.Settled: _settle,
    records.Resolved: _resolve,
    records.Constraint: _constrain,
    records.RoundBegan: _begin_round,
    records.RunBegan: _begin_run,
    records.Decided: _nothing,
    **dict.fromkeys(NOTES, _nothing),
}
