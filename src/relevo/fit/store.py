"""A scenario from a store: each stint becomes a task, in a round that keeps the order of the run.

Events are tied to rounds, so a task that nothing else holds back until its round comes `after` one of the round before.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from relevo.agents.state import RunBegan, Spent, State, TaskState
from relevo.agents.store import StoreReader
from relevo.fit.draft import Draft, DraftTask, elapsed
from relevo.fit.stints import Barrier, SeenStep, Stint, StintReader
from relevo.schemas.decision import DEFAULT_CACHE, Cache
from relevo.schemas.errors import InputError
from relevo.schemas.world import Prefix, SessionModel

_VERBS = {"finding": "confirms", "hypothesis": "supposes", "decision": "decides"}
_EVENTS = {"file_changed": "change", "hypothesis_refuted": "refute", "decision_reverted": "revert"}


def fit_store(path: str) -> Draft:
    state = StoreReader(path, stop_clock=True).state
    reader = StintReader(state)
    draft = Draft("a store", calls=reader.calls, failures=reader.failures)
    draft.note("The cache lasts 5 minutes, and has the published prices. A store does not record them.")
    if any(began.seed is not None for began in state.journal.of(RunBegan)):
        draft.note("The run was simulated, and a store does not record its `model:`. Copy its prefix and cache here.")
    builder = _Builder(state, draft)
    for item in reader.timeline:
        if isinstance(item, Barrier):
            builder.add_barrier(item)
            continue
        builder.add_redo()
        if _has_work(item):
            builder.add_top_level(item)
    if not draft.tasks:
        raise InputError(f"{path}: the store holds no call, request or claim yet; run some work with it first")
    builder.fit_sessions()
    if builder.has_handovers or reader.has_fresh_starts:
        draft.reread = 0
        draft.note(
            "This run built on summaries or handovers, and what it read again is among the steps. So `reread` is 0, "
            "which flatters a policy that starts afresh more often. Sweep it."
        )
    if reader.has_fresh_starts:
        draft.summary_tokens = max(
            (spent.tokens for spent in state.journal.of(Spent) if spent.kind == "summary"), default=0
        )
    if not draft.summary_tokens:
        draft.note("The summaries that this run started from are counted in its steps, so `summary_tokens` is 0.")
    if not state.sessions.tokens:
        draft.note("No tokens were recorded, so costs mean little. Count them with `spend`, or use an adapter.")
    return draft


def _has_work(stint: Stint) -> bool:
    return any(not step.repeats for step in stint.steps) or any(map(_has_work, stint.children))


class _Names:
    """Gives out each name once. Later ones are numbered, and avoid those that are `reserved`."""

    def __init__(self, reserved: set[str]) -> None:
        self._reserved = reserved
        self._counts: Counter[tuple[object, str]] = Counter()

    def take(self, name: str, scope: object = None) -> str:
        self._counts[scope, name] += 1
        count = self._counts[scope, name]
        if count == 1:
            return name
        if f"{name}~{count}" in self._reserved:
            return self.take(name, scope)
        return f"{name}~{count}"


class _Builder:
    """Turns stints into tasks, in the order that they began."""

    def __init__(self, state: State, draft: Draft) -> None:
        self.has_handovers = False
        self._draft = draft
        self._claimed = set(state.ledger.claims)
        self._ids = _Names({path.rpartition("/")[2] for path in state.tasks.by_path})
        self._keys = _Names(self._claimed)
        self._tasks: dict[Stint, DraftTask] = {}
        self._latest: dict[tuple[Stint | None, str], Stint] = {}
        """By parent, the latest stint of each task."""
        self._in_session: dict[tuple[Stint | None, str], Stint] = {}
        self._session_names: dict[Stint, str] = {}
        self._rounds: dict[Stint, int] = {}
        self._one_in_round: dict[int, Stint] = {}
        self._first_free_round = 1
        self._reopened: list[Stint] = []
        self._keys_for: defaultdict[str, list[str]] = defaultdict(list)
        self._sources: defaultdict[str, set[str]] = defaultdict(set)
        """By session."""

    def add_barrier(self, barrier: Barrier) -> None:
        last = len(self._one_in_round)
        self._first_free_round = last + 1
        self._reopened += [stint.ancestry()[0] for stint in barrier.reopens if stint in self._tasks]
        if not last:
            return
        if barrier.pause:
            self._draft.events.append({"after_round": last, "pause": barrier.pause})
        if flag := barrier.flag:
            targets = self._keys_for[flag.target]
            if flag.kind == "file_changed":
                targets = [flag.target] * any(flag.target in sources for sources in self._sources.values())
            self._draft.events += [{"after_round": last, _EVENTS[flag.kind]: target} for target in targets]

    def add_redo(self) -> None:
        """Stale stints run again in a round of their own."""
        if self._reopened:
            self._one_in_round[len(self._one_in_round) + 1] = self._reopened[-1]
            self._first_free_round = len(self._one_in_round) + 1
            self._reopened = []

    def add_top_level(self, stint: Stint) -> None:
        earlier = self._predecessors(stint)
        number = max([self._first_free_round, *(self._rounds[other] + 1 for other in earlier)])
        if number > 1 and all(self._rounds[other] + 1 < number for other in earlier):
            earlier.append(self._one_in_round[number - 1])
        self._rounds[stint] = number
        self._one_in_round.setdefault(number, stint)
        self._draft.tasks.append(self._task(stint, earlier, prefix=""))

    def _predecessors(self, stint: Stint) -> list[Stint]:
        spec = stint.task.spec
        found = [self._latest.get((stint.parent, path)) for path in spec.after]
        return list(filter(None, [*found, self._in_session.get((stint.parent, spec.session))]))

    def _task(self, stint: Stint, earlier: Sequence[Stint], prefix: str, *, is_branch: bool = False) -> DraftTask:
        spec = stint.task.spec
        task = self._tasks[stint] = DraftTask(self._ids.take(spec.task.rpartition("/")[2], stint.parent))
        if task.id != spec.task.rpartition("/")[2]:
            self._draft.note("A task such as NAME~2 is a retry of NAME, or its work after subtasks or a pause.")
        if is_branch:
            task.score = _score(stint.task)
        else:
            task.after = [self._tasks[other].id for other in earlier]
            task.session = spec.session.rpartition("/")[2] or task.id
        session = self._session_names[stint] = prefix + (task.session or task.id)
        self._latest[stint.parent, spec.task] = self._in_session[stint.parent, spec.session] = stint
        if is_branch and stint.parent:
            self._sources[session] |= self._sources[self._session_names[stint.parent]]
        ends = [*(step.at for step in stint.steps[1:]), stint.active_until]
        for step, end in zip(stint.steps, ends, strict=False):
            if not step.repeats:
                step.draft.takes = elapsed(step.at if step.index else stint.began_at, end)
                self._add_step(step, task, session)
        children = list(filter(_has_work, stint.children))
        task.compete = not task.steps and all(child.task.spec.branch for child in children)
        for child in children:
            before = self._predecessors(child)
            task.children.append(self._task(child, before, f"{prefix}{task.id}/", is_branch=task.compete))
        return task

    def _add_step(self, step: SeenStep, task: DraftTask, session: str) -> None:
        for premise in dict.fromkeys(step.premises):
            if not self._can_rest_on(step, premise):
                continue
            step.draft.needs.append(self._key(premise))
            source = premise.draft.source
            if source and source != step.draft.source and source not in self._sources[session]:
                self.has_handovers = True
        if step.claim:
            step.draft.verb = _VERBS[step.claim.kind]
            self._keys_for[step.claim.key].append(self._key(step))
        if step.draft.source:
            self._sources[session].add(step.draft.source)
        task.steps.append(step.draft)

    def _key(self, step: SeenStep) -> str:
        """A step needs claims and not sources. So a call that others rest on gets a finding of its own."""
        if step.draft.key is None:
            name = f"saw {step.draft.source or step.draft.tool}"
            while name in self._claimed:
                name += "'"
            step.draft.key = self._keys.take((step.claim and step.claim.key) or name)
        return step.draft.key

    def _can_rest_on(self, step: SeenStep, premise: SeenStep) -> bool:
        """Whether the scenario can have `premise` come first. If that takes an `after`, this adds it."""
        if premise.stint is step.stint:
            return premise.index < step.index
        if premise.stint in step.stint.ancestry():
            return True
        pairs = zip(step.stint.ancestry(), premise.stint.ancestry(), strict=False)
        mine, theirs = next(((mine, theirs) for mine, theirs in pairs if mine is not theirs), (None, None))
        if mine and theirs and premise.stint in self._tasks:
            if mine.parent:
                is_earlier = not self._tasks[mine.parent].compete
            else:
                is_earlier = self._rounds[theirs] < self._rounds[mine]
            if is_earlier and not premise.stint.task.is_on_lost_branch:
                self._tasks[mine].after.append(self._tasks[theirs].id)
                return True
        self._draft.note("Some premises are left out, as a scenario cannot put them before the steps that need them.")
        return False

    def fit_sessions(self) -> None:
        """Each step is priced as a request. Where some made none, a lower read price makes up for them."""
        stints: defaultdict[str, list[Stint]] = defaultdict(list)
        for stint, name in self._session_names.items():
            stints[name].append(stint)
        prefixes: dict[str, int] = {}
        for name, own in stints.items():
            prefix = max(stint.prefix_tokens for stint in own)
            parent = own[0].parent
            if parent and self._tasks[parent].compete:
                prefix = prefix or prefixes[self._session_names[parent]]
            prefixes[name] = prefix
            if prefix:
                self._draft.note("A session's prefix is the input of its first request.")
            share = _share_of_requests([step for stint in own for step in stint.steps if not step.repeats], prefix)
            if share < 1:
                self._draft.note("Some steps made no model request. A `cache.read` below 0.1 makes up for them.")
            fields = {"prefix": Prefix(tokens=prefix)} if prefix else {}
            cache = {"cache": Cache(read=round(DEFAULT_CACHE.read * share, 5))} if share < 1 else {}
            if fields or cache:
                self._draft.sessions[name] = SessionModel.model_validate({**fields, **cache})


def _share_of_requests(steps: Sequence[SeenStep], prefix: int) -> float:
    """Of the tokens that the steps will read from the cache, the share that real requests read."""
    real = simulated = 0
    size = prefix
    for place, step in enumerate(steps):
        if place:
            simulated += size
            real += min(size, step.context_tokens or 0)
        size += step.draft.tokens
    if not simulated or all(step.context_tokens is not None for step in steps):
        return 1.0
    return real / simulated


def _score(branch: TaskState) -> float:
    """The branch that won must win again, whatever it won by."""
    return float(branch.parent is not None and branch.parent.winner is branch)
