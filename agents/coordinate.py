"""Running real agents, on the real clock."""

import time
from collections.abc import Iterable

from relevo.agents.coordinator import Coordinator
from relevo.agents.lifecycle import Lifecycle
from relevo.agents.policies import policy_name, resolve_policy
from relevo.agents.records import Constraint, RunBegan
from relevo.agents.result import build_run
from relevo.agents.state import State
from relevo.agents.task import Task, check_tasks, names
from relevo.agents.trace import TraceTarget, run_ended, tracing
from relevo.agents.versions import Versions, file_version
from relevo.schemas.decision import Policy
from relevo.schemas.run import Run
from relevo.schemas.scenario import DEFAULT_MAX_ROUNDS, Settings
from relevo.schemas.strict import explained
from relevo.schemas.text import encodable


async def coordinate(
    tasks: Iterable[Task],
    *,
    policy: str | Policy = "default",
    trace: TraceTarget | None = None,
    goal: str = "",
    constraints: Iterable[str] = (),
    max_rounds: int = DEFAULT_MAX_ROUNDS,
    versions: Versions = file_version,
) -> Run:
    """Runs tasks in rounds, under asyncio or trio, until each is complete or has given up.

    `versions` gives a source's version now, or None if it has none. By default `file:` sources are hashed from disk.
    """
    tasks = check_tasks(tasks)
    with explained(Settings):
        settings = Settings(goal=encodable(goal), constraints=names(constraints), max_rounds=max_rounds)
    began_at = time.time()
    state = State(lambda: time.time() - began_at)
    coordinator = Coordinator(state, Lifecycle(state, resolve_policy(policy, settings.policy), {}), versions=versions)
    with tracing(state, trace):
        begin_run(state, settings, policy_name(policy), None)
        finished = await coordinator.run(tasks, settings.max_rounds)
        run = build_run(state, coordinator.jobs, None if finished else "max_rounds")
        state.journal.write(run_ended(run))
    return run


def begin_run(state: State, settings: Settings, policy: str, seed: int | None) -> None:
    """Writes what a run is, and the constraints that its journal does not have yet."""
    state.journal.write(RunBegan(settings.name, settings.goal, encodable(policy), seed))
    for text in settings.constraints:
        if text not in state.ledger.constraints:
            state.journal.write(Constraint(text))
