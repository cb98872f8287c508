"""Running a plan on the virtual clock, and judging the run."""

import asyncio
import os
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import anyio

from relevo.agents.calls.faults import Injector
from relevo.agents.policy.builtin import policy_name, resolve_policy
from relevo.agents.runtime.coordinator import Coordinator
from relevo.agents.runtime.result import build_run
from relevo.agents.runtime.run import begin_run, open_store
from relevo.agents.runtime.task import Task, names
from relevo.agents.session.lifecycle import Lifecycle
from relevo.agents.session.outcomes import abandon
from relevo.agents.state.journal import History
from relevo.agents.state.records import Ended, Noted, RunBegan
from relevo.agents.state.state import State
from relevo.agents.tracing.writer import TraceTarget, run_ended, tracing
from relevo.schemas.decision import Action, Policy
from relevo.schemas.errors import InputError
from relevo.schemas.fault import Fault
from relevo.schemas.run import Run, Violation
from relevo.schemas.text import count, encodable
from relevo.sim.checks import ground_truth as truth
from relevo.sim.checks import invariants
from relevo.sim.checks.expectations import unmet
from relevo.sim.clock.gc import rarer_collections
from relevo.sim.clock.loop import Stuck, VirtualLoop
from relevo.sim.scenario.plan import Plan, Target, load_plan
from relevo.sim.world.environment import World

if TYPE_CHECKING:
    from relevo.agents.store.recovery import Stored
    from relevo.agents.store.writer import Keeper

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    """How one run of a plan differs from the next."""

    seed: int = 0
    policy: str | Policy = "default"
    shuffle: bool = False
    """Whether the seed also orders what happens in the same instant."""
    forced: Mapping[tuple[str, int], Action] = field(default_factory=dict)
    """The action to take for a task's path in a round, whatever the policy says."""
    trace: TraceTarget | None = None
    store: str | os.PathLike[str] | None = None


class Simulated(NamedTuple):
    run: Run
    history: History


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
) -> Run:
    """Runs tasks or a scenario on the virtual clock, injects faults, and checks the invariants.

    `target` is a list of tasks, a function that returns one, or a scenario: its name, its path or its content as a
    dict. `faults`, `events` and `constraints` add to a scenario's own. `settings` changes any other part of it, by
    dotted keys such as `model.trust_stale`. `store` is a file that keeps the run, to go on from later. The tools of
    Python tasks really run.
    """
    if not isinstance(seed, Integral):
        raise InputError(f"the seed is {seed!r}; give a whole number")
    if not isinstance(settings or {}, Mapping):
        raise InputError(f'`settings` is a {type(settings).__name__}; give a dict, such as {{"policy.max_age": "1h"}}')
    plan = load_plan(target)
    changes = {
        "goal": goal and encodable(goal),
        "constraints": (added := names(constraints)) and plan.settings.constraints + added,
        "max_rounds": max_rounds,
    }
    plan = plan.with_settings({**(settings or {}), **{k: v for k, v in changes.items() if v not in (None, ())}})
    with rarer_collections():
        return run_plan(plan.adding(faults, events), Options(int(seed), policy, shuffle, trace=trace, store=store)).run


def run_plan(plan: Plan, options: Options) -> Simulated:
    def work() -> Simulated:
        with open_store(options.store, plan.settings, simulated=True, trace=options.trace) as keeper:
            return _Simulation(plan, options, keeper).run()

    return _outside_any_loop(work)


