"""What happens by chance between rounds: refutations, a pause, and then changes to sources and false alarms."""

from collections.abc import Iterable, Iterator

from relevo.agents.runtime import Task
from relevo.agents.state import ClaimRecord, Flag, State, TaskState
from relevo.schemas.settings import DEFAULT_MAX_ATTEMPTS, Event
from relevo.schemas.world import Model
from relevo.sim.world.rng import KeyedRng

_MAX_PAUSE_S = 3650 * 86400.0


class RandomEvents:
    """Draws the events after each new round. On resume, it skips the rounds that are already stored."""

    def __init__(self, state: State, model: Model, rng: KeyedRng, tasks: Iterable[Task]) -> None:
        self._state = state
        self._model = model
        self._rng = rng
        self._max_attempts = {task.id: task.max_attempts for task in tasks} if model.pause.median else {}
        self._claims_read = len(state.journal.of(ClaimRecord))
        self._last_stored_round = state.round
        self._drawn_until = state.now()

    def before_the_pause(self) -> Iterator[Event]:
        """Refutations, and then the pause itself if another round is to come."""
        number, model = self._state.round, self._model
        if number == self._last_stored_round:
            return
        for key in self._new_hypotheses() if model.refuted else ():
            if self._rng.happens(model.refuted, key, "refuted") and not self._state.ledger.discarded(key, None):
                yield Event(after_round=number, refute=key)
        if model.pause.median and any(map(self._is_open, reversed(self._state.tasks.by_path.values()))):
            pause_s = self._rng.duration(model.pause, number, "pause")
            yield Event(after_round=number, pause=min(pause_s, _MAX_PAUSE_S))

    def after_the_pause(self) -> Iterator[Event | Flag]:
        """The changes that fell due during the round and its pause. A bare flag is a false alarm."""
        number, model, rng = self._state.round, self._model, self._rng
        if number == self._last_stored_round or not (model.drift or model.false_flags):
            return
        seconds = self._state.now() - self._drawn_until
        self._drawn_until = self._state.now()
        for source in filter(None, self._state.ledger.sources):
            if rng.happens_within(seconds, model.drift, source, number, "change"):
                flagged = rng.happens(model.flagged, source, number, "flagged")
                yield Event(after_round=number, change=source, flagged=flagged)
            if rng.happens_within(seconds, model.false_flags, source, number, "false flag"):
                yield Flag("file_changed", source, "a false alarm")

    def _new_hypotheses(self) -> list[str]:
        claims = self._state.journal.of(ClaimRecord)[self._claims_read :]
        self._claims_read += len(claims)
        return [claim.key for claim in claims if claim.kind == "hypothesis" and claim.key]

    def _is_open(self, task: TaskState) -> bool:
        max_attempts = self._max_attempts.get(task.path, DEFAULT_MAX_ATTEMPTS)
        return task.parent is None and task.failures < max_attempts and self._state.tasks.needs_attempt(task)
