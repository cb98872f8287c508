"""Reads a store as work. A stretch ends with its attempt, when its task delegates, and at a `Session`'s flag or pause.

A step has room for one call, one request and one claim, and takes them as they come. A simulation redoes stale work by
itself. So after a flag, the steps with which the real run redid it are left out.
"""

from collections import defaultdict
from collections.abc import Iterable

from relevo.agents.state import MODEL, State, records
from relevo.agents.state.records import Call, ClaimRecord, Entry, Flag, Group, Record, SessionOpened, Spent
from relevo.agents.store import StoreReader
from relevo.claude_code.transcript.rows import Bill
from relevo.fit.work import SeenContext, SeenFlag, SeenStep, SeenWork, Stretch
from relevo.schemas.errors import InputError

_VERBS = {"finding": "confirms", "hypothesis": "supposes", "decision": "decides"}
_EVENTS = {"file_changed": "change", "hypothesis_refuted": "refute", "decision_reverted": "revert"}
_LEAST_SESSION_PAUSE_S = 60.0


def read_store(path: str) -> SeenWork:
    state = StoreReader(path, stop_clock=True).state
    reader = _JournalReader(state)
    work = reader.work
    work.timeline = [item for item in work.timeline if isinstance(item, SeenFlag) or item.steps]
    if not any(isinstance(item, Stretch) for item in work.timeline):
        raise InputError(f"{path}: the store holds no call, request or claim yet; run some work with it first")
    work.notes.append("Subtasks and alternatives are tasks of their own. NAME~2 is a retry of NAME, or its later work.")
    if not state.journal.of(Spent):
        work.notes.append("No tokens were recorded, so costs mean little. Count them with `spend`, or use an adapter.")
    opened = [session.name for session in state.journal.of(SessionOpened) if not session.parent]
    has_fresh_starts = len(opened) > len(set(opened))
    if has_fresh_starts:
        summaries = [spent.tokens for spent in state.journal.of(Spent) if spent.kind == "summary"]
        work.summary_tokens = max(summaries, default=0)
    if has_fresh_starts or reader.has_handovers:
        work.reread = 0
        work.notes.append("What this run read again is among the steps, so `reread` is 0. That flatters fresh starts.")
    return work


