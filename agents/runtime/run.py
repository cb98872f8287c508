"""Wiring a run together: its state, store, trace and coordinator. Both clocks come through `open_run`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal

from relevo.agents.calls import FaultInjector, StageFactory
from relevo.agents.recording import Recorder
from relevo.agents.runtime.api import Task, check_tasks
from relevo.agents.runtime.briefs import check_same_work
from relevo.agents.runtime.coordinator import Coordinator
from relevo.agents.runtime.fault_targets import check_faults, task_paths
from relevo.agents.runtime.host import Host, random_jitter, start_real_clock
from relevo.agents.runtime.result import build_run
from relevo.agents.runtime.working_folder import check_working_folder
from relevo.agents.session import (
    FileVersions,
    Versions,
    abandon,
    ask,
    distrust_unchecked,
    file_version,
    names,
    policy_name,
    resolve_policy,
    set_constraints,
)
from relevo.agents.state import LockedState, Priced, RunBegan, RunEnded, State, Warned
from relevo.agents.tracing import TraceTarget, tracing
from relevo.schemas.decision import Limits, Policy
from relevo.schemas.errors import InputError
from relevo.schemas.fault import Fault, parse_faults
from relevo.schemas.run import Run
from relevo.schemas.settings import DEFAULT_MAX_ROUNDS, Settings, simulated_keys, with_changes
from relevo.schemas.text import encodable
from relevo.schemas.validation import explained

if TYPE_CHECKING:
    from relevo.agents.store import StoreWriter


async def coordinate(
    tasks: Iterable[Task],
    *,
    policy: str | Policy = "default",
    trace: TraceTarget | None = None,
    store: str | os.PathLike[str] | None = None,
    goal: str = "",
    constraints: Iterable[str] = (),
    max_rounds: int = DEFAULT_MAX_ROUNDS,
    versions: Versions = file_version,
    max_concurrency: int | None = None,
    max_tokens: int | None = None,
    faults: Iterable[str | Fault] = (),
    record: str | os.PathLike[str] | None = None,
    settings: Mapping[str, object] | None = None,
) -> Run:
    """Runs tasks in rounds, under asyncio or trio, until each is complete or has given up.

    `store` is a file that keeps the run, so that the same call goes on from where an earlier process stopped.
    `versions` gives a source's version now, or None if it has none. By default `file:` sources are hashed from disk.
    `max_concurrency` limits the attempts that run at once, and `max_tokens` stops the run when it has used so many.
    `faults` are injected as in `simulate`, and take real time. `record` is a file for every call, to replay later.
    `settings` is as in `simulate`, for those that apply to a real run, such as `model.cache.lifetime`.
    """
    tasks = check_tasks(tasks)
    if versions is not None and not callable(versions):
        raise InputError(f"`versions` is a {type(versions).__name__}; give a function from a source to its version")
    chosen = with_changes(Settings(), settings or {})
    if key := next(simulated_keys(settings or {}), None):
        raise InputError(f"`settings`: {key} applies only to a simulation; leave it out, or call simulate")
    given = {
        "goal": encodable(goal) or chosen.goal,
        "constraints": chosen.constraints + names(constraints),
        "max_rounds": chosen.max_rounds if max_rounds == DEFAULT_MAX_ROUNDS else max_rounds,
        "max_concurrency": chosen.max_concurrency if max_concurrency is None else max_concurrency,
        "max_tokens": chosen.max_tokens if max_tokens is None else max_tokens,
        "faults": chosen.faults + parse_faults(faults),
    }
    with explained(Settings):
        chosen = Settings(**dict(chosen) | given)
    run, _ = await run_on_real_clock(tasks, chosen, policy, trace, store, record, versions)
    return run


async def run_on_real_clock(
    tasks: Sequence[Task],
    settings: Settings,
    policy: str | Policy,
    trace: TraceTarget | None,
    store: str | os.PathLike[str] | None,
    record: str | os.PathLike[str] | None,
    versions: Versions = file_version,
) -> tuple[Run, State]:
    """`coordinate`, for a caller that has its settings already, and may want the run's records."""
    check_faults(settings.faults, dict(task_paths(tasks)))
    recorder = None if record is None else Recorder(record, store)
    if versions is file_version:
        versions = FileVersions([store, record, recorder and recorder.file.draft, trace, getattr(trace, "name", None)])
    decide = resolve_policy(policy, settings.policy)
    injector = FaultInjector(settings.faults)
    stages: list[StageFactory] = [injector] if settings.faults else []
    host = Host(
        start_real_clock,
        lambda _, signals: ask(decide, signals),
        policy_name(policy),
        versions,
        on_version=recorder.note_version if recorder else None,
        stages=[*stages, recorder] if recorder else stages,
        jitter=random_jitter,
    )
    unnamed = settings.model_copy(update={"name": ""})  # In a real store, a name marks the records of a `Session`.
    with open_run(host, unnamed, tasks, trace, store) as active:
        coordinator = active.coordinator
        with recorder.writing(active.state, [task.id for task in tasks]) if recorder else nullcontext():
            coordinator.begin(tasks)
            while await coordinator.prepare_round():
                await coordinator.run_round()
        for message in (*injector.warnings(active.state.journal), *(recorder.warnings if recorder else ())):
            active.state.write(Warned(message))
        run = active.finish(active.result(coordinator.stopped))
        run.name = settings.name
        return run, active.state


