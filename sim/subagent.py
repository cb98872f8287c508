"""The simulated subagent. It follows a script, through the same `Context` that a user's agent gets."""

from collections.abc import Iterable
from functools import partial
from typing import Literal

from relevo.agents.context import Context
from relevo.agents.failure import ToolError
from relevo.agents.task import Task
from relevo.schemas.scenario import Script, Step
from relevo.sim.world import World


class _ScriptedTask(Task):
    """It expects its subtasks' keys only so that they show as pending. Having them all does not excuse a subtask."""

    __slots__ = ()
    _needs_every_subtask = True


def scripted_tasks(scripts: Iterable[Script], world: World) -> list[Task]:
    return [_task(script, world) for script in scripts]


def _task(script: Script, world: World) -> Task:
    subtasks = scripted_tasks(script.subtasks, world)
    return _ScriptedTask(
        script.id,
        None if script.alternatives else partial(_follow, script, subtasks, world),
        timeout=script.timeout,
        expects=[key for step in script.steps if (key := step.key)] + [key for t in subtasks for key in t.expects],
        after=script.after,
        session=script.session,
        max_attempts=script.max_attempts,
        alternatives=scripted_tasks(script.alternatives, world),
    )


async def _follow(script: Script, subtasks: list[Task], world: World, ctx: Context) -> None:
    if ctx.action == "fresh_summary":
        ctx.spend(world.model.summary_tokens)
    if script.score:
        ctx.score(script.score)
    blocked = None
    for place, step in enumerate(script.steps):
        key = step.key
        if key and _stance(ctx, world, key):
            continue
        unmet = {need: stance for need in step.needs if (stance := _stance(ctx, world, need)) != "true"}
        if not unmet:
            ctx.spend(step.tokens)
            effect = f"{ctx.task}:{step.tool}:{place + 1}" if step.effect is True else step.effect
            await ctx.call(step.tool, _work, world, step.takes, source=step.source, effect=effect, because=step.needs)
            if key:
                _claim(ctx, step, key)
        elif "discarded" in unmet.values():
            if key:
                ctx.drop(key, step.text, because=unmet)
        elif not key:
            blocked = f"{step.tool} needs {', '.join(unmet)}, which nobody has"
    if subtasks:
        await ctx.delegate(subtasks)
    if blocked:  # With no key to stay pending, the step would be skipped in silence.
        raise ToolError("incomplete", blocked)


def _stance(ctx: Context, world: World, key: str) -> Literal["true", "discarded"] | None:
    """What the agent makes of a key. It may go on believing a retracted claim that is still in its context."""
    retracted = ctx.retracted(key)
    if ctx.knows(key) and (not retracted or world.draw(ctx.task, key, ctx.attempt, "trust") < world.model.trust_stale):
        return "true"
    return "discarded" if retracted == "discarded" else None


async def _work(world: World, seconds: float) -> None:
    await world.loop.sleep(seconds)


def _claim(ctx: Context, step: Step, key: str) -> None:
    write = ctx.confirm if step.confirms else ctx.suppose if step.supposes else ctx.decide
    write(key, step.text, (step.source, *step.needs) if step.source else step.needs)
