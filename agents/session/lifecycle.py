"""Asking the policy about a session, and carrying out its answer."""

from collections.abc import Iterable, Mapping, Sequence

from relevo.agents.policy.builtin import ask
from relevo.agents.state.ledger import explain
from relevo.agents.state.records import Decided, Flag, Session, Started
from relevo.agents.state.state import State
from relevo.agents.state.tasks import Job
from relevo.schemas.decision import Action, Decision, Policy, Reason
from relevo.schemas.text import encodable


class Lifecycle:
    def __init__(self, state: State, policy: Policy, forced: Mapping[tuple[str, int], Action]) -> None:
        """`forced` overrules the policy for a task's path in a round."""
        self._state = state
        self._policy = policy
        self._forced = forced
        self._unused = dict.fromkeys(forced)

    def warnings(self) -> list[str]:
        return [f"no decision was made for {task} in round {n}, so none was forced" for task, n in self._unused]

    def prepare(self, job: Job, branches: Sequence[str]) -> tuple[Session, Action | None]:
        """The session for a task's next attempt, which is about to try `branches`, and how it was come by."""
        sessions, name = self._state.sessions, job.terms.session
        session = sessions.by_name.get(name)
        if job.terms.branch and job.attempts == 0 and job.parent and job.parent.running:
            return self._branch_off(job, job.parent.running, branches)
        if session is None and not branches:
            return sessions.open(name), None
        action = self._decide(job, session, branches)
        if session is None:
            return sessions.open(name), action
        if action == "fresh_summary":
            return sessions.refresh(session), action
        return (sessions.fork(session, name) if action == "fork" and not branches else session), action

    def _branch_off(self, job: Job, parent: Started, branches: Sequence[str]) -> tuple[Session, Action]:
        """The parent's decision covers a branch's first attempt, unless a flag has reached the parent since."""
        sessions, trunk, name = self._state.sessions, parent.session, job.terms.session
        if name == trunk.name:
            return trunk, "resume"
        fork = sessions.fork(trunk, name)
        is_overtaken = any(flag.id > parent.id for flag in trunk.retractions)
        if is_overtaken and self._decide(job, trunk, branches) == "fresh_summary":
            return sessions.refresh(fork), "fresh_summary"
        return fork, "fork"

    def _decide(self, job: Job, session: Session | None, branches: Sequence[str]) -> Action:
        signals = self._state.sessions.signals(session, len(branches), self._state.meter.cache)
        if action := self._forced.get((job.path, self._state.round)):
            self._unused.pop((job.path, self._state.round), None)
            answer = Decision(action=action, reasons=[Reason(code="forced", detail="the policy was overruled")])
        else:
            answer = ask(self._policy, signals)
        reasons = with_causes(answer.reasons, session.retractions if session else ())
        decision = Decision(task=job.path, action=answer.action, reasons=reasons, branches=list(branches))
        self._state.journal.write(Decided(decision, signals))
        return decision.action


def with_causes(reasons: Iterable[Reason], flags: Sequence[Flag]) -> list[Reason]:
    """Reasons that say which source changed or which claim fell, where a policy knew only that one had."""
    causes: dict[str, str] = {flag.kind: explain(flag) for flag in reversed(flags)}
    return [
        reason
        if reason.code not in causes and reason.detail.isascii()
        else Reason(code=reason.code, detail=causes.get(reason.code) or encodable(reason.detail))
        for reason in reasons
    ]
