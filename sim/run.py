"""Running a plan on the virtual clock, and judging the run."""

import asyncio
import contextvars
import os
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import anyio

from relevo.agents.calls import FaultInjector, StageFactory
from relevo.agents.recording import Recording, TaskReplay
from relevo.agents.runtime import ActiveRun, Host, Task, open_run
from relevo.agents.session import abandon, ask, names, policy_name, resolve_policy, standing_claims
from relevo.agents.state import Call, Ended, Entry, Flag, Journal, Warned, WorldEvent
from relevo.agents.tracing import TraceTarget
from relevo.agents.wire import Response
from relevo.schemas.decision import REWOUND, Decision, Move, Policy, Reason, Signals
from relevo.schemas.errors import InputError
from relevo.schemas.fault import Fault
from relevo.schemas.run import Run, Violation
from relevo.schemas.text import count, encodable
from relevo.sim.checks import check_invariants, score, unmet
from relevo.sim.clock import OutOfTime, Stuck, VirtualLoop, rarer_collections
from relevo.sim.clock.blocking import BlockingSleeps
from relevo.sim.guard import Guard, guarded_by
from relevo.sim.scenario import Plan, Target, load_plan
from relevo.sim.world import World, scripted_tasks

if TYPE_CHECKING:
    from relevo.agents.store import StoredRun

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    """How one run of a plan differs from the next."""

    seed: int = 0
    policy: str | Policy = "default"
    shuffle: bool = False
    """Whether the seed also orders what happens in the same instant."""
    forced: Mapping[tuple[str, int], Move] = field(default_factory=dict)
    """The action to take for a task's path in a round, whatever the policy says."""
    trace: TraceTarget | None = None
    store: str | os.PathLike[str] | None = None
    must_stop: Callable[[], bool] | None = None
    """Asked while the run goes. If it says so, the run is abandoned."""


@dataclass(frozen=True, slots=True)
class Simulated:
    """A finished run, with its records and the flags that reached each of them."""

    run: Run
    journal: Journal
    retractions: Mapping[Entry, tuple[Flag, ...]]
    replies: Mapping[Call, Response] = field(default_factory=dict)
    """In a replay, the calls that got a model's reply on the wire."""
    is_scripted: bool = False
    is_out_of_time: bool = False


def simulate(
    target: Target,
    *,
    seed: int = 0,
    faults: Iterable[str | Fault] = (),
    events: Iterable[Mapping[str, Any]] = (),
    policy: str | Policy = "default",
    trace: TraceTarget | None = None,
    store: str | os.PathLike[str] | None = None,
    goal: str | None = None,
    constraints: Iterable[str] = (),
    max_rounds: int | None = None,
    settings: Mapping[str, object] | None = None,
    shuffle: bool = False,
    max_concurrency: int | None = None,
    max_tokens: int | None = None,
    recording: str | os.PathLike[str] | None = None,
    fakes: bool = False,
) -> Run:
    """Runs tasks or a scenario on the virtual clock, injects faults, and checks the invariants.

    `target` is a list of tasks, a function that returns one, or a scenario: its name, its path or its content as a
    dict. `faults`, `events` and `constraints` add to a scenario's own. `settings` changes any other part of it, by
    dotted keys such as `model.trust_stale`. `store` is a file that keeps the run, to go on from later. The tools of
    Python tasks really run, unless a `recording` that `coordinate` made answers for them. Such a replay stops with
    `InputError` before any other code connects, starts a process or writes a file, unless `fakes` says that is safe.
    """
    if not isinstance(seed, Integral):
        raise InputError(f"the seed is {seed!r}; give a whole number")
    if not isinstance(settings or {}, Mapping):
        raise InputError(f'`settings` is a {type(settings).__name__}; give a dict, such as {{"policy.max_age": "1h"}}')
    plan = load_plan(target)
    changes = dict(settings or {})
    if goal is not None:
        changes["goal"] = encodable(goal)
    limits = {"max_rounds": max_rounds, "max_concurrency": max_concurrency, "max_tokens": max_tokens}
    changes |= {name: limit for name, limit in limits.items() if limit is not None}
    added = names(constraints)
    if added:
        changes["constraints"] = plan.settings.constraints + added
    plan = plan.with_settings(changes).adding(faults, events).with_recording(recording)
    plan = plan.guarded(unless=fakes or recording is None)
    with rarer_collections():
        return run_plan(plan, Options(int(seed), policy, shuffle, trace=trace, store=store)).run