class _Simulation:
    def __init__(self, plan: Plan, options: Options, keeper: "Keeper | None" = None) -> None:
        self.settings = settings = plan.settings
        self.options = options
        self.keeper = keeper
        start = _time_to_go_on(keeper.stored) if keeper else 0.0
        self.loop = VirtualLoop(start, shuffle=random.Random(options.seed) if options.shuffle else None)
        self.state = state = State(self.loop.time, settings.model.cache)
        if keeper:
            keeper.take_up(state, lambda error: self.coordinator.halt(error))
        self.world = World(self.loop, state, settings, options.seed)
        self.injector = Injector(state.journal, settings.faults)
        self.tasks: Sequence[Task] = plan.tasks(self.world)
        forced = {(task, n): action for (task, n), action in options.forced.items() if not 0 < n <= state.round}
        self.lifecycle = Lifecycle(state, resolve_policy(options.policy, settings.policy), forced)
        self.coordinator = Coordinator(
            state,
            self.lifecycle,
            intercept=self.injector.intercept if settings.faults else None,
            catch_up=keeper.catch_up if keeper else None,
            after_round=self.world.after_round,
        )
        self.violations: list[Violation] = []
        state.journal.on(Ended, self.loop.note_progress)

    def run(self) -> Simulated:
        try:
            with tracing(self.state, self.options.trace) as warnings, rarer_collections():
                begin_run(self.state, self.settings, policy_name(self.options.policy), self.options.seed)
                stopped = self._play()
                for message in self._warnings():
                    self.state.journal.write(Noted("warning", {"message": message}))
                result = self._judge(build_run(self.state, self.coordinator.jobs, stopped))
                self.state.journal.write(run_ended(result.run))
            result.run.warnings += warnings
            return result
        finally:
            self.state.journal.seal()
            self.loop.close()
            self.state.close()

    def _play(self) -> Literal["max_rounds", "stuck"] | None:
        try:
            finished = self.loop.run(self._main())
        except Stuck as stuck:
            running = [job.path for job in self.state.progress.jobs.values() if job.running]
            detail = f"{stuck}; still running: {', '.join(running[:5]) or 'nothing'}"
            self.violations.append(Violation(invariant="terminates", detail=detail))
            abandon(self.state, "timeout", f"it never ended: {stuck}")
            return "stuck"
        except KeyboardInterrupt:
            abandon(self.state, "cancelled", "the run was stopped")
            raise
        if orphans := self.loop.unfinished():
            first = getattr(orphans[0].get_coro(), "__qualname__", "one")
            detail = f"{count(len(orphans), 'background task')} outlived the run, starting with {first}"
            self.violations.append(Violation(invariant="no_orphans", detail=detail))
        return None if finished else "max_rounds"

    async def _main(self) -> bool:
        self.world.begin()
        await self.world.after_round(self.state.round)
        return await self.coordinator.run(self.tasks, self.settings.max_rounds)

    def _warnings(self) -> list[str]:
        found = [*self.injector.warnings(), *self.world.warnings(), *self.lifecycle.warnings()]
        if self.keeper is None:
            return found
        history, name = self.state.journal.history, self.settings.name
        if (first := history.of(RunBegan)[0].name) != name:
            found.append(f"the store began with {first!r}; a task of {name!r} with the same id counts as the same task")
        given = {note.fields["message"] for note in history.of(Noted) if note.event == "warning"}
        return [message for message in found if message not in given]

    def _judge(self, run: Run) -> Simulated:
        if self.keeper:
            self.keeper.complete(run)
        history = self.state.journal.history
        truth.score(run, history)
        run.violations = self.violations + invariants.check(history, run)
        run.unmet = list(unmet(self.settings.expect, run, history))
        return Simulated(run, history)


def _time_to_go_on(stored: "Stored") -> float:
    """The last stored time or, if the process was killed during a pause, the end of that pause."""
    paused_until = 0.0
    for note in stored.notes("world.pause"):
        paused_until = max(paused_until, note.t) + note.fields["seconds"]
    return max(paused_until, stored.last_time)


def _outside_any_loop(work: Callable[[], T]) -> T:
    """A thread runs one event loop at a time, and a notebook or an async test has taken this thread's."""
    if not _is_loop_running():
        return work()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


def _is_loop_running() -> bool:
    try:
        anyio.current_time()
    except RuntimeError:
        return asyncio._get_running_loop() is not None  # anyio sees a loop only from inside a task.
    return True
