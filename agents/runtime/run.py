"""Running real agents, on the real clock."""

import os
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from relevo.agents.policy.builtin import policy_name, resolve_policy
from relevo.agents.runtime.coordinator import Coordinator
from relevo.agents.runtime.result import build_run
from relevo.agents.runtime.task import Task, check_tasks, names
from relevo.agents.session.lifecycle import Lifecycle
from relevo.agents.session.sources import Versions, file_version
from relevo.agents.state.records import Constraint, RunBegan
from relevo.agents.state.state import State
from relevo.agents.tracing.writer import TraceTarget, run_ended, tracing
from relevo.schemas.decision import Policy
from relevo.schemas.errors import InputError
from relevo.schemas.run import Run
from relevo.schemas.settings import DEFAULT_MAX_ROUNDS, Settings
from relevo.schemas.text import encodable
from relevo.schemas.validation import explained

if TYPE_CHECKING:
    from relevo.agents.store.writer import Keeper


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
) -> Run:
    """Runs tasks in rounds, under asyncio or trio, until each is complete or has given up.

    `store` is a file that keeps the run, so that the same call goes on from where an earlier process stopped.
    `versions` gives a source's version now, or None if it has none. By default `file:` sources are hashed from disk.
    """
    tasks = check_tasks(tasks)
    if versions is not None and not callable(versions):
        raise InputError(f"`versions` is a {type(versions).__name__}; give a function from a source to its version")
    with explained(Settings):
        settings = Settings(goal=encodable(goal), constraints=names(constraints), max_rounds=max_rounds)
    decide = resolve_policy(policy, settings.policy)
    with open_store(store, settings, simulated=False, hashes_files=versions is file_version, trace=trace) as keeper:
        began_at = time.time() - (keeper.stored.time_now() if keeper else 0)
        state = State(lambda: time.time() - began_at)
        catch_up = keeper.catch_up if keeper else None
        coordinator = Coordinator(state, Lifecycle(state, decide, {}), versions=versions, catch_up=catch_up)
        if keeper:
            keeper.take_up(state, coordinator.halt)
        with tracing(state, trace) as warnings:
            begin_run(state, settings, policy_name(policy), None)
            finished = await coordinator.run(tasks, settings.max_rounds)
            run = build_run(state, coordinator.jobs, None if finished else "max_rounds")
            if keeper:
                keeper.complete(run)
            state.journal.write(run_ended(run))
    run.warnings += warnings
    return run


def open_store(
    path: str | os.PathLike[str] | None, settings: Settings, **how: Any
) -> "AbstractContextManager[Keeper | None]":
    """The keeper of the store at `path`. A run without one does not pay for importing SQLite."""
    if path is None:
        return nullcontext()
    if os.name != "posix":
        raise InputError(f"{path}: a store needs the file locks of Linux or macOS; on Windows, run under WSL")
    from relevo.agents.store.writer import keeping

    return keeping(path, settings.policy, **how)


def begin_run(state: State, settings: Settings, policy: str, seed: int | None) -> None:
    """Writes what a run is, and the constraints that its journal does not have yet."""
    state.journal.write(RunBegan(settings.name, settings.goal, encodable(policy), seed))
    for text in settings.constraints:
        if text not in state.ledger.constraints:
            state.journal.write(Constraint(text))