def run_plan(plan: Plan, options: Options) -> Simulated:
    def run() -> Simulated:
        guard = Guard(is_replay=plan.recording is not None) if plan.is_guarded else None
        with _as_recorded(plan.recording, options.seed) if plan.recording else nullcontext():
            return _Simulation(plan, options, guard).run()

    return _outside_any_loop(run)


@contextmanager
def _as_recorded(recording: Recording, seed: int) -> Iterator[None]:
    """In a replay the real clients run. They want a key, and add jitter to their retries with `random`."""
    missing = {name: value for name, value in recording.header.environment.items() if name not in os.environ}
    os.environ.update(missing)
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
        for name in missing:
            os.environ.pop(name, None)


class _Simulation:
    """One run: the coordinator in a simulated host, with the world acting between its rounds."""

    def __init__(self, plan: Plan, options: Options, guard: Guard | None) -> None:
        self._plan = plan
        self._guard = guard
        self._options = options
        self._loop = VirtualLoop(random.Random(options.seed) if options.shuffle else None)
        self._world = World(self._loop, plan.settings, options.seed)
        has_outages = any(fault.outage is not None for fault in plan.settings.faults)
        self._replay = plan.recording and TaskReplay(plan.recording, may_run_effects=not guard, has_outages=has_outages)
        self._forced = dict(options.forced)
        """The forced decisions that have not been made yet."""
        self._violations: list[Violation] = []
        with guarded_by(guard):
            tasks = plan.python_tasks()
        self._is_scripted = tasks is None
        self._loop.runs_user_code = not self._is_scripted
        self._tasks: Sequence[Task] = scripted_tasks(plan.scripts, self._world) if tasks is None else tasks
        self._loop.must_stop, self._is_out_of_time = options.must_stop, False
        self._sleeps = BlockingSleeps(self._loop)
        self._injector = FaultInjector(plan.settings.faults)
        if self._replay:
            self._injector.uses_http = self._replay.shows_requests
        elif self._is_scripted or guard:
            self._injector.uses_http = lambda call: False
        self._policy = resolve_policy(options.policy, plan.settings.policy)

    def run(self) -> Simulated:
        options = self._options
        stages: list[StageFactory] = [self._injector]
        if self._replay:
            stages += [self._replay, lambda state, started: self._sleeps.apply_here()]
        elif self._guard:
            stages.append(lambda state, started: self._guard)
        host = Host(
            self._start_clock,
            self._decide,
            policy_name(options.policy),
            versions=self._replay.version if self._replay else None,
            stages=stages,
            seed=options.seed,
            may_use_threads=not self._is_scripted,
        )
        try:
            with (
                rarer_collections(),
                open_run(host, self._plan.settings, self._tasks, options.trace, options.store) as active,
            ):
                stored_rounds = active.state.round
                with guarded_by(self._guard):
                    stopped = self._play(active)
                for message in self._warnings(active, stored_rounds):
                    active.state.write(Warned(message))
                run = active.finish(self._judge(active, active.result(stopped)))
                replies, state = self._replay.replies if self._replay else {}, active.state
                how = self._is_scripted, self._is_out_of_time
                return Simulated(run, state.journal, state.ledger.retractions, replies, *how)
        finally:
            self._loop.must_stop = None
            with guarded_by(self._guard):  # Tasks that are left clean up now.
                self._loop.close()
            self._sleeps.close()

    def _start_clock(self, stored: "StoredRun | None") -> Callable[[], float]:
        if stored:
            self._loop.start_at(_time_to_go_on(stored))
        return self._loop.time

    def _decide(self, task: str, signals: Signals) -> Decision:
        move = self._forced.pop((task, self._world.state.round), None)
        if move is None:
            return ask(self._policy, signals)
        reasons = [Reason(code="forced", detail="the policy was overruled")]
        if move == "rewind":
            return Decision(action="fork", reasons=[*reasons, Reason(code=REWOUND)])
        return Decision(action=move, reasons=reasons)

    def _play(self, active: ActiveRun) -> Literal["max_rounds", "max_tokens", "stuck"] | None:
        state = active.state
        self._loop.progress = state.journal.of(Ended)
        try:
            self._loop.run(self._main(active))
        except Stuck as stuck:
            self._is_out_of_time = isinstance(stuck, OutOfTime)
            running = [task.path for task in state.tasks.by_path.values() if task.running]
            detail = f"{stuck}; still running: {', '.join(running[:5]) or 'nothing'}"
            self._violations.append(Violation(invariant="terminates", detail=detail))
            abandon(state, "timeout", f"it never ended: {stuck}")
            return "stuck"
        except KeyboardInterrupt:
            abandon(state, "cancelled", "the run was stopped")
            raise
        orphans = self._loop.orphans()
        if orphans:
            first = getattr(orphans[0].get_coro(), "__qualname__", "one")
            detail = f"{count(len(orphans), 'background task')} outlived the run, starting with {first}"
            self._violations.append(Violation(invariant="no_orphans", detail=detail))
        return active.coordinator.stopped

    async def _main(self, active: ActiveRun) -> None:
        state, coordinator = active.state, active.coordinator
        self._world.begin(state, self._tasks)
        await self._world.after_round(state.round)
        coordinator.begin(self._tasks)
        while await coordinator.prepare_round():
            await coordinator.run_round()
            if self._replay and self._options.store is None:  # With a store, that is left to the user, as it was.
                self._replay.go_on_as_recorded(state)
            await self._world.after_round(state.round)

    def _warnings(self, active: ActiveRun, stored_rounds: int) -> list[str]:
        journal = active.state.journal
        found = [*self._injector.warnings(journal), *self._world.warnings(is_scripted=self._is_scripted)]
        found += self._loop.warnings
        found += self._replay.warnings if self._replay else ()
        for task, number in self._forced:
            if not 0 < number <= stored_rounds:
                found.append(f"no decision was made for {task} in round {number}, so none was forced")
        given = {warned.message for warned in journal.of(Warned)}
        return [message for message in found if message not in given]

    def _judge(self, active: ActiveRun, run: Run) -> Run:
        state = active.state
        score(run, state.journal, lambda: standing_claims(state, state.tasks.top_level()))
        run.violations = self._violations + check_invariants(state.journal, run)
        run.unmet = list(unmet(self._plan.settings.expect, run, state.journal))
        return run


def _time_to_go_on(stored: "StoredRun") -> float:
    """The last stored time or, if the process was killed during a pause, the end of that pause."""
    paused_until = 0.0
    for note in stored.notes():
        if isinstance(note, WorldEvent) and note.seconds is not None:
            paused_until = max(paused_until, note.t) + note.seconds
    return max(paused_until, stored.last_time)


def _outside_any_loop(work: Callable[[], T]) -> T:
    """A thread runs one event loop at a time, and a notebook or an async test has taken this thread's."""
    if not _is_loop_running():
        return work()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, work).result()


def _is_loop_running() -> bool:
    try:
        anyio.current_time()
    except RuntimeError:
        return asyncio._get_running_loop() is not None  # anyio sees a loop only from inside a task.
    return True
