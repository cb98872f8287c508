"""Starting an attempt: asking the policy about its session, carrying out the answer, and handing it what it needs."""

from collections.abc import Sequence

from relevo.agents.policy import RULE_BASED
from relevo.agents.runtime.host import Host
from relevo.agents.session import Handover, Lifecycle, as_possible, with_causes
from relevo.agents.state import Decided, Entry, SessionState, Started, TaskState, is_claim
from relevo.schemas.decision import Decision, Move, Signals


class Launcher:
    """Starts the attempts of one run."""

    def __init__(self, lifecycle: Lifecycle, host: Host) -> None:
        self._state = lifecycle.state
        self._lifecycle = lifecycle
        self._handover = Handover(lifecycle)
        self._ask = host.decide
        self._is_rule_based = host.policy_name in RULE_BASED

    def start(self, task: TaskState, branches: Sequence[str], handed_down: Sequence[Entry]) -> Started:
        """Starts a task that is about to try `branches`, and whose parent holds the claims in `handed_down`."""
        state = self._state
        trunk = task.parent.running if task.parent and task.spec.branch and task.attempts == 0 else None
        # The policy is the user's code, and may fail. So it is asked before the transaction begins.
        move = self._decide_for_new_branch(task, trunk, branches) if trunk else self._decide_for(task, branches)
        with state.transaction:
            session = self._branch_off(task, trunk, move) if trunk else self._go_on(task, move, branches)
            news = self._handover.claims_before(task) if task.spec.after else []
            if handed_down and not trunk:
                news += self._lifecycle.packer.filter_valid(handed_down, is_claim)
            self._lifecycle.add_to_context(session, news)
            return state.write(
                Started(task.path, task.attempts + 1, session.record, "fork" if move == "rewind" else move)
            )

    def _decide_for(self, task: TaskState, branches: Sequence[str]) -> Move | None:
        session = self._state.sessions.by_name.get(task.spec.session)
        if session is None and not branches:
            return None
        return self._decide(task, session, branches)

    def _go_on(self, task: TaskState, move: Move | None, branches: Sequence[str]) -> SessionState:
        session = self._state.sessions.by_name.get(task.spec.session)
        if session is None:
            return self._lifecycle.open(task.spec.session)
        if move == "fork" and not branches:  # With branches, it is they that fork.
            return self._lifecycle.fork(session, session.name)
        return self._lifecycle.follow(session, move)

    def _decide_for_new_branch(self, task: TaskState, trunk: Started, branches: Sequence[str]) -> Move:
        """The parent's decision covers a branch's first attempt, unless a flag has reached the parent since."""
        if task.spec.session == trunk.session.name:
            return "resume"
        if any(flag.id > trunk.id for flag in self._state.ledger.retractions.get(trunk.session, ())):
            move = self._decide(task, self._state.sessions.by_record[trunk.session], branches)
            if move in ("fresh_summary", "rewind"):
                return move
        return "fork"

    def _branch_off(self, task: TaskState, trunk: Started, move: Move | None) -> SessionState:
        session = self._state.sessions.by_record[trunk.session]
        if move == "resume":
            return session
        return self._lifecycle.follow(self._lifecycle.fork(session, task.spec.session), move)

    def _decide(self, task: TaskState, session: SessionState | None, branches: Sequence[str]) -> Move:
        state = self._state
        if session is None:
            signals = Signals(alternatives=len(branches))
        else:
            measure = bool(state.sinks) or not self._is_rule_based
            signals = state.sessions.signals(session, state.now(), len(branches), task.path, measure=measure)
        answer = as_possible(self._ask(task.path, signals), signals, session)
        reasons = with_causes(answer.reasons, state, session)
        decision = Decision(task=task.path, action=answer.action, reasons=reasons, branches=list(branches))
        state.write(Decided(decision, signals))
        return decision.move