@dataclass(frozen=True)
class ActiveRun:
    """A run that is wired up. Its owner drives the coordinator's rounds, and then takes the `result` to `finish`."""

    state: State
    coordinator: Coordinator
    store: StoreWriter | None
    warnings: Sequence[Iterable[str]]
    """Lists that may grow as the run goes."""

    def result(self, stopped: Literal["max_rounds", "max_tokens", "stuck"] | None) -> Run:
        run = build_run(self.state, list(self.coordinator.tasks), stopped)
        if self.store:
            run.warnings += self.store.warnings()
        return run

    def finish(self, run: Run) -> Run:
        """Writes the record that closes a trace."""
        if self.state.sinks:
            fields = run.model_dump(include={"status", "stopped", "metrics", "violations", "unmet"})
            self.state.write(RunEnded(**fields))
        run.warnings += chain.from_iterable(self.warnings)
        return run


@contextmanager
def open_run(
    host: Host,
    settings: Settings,
    tasks: Sequence[Task],
    trace: TraceTarget | None,
    store: str | os.PathLike[str] | None,
) -> Iterator[ActiveRun]:
    """Begins a run, or brings a stored one back. After the block nothing more is written to it."""
    with ExitStack() as stack:
        writer = None
        files = host.versions if isinstance(host.versions, FileVersions) else None
        if store is not None:
            how = {"simulated": host.seed is not None, "hashes_files": files is not None, "trace": trace}
            writer = stack.enter_context(open_store(store, settings.policy, **how))
            if host.seed is None:
                host = replace(host, disk=writer)
        clock = host.start_clock(writer.stored if writer else None)
        state = (LockedState if host.may_use_threads else State)(clock, settings.model)
        stack.callback(state.seal)
        coordinator = Coordinator(state, host, settings, writer.apply_requests if writer else lambda: None)
        if writer:
            writer.attach(state, coordinator.halt)
            if files:
                check_working_folder(state, writer.stored, files)
        check_same_work(state, settings, tasks)
        trace_warnings = stack.enter_context(tracing(state, trace))
        state.write(RunBegan(settings.name, settings.goal, encodable(host.policy_name), host.seed))
        if writer:
            state.write(Priced(settings.model))
            abandon(state, "crash", "its process died")
            writer.apply_requests()
            if files:
                distrust_unchecked(state)
        set_constraints(state, settings.constraints)
        # These describe how this process was started, so a store does not keep them for the next.
        warnings = [files.warnings if files else [], trace_warnings]
        yield ActiveRun(state, coordinator, writer, warnings)


def open_store(path: str | os.PathLike[str], limits: Limits, **how: Any) -> AbstractContextManager[StoreWriter]:
    if os.name != "posix":
        raise InputError(f"{path}: a store needs the file locks of Linux or macOS; on Windows, run under WSL")
    from relevo.agents.store import open_writer  # A run without a store does not pay for importing SQLite.

    return open_writer(path, limits, **how)
