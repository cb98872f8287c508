"""The plainest simulated subagent. It follows a script, through the same `Context` that a user's agent gets."""

from collections.abc import Awaitable, Sequence
from typing import Literal

from relevo.agents.errors import ToolError
from relevo.agents.runtime.api import Context
from relevo.agents.runtime.task import Task
from relevo.schemas.scenario import Script, Step
from relevo.sim.world.environment import World

Stance = Literal["true", "discarded"] | None


class Follower:
    """Each step takes the time that the script gives, works, and is reported at once."""

    __slots__ = ("_script", "_subtasks", "_world")

    def __init__(self, script: Script, subtasks: Sequence[Task], world: World) -> None:
        self._script = script
        self._subtasks = subtasks
        self._world = world

    async def follow(self, ctx: Context) -> None:
        if ctx.action == "fresh_summary":
            ctx.spend(self._world.model.summary_tokens)
        if self._script.score:
            ctx.score(self._script.score)
        blocked = None
        for place, step in enumerate(self._script.steps):
            key = step.key
            if key and self._stance(ctx, key):
                continue
            unmet = self._unmet(ctx, step.needs) if step.needs else None
            if not unmet:
                await self._perform(ctx, step, place)
                if key:
                    self._claim(ctx, step, key)
            elif "discarded" in unmet.values():
                if key:
                    ctx.drop(key, step.text, because=unmet)
            elif not key:
                blocked = f"{step.tool} needs {', '.join(unmet)}, which nobody has"
        self._after_steps(ctx)
        if self._subtasks:
            await ctx.delegate(self._subtasks)
        if blocked:  # With no key to stay pending, the step would be skipped in silence.
            raise ToolError("incomplete", blocked)

    def _stance(self, ctx: Context, key: str) -> Stance:
        """What the agent makes of a key. It may go on believing a retracted claim that is still in its context."""
        world = self._world
        if not world.state.ledger.has_flags:
            return "true" if ctx.knows(key) else None
        retracted = ctx.retracted(key)
        if ctx.knows(key) and (
            not retracted or world.luck.happens(world.model.trust_stale, ctx.task, key, ctx.attempt, "trust")
        ):
            return "true"
        return "discarded" if retracted == "discarded" else None

    def _unmet(self, ctx: Context, needs: Sequence[str]) -> dict[str, Stance]:
        return {need: stance for need in needs if (stance := self._stance(ctx, need)) != "true"}

    def _perform(self, ctx: Context, step: Step, place: int) -> Awaitable[None]:
        ctx.spend(step.tokens)
        effect = step.effect and effect_of(ctx, step, place)
        return ctx.call(step.tool, work, self._world, step.takes, source=step.source, effect=effect, because=step.needs)

    def _claim(self, ctx: Context, step: Step, key: str) -> None:
        write = ctx.confirm if step.confirms else ctx.suppose if step.supposes else ctx.decide
        write(key, step.text, (step.source, *step.needs) if step.source else step.needs)

    def _after_steps(self, ctx: Context) -> None:
        """It has nothing left to report."""


def effect_of(ctx: Context, step: Step, place: int) -> str | bool:
    return f"{ctx.task}:{step.tool}:{place + 1}" if step.effect is True else step.effect


async def work(world: World, seconds: float) -> None:
    await world.loop.sleep(seconds)
