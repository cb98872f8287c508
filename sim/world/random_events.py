"""What happens by chance between rounds: refutations, a pause, and then changes to sources and false alarms."""

from collections.abc import Iterable, Iterator

from relevo.agents.runtime.task import Task
from relevo.agents.state.records import Claim, Flag
from relevo.agents.state.state import State
from relevo.agents.state.tasks import Job
from relevo.schemas.settings import DEFAULT_MAX_ATTEMPTS, Event
from relevo.schemas.world import Model
from relevo.sim.world.rng import Luck

_MAX_PAUSE_S = 3650 * 86400.0


class Weather:
    def __init__(self, state: State, model: Model, luck: Luck) -> None:
        self._state = state
        self._model = model
        self._luck = luck
        self._allowances: dict[str, int] = {}
        self._hypotheses: list[str] = []
        self._round = 0
        self._since = 0.0

    def cast(self, tasks: Iterable[Task]) -> None:
        if self._model.pause.median:
            self._allowances = {task.id: task.max_attempts for task in tasks}

    def begin(self) -> None:
        """The rounds that the journal already holds have had their weather."""
        self._round, self._since = self._state.round, self._state.journal.now()
        if self._model.refuted:
            self._state.journal.on(Claim, self._on_claim)

    def before_the_pause(self) -> Iterator[Event]:
        """Refutations, and then the pause itself if another round is to come."""
        number, model = self._state.round, self._model
        if number == self._round:
            return
        hypotheses, self._hypotheses = self._hypotheses, []
        for key in hypotheses:
            if self._luck.happens(model.refuted, key, "refuted") and not self._state.ledger.discarded(key, ""):
                yield Event(after_round=number, refute=key)
        if model.pause.median and any(map(self._is_open, reversed(self._state.progress.jobs.values()))):
            yield Event(after_round=number, pause=min(self._luck.duration(model.pause, number, "pause"), _MAX_PAUSE_S))

    def after_the_pause(self) -> Iterator[Event | Flag]:
        """The changes that fell due during the round and its pause. A bare flag is a false alarm."""
        number, now, model, luck = self._state.round, self._state.journal.now(), self._model, self._luck
        if number == self._round or not (model.drift or model.false_flags):
            return
        seconds, self._since = now - self._since, now
        for source in filter(None, self._state.ledger.sources):
            if luck.happens_within(seconds, model.drift, source, number, "change"):
                flagged = luck.happens(model.flagged, source, number, "flagged")
                yield Event(after_round=number, change=source, flagged=flagged)
            if luck.happens_within(seconds, model.false_flags, source, number, "false flag"):
                yield Flag("file_changed", source, "a false alarm")

    def _is_open(self, job: Job) -> bool:
        allowance = self._allowances.get(job.path, DEFAULT_MAX_ATTEMPTS)
        return job.parent is None and job.failures < allowance and self._state.progress.has_more_to_do(job)

    def _on_claim(self, claim: Claim) -> None:
        if claim.kind == "hypothesis" and claim.key:
            self._hypotheses.append(claim.key)
