"""A journal, with everything that follows from it."""

from collections.abc import Callable

from relevo.agents.state.effects import Effects
from relevo.agents.state.journal import History, Journal
from relevo.agents.state.ledger import Ledger
from relevo.agents.state.meter import Meter
from relevo.agents.state.provenance import Groups
from relevo.agents.state.records import RoundBegan, RunBegan, Session
from relevo.agents.state.sessions import Sessions
from relevo.agents.state.tasks import Progress
from relevo.schemas.decision import DEFAULT_CACHE, Cache


class State:
    """All that is known of a run. It changes only when a record is written to `journal`."""

    def __init__(self, now: Callable[[], float], cache: Cache = DEFAULT_CACHE) -> None:
        self.journal = journal = Journal(now)
        self.ledger = Ledger(journal)
        self.groups = Groups(journal)
        self.sessions = Sessions(journal, self.ledger, self.groups)
        self.effects = Effects(journal, self.ledger)
        self.progress = Progress(journal, self.ledger, self.effects)
        self.meter = Meter(journal, cache)
        self.goal = ""
        self.round = 0
        journal.on(RunBegan, self._on_run)
        journal.on(RoundBegan, self._on_round)

    def close(self) -> None:
        """Lets go of a run that is over, so that it is freed at once and the garbage collector has nothing to walk."""
        for session in self.journal.history.of(Session):
            session.entries, session.briefings, session.claims, session.observations = [], [], {}, {}
        for part in (self.ledger, self.groups, self.sessions, self.effects, self.progress):
            vars(part).clear()
        self.journal.history = History()

    def _on_run(self, began: RunBegan) -> None:
        self.goal = began.goal or self.goal

    def _on_round(self, began: RoundBegan) -> None:
        self.round = began.number
