"""A journal, with everything that follows from it.

`State.apply` is the only way in. It hands each record to the parts that it concerns, and each part alone writes its own
fields. So a store brings a run back by applying the same records again, and an outcome can be read off the state with
no help from the agent, which may be dead.
"""

from collections.abc import Callable
from typing import TypeVar

from relevo.agents.state import records
from relevo.agents.state.constraints import Constraints
from relevo.agents.state.effects import Effects
from relevo.agents.state.failures import Failures
from relevo.agents.state.journal import Journal, Sink, Transaction
from relevo.agents.state.ledger import Ledger
from relevo.agents.state.observations import Observations
from relevo.agents.state.prices import PriceList
from relevo.agents.state.records import Call, ClaimRecord, Record, Returned, Spent
from relevo.agents.state.sessions import Sessions
from relevo.agents.state.tasks import Tasks
from relevo.schemas.secrets import KnownSecrets
from relevo.schemas.world import DEFAULT_MODEL, Model

R = TypeVar("R", bound=Record)


class State:
    """All that is known of a run. `now` gives the seconds since its start.

    Any thread may write, as a tool may run in one. `may_use_threads=False` promises that none will, and saves the lock.
    """

    def __init__(self, now: Callable[[], float], model: Model = DEFAULT_MODEL, *, may_use_threads: bool = True) -> None:
        self.now = now
        self.journal = Journal()
        self.ledger = Ledger()
        self.sessions = Sessions(self.journal, self.ledger, PriceList(model))
        self.effects = Effects(self.ledger)
        self.tasks = Tasks(self.ledger, self.effects)
        self.observations = Observations(self.ledger)
        self.failures = Failures()
        self.constraints = Constraints()
        self.secrets = KnownSecrets()
        """The credentials that failed calls were given, since an error may quote its arguments. No record has them."""
        self.goal = ""
        self.session_goals: dict[str, str] = {}
        """Sessions without a coordinator may share a store, and each has a goal of its own."""
        self.round = 0
        self.sinks: list[Sink] = []
        self.transaction = Transaction(self.sinks)
        self._may_use_threads = may_use_threads
        self._is_sealed = False

    def write(self, record: R) -> R:
        """Adds a new record to the journal, applies it, and passes it to the sinks."""
        if not self._may_use_threads:
            return self._write(record)
        with self.transaction.lock:
            return self._write(record)

    def _write(self, record: R) -> R:
        if self._is_sealed:
            return record
        self.journal.append(record, self.now())
        self.apply(record)
        if self.sinks:
            self._pass_to_sinks(record)
        return record

    def _pass_to_sinks(self, record: Record) -> None:
        for sink in self.sinks:
            sink.write(record)
            if self.transaction.depth == 0:
                sink.commit()

    def restore(self, record: Record, t: float) -> None:
        """Adds and applies a stored record, under the time that it had."""
        self.journal.append(record, t)
        self.apply(record)

    def seal(self) -> None:
        """Ends the run. Later writes, by agents that could not be stopped, are ignored."""
        self._is_sealed = True
        self.sinks.clear()

    def apply(self, record: Record) -> None:
        if type(record) is Call:
            self.ledger.observe(record)
            self.sessions.begin_call(record)
            self.tasks.begin_call(record)
            if self.failures.by_task:
                self.failures.go_on(record.task)
            if record.effect is not None:
                self.effects.begin(record.effect, record)
        elif type(record) is Returned:
            self.sessions.end_call(record)
            self.tasks.end_call(record)
            self.observations.add(record)
            if record.error or self.failures.by_task:
                self.failures.end_call(record)
            if record.call.effect is not None:
                self.ledger.note_edit(record)
                self.effects.end(record.call.effect, record)
        elif type(record) is Spent:
            self.sessions.spend(record)
        elif type(record) is ClaimRecord:
            self.ledger.add_claim(record)
            self.sessions.add_claim(record)
            self.tasks.add_claim(record)
            self.effects.add_claim(record)
            self.failures.go_on(record.task)
        else:
            self._apply_rare(record)

    def _apply_rare(self, record: Record) -> None:
        """The four kinds above are nine records in ten, and `match` is slower than a test of identity."""
        match record:
            case records.Group():
                self.ledger.add_group(record)
            case records.Briefed():
                self.sessions.brief(record)
            case records.Started():
                self.sessions.start_attempt(record)
                self.tasks.start_attempt(record, self.goal)
                self.effects.start_attempt(record)
                self.failures.start_attempt(record)
            case records.Ended():
                started = self.tasks.end_attempt(record)
                self.sessions.end_attempt(started, record)
                session = self.sessions.by_record[started.session]
                self.observations.note_answer(record, session)
            case records.Declared():
                self.tasks.declare(record)
            case records.SessionOpened():
                self.sessions.open(record)
            case records.Remembered():
                self.sessions.remember(record)
            case records.Flag():
                if not self.ledger.has_flags:
                    self.ledger.build_index(self.journal, self.sessions.contents())
                self.effects.note_change(record)  # While the ledger has the version from before.
                self.ledger.add_flag(record)
                self.tasks.note_retractions()
                if record.kind == "file_changed":
                    raiser = self.tasks.by_path.get(record.by or "")
                    self.sessions.note_change(record, raiser.spec.session if raiser else None)
            case records.Priced():
                self.sessions.reprice(PriceList(record.model))
            case records.Scored():
                self.tasks.score(record)
            case records.Settled():
                self.ledger.join_branch(record)
                self.tasks.settle(record)
            case records.Reopened():
                self.tasks.reopen(self.tasks.by_path[record.task])
            case records.Resolved():
                self.effects.resolve(record)
                self.tasks.resolve_effect(record)
            case records.Constraint():
                self.constraints.add(record)
            case records.RoundBegan():
                self.round = record.number
                self.tasks.begin_round()
            case records.RunBegan():
                self.constraints.begin_run(record)
                self.goal = record.goal or self.goal
                if record.goal and record.seed is None:
                    self.session_goals[record.name] = record.goal
