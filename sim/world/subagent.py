"""Turning a scenario's scripts into tasks, each with a simulated subagent for its body."""

from collections.abc import Callable, Sequence
from functools import partial

from relevo.agents.runtime.task import Task
from relevo.schemas.scenario import Script
from relevo.schemas.world import Model
from relevo.sim.scenario.validate import walk
from relevo.sim.world.environment import World
from relevo.sim.world.fallible import AllOrNothing, Fallible
from relevo.sim.world.scripted_agent import Follower

_Hire = Callable[[Script, Sequence[Task]], Follower]

_PLAIN = Model()


class _ScriptedTask(Task):
    """It expects its subtasks' keys only so that they show as pending. Having them all does not excuse a subtask."""

    __slots__ = ()
    _needs_every_subtask = True


def scripted_tasks(scripts: Sequence[Script], world: World) -> list[Task]:
    hire = _hiring(scripts, world)
    tasks = [_task(script, hire) for script in scripts]
    world.cast(tasks, scripted=True)
    world.loop.may_use_threads = False
    return tasks


def _hiring(scripts: Sequence[Script], world: World) -> _Hire:
    """The simplest kind of subagent that the model allows, which is also the fastest."""
    model = world.model
    mishaps = ("latency", "failures", "reread", "mistakes", "salvage")
    if all(getattr(model, name) == getattr(_PLAIN, name) for name in mishaps):
        return partial(Follower, world=world)
    origins = {key: step for _, script in walk(scripts) for step in script.steps if (key := step.key)}
    return partial(Fallible if model.salvage else AllOrNothing, world=world, origins=origins)


def _task(script: Script, hire: _Hire) -> Task:
    subtasks = [_task(subtask, hire) for subtask in script.subtasks]
    return _ScriptedTask(
        script.id,
        None if script.alternatives else hire(script, subtasks).follow,
        timeout=script.timeout,
        expects=script.all_keys,
        after=script.after,
        session=script.session,
        max_attempts=script.max_attempts,
        alternatives=[_task(branch, hire) for branch in script.alternatives],
    )