class _JournalReader:
    """Follows the records in order."""

    def __init__(self, state: State) -> None:
        self.work = SeenWork("a store")
        self.has_handovers = False
        self._state = state
        self._has_rounds = False
        self._contexts: dict[SessionOpened, SeenContext] = {}
        self._sizes: defaultdict[SessionOpened | None, int] = defaultdict(int)
        self._task_in: dict[SessionOpened, str] = {}
        self._current: dict[str, Stretch] = {}
        self._steps: dict[Entry, SeenStep] = {}
        self._stretch_of: dict[SeenStep, Stretch] = {}
        self._awaiting_call: set[SeenStep] = set()
        self._to_redo: defaultdict[tuple[str, str, str | None], list[SeenStep]] = defaultdict(list)
        self._redoes: dict[SeenStep, SeenStep] = {}
        self._covered: dict[SessionOpened, tuple[SeenStep, set[Entry]]] = {}
        """Each session's last finding with default premises, and all that it rests on."""
        for record in state.journal.records:
            self._read(record)
        for stretch in set(self._stretch_of.values()):
            stretch.steps = [step for step in stretch.steps if step not in self._redoes]
            sources = (self._stretch_of[need] for step in stretch.steps for need in step.needs if need.source)
            self.has_handovers |= any(other.context is not stretch.context for other in sources)

    def _read(self, record: Record) -> None:
        match record:
            case records.RunBegan() | records.RoundBegan():
                self._has_rounds = isinstance(record, records.RoundBegan)
            case records.Priced():
                self.work.prices = record.model
            case SessionOpened():
                self._open(record)
            case records.Started():
                self._task_in[record.session] = record.task
                self._current.pop(record.task, None)
                self._current.pop(record.task.rpartition("/")[0], None)
            case Call() if not record.replayed and not (record.tool == MODEL and self._state.journal.of(Spent)):
                self._call(record)
            case records.Returned() if record.call in self._steps:
                step = self._steps[record.call]
                self._stretch_of[step].end = record.t
                if record.error:
                    self.work.failures[record.call.tool] += 1
                    step.source, step.is_effect = None, False
            case Spent() if record.kind != "summary":
                self._request(record)
            case ClaimRecord() if record.session:
                self._claim(record, record.session)
            case Flag():
                self._flag(record)

    def _open(self, session: SessionOpened) -> None:
        self._sizes[session] = self._sizes[session.parent]
        prefix = self.work.prices.prefix.tokens + self._sizes[session]
        self._contexts[session] = SeenContext(session.name, prefix, is_fork=session.parent is not None)

    def _stretch(self, task: str, session: SessionOpened, at: float) -> Stretch:
        stretch, context = self._current.get(task), self._contexts[session]
        has_paused = stretch and not self._has_rounds and at - stretch.end >= _LEAST_SESSION_PAUSE_S
        if stretch is None or stretch.context is not context or has_paused:
            stretch = self._current[task] = Stretch(task, context, at, at)
            self.work.timeline.append(stretch)
        stretch.end = max(stretch.end, at)
        return stretch

    def _new_step(self, stretch: Stretch, tool: str, at: float) -> SeenStep:
        stretch.steps.append(step := SeenStep(tool, at))
        self._stretch_of[step] = stretch
        return step

    def _match_redone(self, step: SeenStep, task: str) -> None:
        if waiting := self._to_redo.get((task, step.tool, step.source)):
            self._redoes[step] = waiting.pop(0)

    def _call(self, call: Call) -> None:
        self.work.calls[call.tool] += 1
        stretch = self._stretch(call.task, call.session, call.t)
        is_awaited = stretch.steps and stretch.steps[-1] in self._awaiting_call
        step = self._steps[call] = stretch.steps[-1] if is_awaited else self._new_step(stretch, call.tool, call.t)
        self._awaiting_call.discard(step)
        step.tool, step.source, step.is_effect = call.tool, call.source or None, call.effect is not None
        step.needs = self._steps_behind(call.premises, set())
        self._match_redone(step, call.task)

    def _request(self, spent: Spent) -> None:
        """A simulated agent spends before its call. Any other request reads the result of the call before it."""
        task = self._task_in.get(spent.session, spent.session.name) if self._has_rounds else spent.session.name
        stretch = self._stretch(task, spent.session, spent.sent_at)
        stretch.end = spent.t
        if spent.kind == "step":
            self._awaiting_call.add(self._new_step(stretch, MODEL, spent.t))
        elif not stretch.steps or stretch.steps[-1].bill is not None:
            self._match_redone(self._new_step(stretch, MODEL, spent.sent_at), task)
        step, usage = stretch.steps[-1], spent.usage
        step.tokens, step.bill = spent.tokens + (spent.apart or 0), Bill(usage.output if usage else spent.output or 0)
        if usage and not spent.is_inner:
            uncached = max(0, usage.input - usage.cache_read - usage.cache_write)
            step.tokens, step.bill = 0, Bill(usage.output, uncached, usage.cache_write, usage.cache_read)
        self._sizes[spent.session] += spent.tokens

    def _claim(self, claim: ClaimRecord, session: SessionOpened) -> None:
        stretch = self._stretch(claim.task, session, claim.t)
        if waiting := self._to_redo.get((claim.task, "", claim.key)):
            self._steps[claim] = waiting.pop(0)
            return
        # Default premises grow with the session. Resting on its last such finding says the same in a few words.
        last, covered = self._covered.get(session, (None, set())) if claim.by_default else (None, set())
        premises = self._steps_behind(claim.because, covered if claim.kind == "finding" else covered.copy())
        step = stretch.steps[-1] if stretch.steps else None
        if step is None or step.key or step in self._redoes or (step.source and step not in premises):
            step = self._new_step(stretch, "claim", claim.t)
        self._steps[claim], step.key, step.verb = step, claim.key, _VERBS[claim.kind]
        step.needs += [*premises, last] if last else premises
        if claim.by_default and claim.kind == "finding":
            self._covered[session] = step, covered

    def _steps_behind(self, premises: Iterable[Entry], seen: set[Entry]) -> list[SeenStep]:
        entries, steps = list(premises), []
        for entry in entries:
            if entry not in seen and isinstance(entry, Group):
                entries += entry.because
            elif entry not in seen and entry in self._steps:
                steps.append(self._redoes.get(self._steps[entry], self._steps[entry]))
            seen.add(entry)
        return steps

    def _flag(self, flag: Flag) -> None:
        self._covered.clear()
        if not self._has_rounds:
            self._current.clear()
        claims = {claim: step for claim, step in self._steps.items() if isinstance(claim, ClaimRecord)}
        if flag.kind != "file_changed":
            steps = dict.fromkeys(step for claim, step in claims.items() if claim.key == flag.target)
            self.work.timeline.append(SeenFlag(flag.t, _EVENTS[flag.kind], [*steps]))
            return
        stale = {step: claim for claim, step in claims.items() if flag in self._state.ledger.retractions.get(claim, ())}
        stretches = list(dict.fromkeys(self._stretch_of[step] for step in stale))
        for stretch in stretches:
            for step in (
                step for step in stretch.steps if (step in stale or not step.key) and step not in self._redoes
            ):
                for place in [(step.tool, step.source), ("", step.key)]:
                    if step not in self._to_redo[stretch.name, *place]:
                        self._to_redo[stretch.name, *place].append(step)
        is_own_edit = flag.edit or flag.exempt_task  # The effect's step raises that flag again.
        is_read = any(step.source == flag.target for step in self._stretch_of)
        targets: list[str | SeenStep] = [flag.target] if is_read and not is_own_edit else []
        if targets or stretches:
            self.work.timeline.append(SeenFlag(flag.t, "change", targets, stretches[-1] if stretches else None))
