"""Reading a journal as stints: stretches of one task's work that a script can hold.

A script has steps and then subtasks, and no pause. So a stint ends with its attempt, when its task works on after
delegating, and, for a `Session`, at a flag or a long wait. A step has room for one call, one request and one claim,
and takes them as they come.

A simulation redoes stale work by itself. So when a flag makes a stint stale, the steps with which the real run redid
it are marked as `repeats`, to be left out.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from relevo.agents.state import State, TaskState, records
from relevo.agents.state.records import MODEL, Call, ClaimRecord, Entry, Flag, Group, Record, Spent
from relevo.fit.draft import DraftStep, elapsed

_LEAST_PAUSE_S = 1.0
_LEAST_SESSION_PAUSE_S = 60.0
_STEPS_BACK_TO_A_CLAIM = 50


@dataclass(slots=True, eq=False)
class SeenStep:
    """A step, with the records that it came from."""

    draft: DraftStep
    stint: Stint
    index: int
    at: float
    is_open: bool = True
    """A call may still join it."""
    context_tokens: int | None = None
    """What its request read. None if it made no request."""
    claim: ClaimRecord | None = None
    premises: list[SeenStep] = field(default_factory=list)
    repeats: SeenStep | None = None


@dataclass(slots=True, eq=False)
class Stint:
    """Steps, and then the stints of subtasks or of branches."""

    task: TaskState
    parent: Stint | None
    began_at: float
    active_until: float
    steps: list[SeenStep] = field(default_factory=list)
    children: list[Stint] = field(default_factory=list)
    prefix_tokens: int = 0

    def ancestry(self) -> list[Stint]:
        """From the top-level stint down to itself."""
        return [*self.parent.ancestry(), self] if self.parent else [self]


@dataclass(slots=True)
class Barrier:
    """All that follows comes in a later round. `reopens` has the stints that its `flag` makes stale."""

    pause: float = 0
    flag: Flag | None = None
    reopens: list[Stint] = field(default_factory=list)


class StintReader:
    """`timeline` has the top-level stints and the barriers between them, in order."""

    def __init__(self, state: State) -> None:
        self.timeline: list[Stint | Barrier] = []
        self.calls: Counter[str] = Counter()
        self.failures: Counter[str] = Counter()
        self.has_fresh_starts = False
        self._state = state
        self._current: dict[str, Stint] = {}
        self._task_in: dict[records.SessionOpened, str] = {}
        self._sizes: dict[records.SessionOpened, int] = {}
        self._prefixes: dict[str, int] = {}
        self._usage: dict[str, dict[str, int]] = {}
        self._in_model_call: set[str] = set()
        self._spending = {spent.session for spent in state.journal.of(Spent)}
        self._steps: dict[Entry, SeenStep] = {}
        self._to_redo: defaultdict[tuple[str, str, str | None], list[SeenStep]] = defaultdict(list)
        self._stale_keys: dict[tuple[str, str], SeenStep] = {}
        self._evidence: dict[object, tuple[SeenStep, set[Entry]]] = {}
        self._retracted_by: defaultdict[Flag, list[ClaimRecord]] = defaultdict(list)
        for claim in state.journal.of(ClaimRecord):
            for flag in state.ledger.retractions.get(claim, ())[:1]:
                self._retracted_by[flag].append(claim)
        self._has_rounds = False
        self._last_active: float | None = None
        for record in state.journal.records:
            self._read(record)

    def _read(self, record: Record) -> None:
        match record:
            case records.RunBegan():
                self._has_rounds = False
            case records.RoundBegan():
                self._has_rounds = True
                self._barrier(Barrier(self._idle(record, _LEAST_PAUSE_S)))
            case records.SessionOpened():
                self._sizes[record] = self._sizes[record.parent] if record.parent else 0
                if not record.parent and self._state.sessions.by_name[record.name].record is not record:
                    self.has_fresh_starts = True
                if not self._has_rounds:
                    self._current.pop(record.name, None)
            case records.Started():
                self._task_in[record.session] = record.task
                if self._has_rounds:
                    self._current.pop(record.task, None)
                    self._stint(record.task, record)
            case records.Ended():
                self._touch(record.outcome.task, record)
                self._current.pop(record.outcome.task, None)
            case Call() if not record.replayed:
                self._call(record)
            case records.Returned() if not record.call.replayed:
                self._returned(record)
            case records.Noted(event="model.usage"):
                self._note_usage(record.fields)
            case Spent() if record.kind != "summary":
                self._request(record)
            case ClaimRecord() if record.session:
                self._claim(record)
            case Flag():
                self._flag(record)

    def _idle(self, record: Record, least: float) -> float:
        before, self._last_active = self._last_active, record.t
        seconds = 0.0 if before is None else elapsed(before, record.t)
        return seconds if seconds >= least else 0.0

    def _barrier(self, barrier: Barrier) -> None:
        self.timeline.append(barrier)
        if not self._has_rounds:
            self._current.clear()

    def _touch(self, path: str, record: Record) -> None:
        if self._has_rounds:
            self._last_active = record.t
        elif pause := self._idle(record, _LEAST_SESSION_PAUSE_S):
            self._barrier(Barrier(pause))
        stint = self._current.get(path)
        if stint and not stint.children:
            stint.active_until = record.t

    def _stint(self, path: str, record: Record) -> Stint:
        self._touch(path, record)
        if path in self._current:
            return self._current[path]
        task, parent = self._state.tasks.by_path[path], None
        if task.parent:
            parent = self._stint(task.parent.path, record)
            if task.spec.branch and parent.steps and not parent.task.spec.branch:
                del self._current[task.parent.path]  # Alternatives cannot stand beside steps.
                parent = self._stint(task.parent.path, record)
        stint = self._current[path] = Stint(task, parent, record.t, record.t)
        if parent:
            parent.children.append(stint)
        else:
            self.timeline.append(stint)
        return stint

    def _working_stint(self, path: str, record: Record) -> Stint:
        """The stint that a task's next step goes in."""
        stint = self._stint(path, record)
        if stint.children and not stint.task.spec.branch and not self._is_delegating(stint):
            del self._current[path]
            for child in stint.children:
                self._current.pop(child.task.path, None)
            stint = self._stint(path, record)
        return stint

    def _is_delegating(self, stint: Stint) -> bool:
        return self._has_rounds and any(self._current.get(child.task.path) is child for child in stint.children)

    def _new_step(self, stint: Stint, tool: str, record: Record) -> SeenStep:
        stint.steps.append(SeenStep(DraftStep(tool), stint, len(stint.steps), record.t))
        return stint.steps[-1]

    def _match_redone(self, step: SeenStep) -> None:
        waiting = self._to_redo.get((step.stint.task.path, step.draft.tool, step.draft.source))
        step.repeats = waiting.pop(0) if waiting else None

    def _call(self, call: Call) -> None:
        self.calls[call.tool] += 1
        stint = self._working_stint(call.task, call)
        if call.tool == MODEL and call.session in self._spending:
            self._in_model_call.add(call.task)  # Its `Spent` makes the step.
            return
        self._in_model_call.discard(call.task)
        is_open = stint.steps and stint.steps[-1].is_open
        step = self._steps[call] = stint.steps[-1] if is_open else self._new_step(stint, call.tool, call)
        step.is_open = False
        step.draft.tool, step.draft.source, step.draft.effect = call.tool, call.source or None, call.effect is not None
        step.premises = self._steps_behind(list(call.premises), set())
        self._match_redone(step)

    def _returned(self, returned: records.Returned) -> None:
        self._touch(returned.call.task, returned)
        if returned.error:
            self.failures[returned.call.tool] += 1
            if step := self._steps.pop(returned.call, None):
                step.draft.source, step.draft.effect = None, False

    def _note_usage(self, fields: dict[str, object]) -> None:
        counts = {name: value for name, value in fields.items() if isinstance(value, int)}
        self._usage[str(fields.get("task"))] = counts

    def _request(self, spent: Spent) -> None:
        path = spent.session.name
        if self._has_rounds or path not in self._state.tasks.by_path:
            path = self._task_in.get(spent.session, path)
        stint = self._working_stint(path, spent)
        usage, size = self._usage.pop(path, {}), self._sizes[spent.session]
        self._sizes[spent.session] += spent.tokens
        tokens = spent.tokens + (spent.apart or 0)
        if not size and spent.tokens:
            prefix = self._prefixes.setdefault(spent.session.name, min(tokens, usage.get("input_tokens", 0)))
            stint.prefix_tokens, tokens = prefix, max(0, tokens - prefix)
        unread = []
        for step in reversed(stint.steps):
            if step.context_tokens is not None or spent.kind == "step":
                break
            unread.append(step)
        if not unread:
            unread = [self._new_step(stint, MODEL, spent)]
            unread[0].is_open = path not in self._in_model_call
            if not unread[0].is_open:
                self._match_redone(unread[0])
        sharing = [step for step in unread if step.draft.source] or unread[:1]
        for place, step in enumerate(sharing):
            step.draft.tokens = (tokens + place) // len(sharing)
        unread[0].context_tokens = size
        unread[0].draft.output = spent.output or usage.get("output_tokens", 0)

    def _claim(self, claim: ClaimRecord) -> None:
        stint = self._working_stint(claim.task, claim)
        redone = self._stale_keys.pop((claim.task, claim.key), None)
        if redone:
            self._steps[claim] = redone
            return
        # Default premises grow with the session. Resting on its last such finding says the same in a few words.
        last, covered = self._evidence.get(claim.session, (None, set())) if claim.by_default else (None, set())
        seen = covered if claim.kind == "finding" else covered.copy()
        premises = self._steps_behind(list(claim.because), seen)
        if last:
            premises.append(last)
        step = self._steps[claim] = _step_for_claim(stint, premises) or self._new_step(stint, "claim", claim)
        step.claim, step.is_open = claim, False
        step.premises += premises
        if claim.by_default and claim.kind == "finding":
            self._evidence[claim.session] = step, seen

    def _steps_behind(self, entries: list[Entry], seen: set[Entry]) -> list[SeenStep]:
        steps = []
        for entry in entries:
            if entry in seen:
                continue
            seen.add(entry)
            if isinstance(entry, Group):
                entries += entry.because
            elif entry in self._steps:
                steps.append(self._steps[entry].repeats or self._steps[entry])
        return steps

    def _flag(self, flag: Flag) -> None:
        self._evidence.clear()
        stale: dict[SeenStep, None] = {}
        for claim in self._retracted_by[flag] if flag.kind == "file_changed" else ():
            if claim in self._steps:
                stale[self._steps[claim]] = None
                self._stale_keys[claim.task, claim.key] = self._steps[claim]
        stints = list(dict.fromkeys(step.stint for step in stale))
        for stint in stints:
            for step in stint.steps:
                waiting = self._to_redo[stint.task.path, step.draft.tool, step.draft.source]
                if (step in stale or not step.claim) and not step.repeats and step not in waiting:
                    waiting.append(step)
        is_own_edit = flag.edit or flag.exempt_task  # The effect's step raises that flag again.
        if stints or not is_own_edit:
            self._barrier(Barrier(flag=None if is_own_edit else flag, reopens=stints))


def _step_for_claim(stint: Stint, premises: list[SeenStep]) -> SeenStep | None:
    """The latest step that can make the claim: it makes no other, and would give it no premise that it lacks."""
    for step in reversed(stint.steps[-_STEPS_BACK_TO_A_CLAIM:]):
        if not step.claim and not step.repeats and (step in premises or not step.draft.source):
            return step
        if step in premises:
            break
    return None
