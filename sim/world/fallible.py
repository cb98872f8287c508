"""Simulated subagents that suffer what the model sets: slow and failing tools, re-reading, mistakes and lost work."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from relevo.agents.calls.faults import strike_with
from relevo.agents.errors import ToolError
from relevo.agents.runtime.api import Context
from relevo.agents.runtime.task import Task
from relevo.agents.state.records import Noted, Session
from relevo.schemas.fault import Fault
from relevo.schemas.scenario import Script, Step
from relevo.sim.world.environment import World
from relevo.sim.world.scripted_agent import Follower, Stance, effect_of, work


class Fallible(Follower):
    """Each draw is keyed by the task, the step, the attempt and what it decides."""

    def __init__(self, script: Script, subtasks: Sequence[Task], world: World, origins: Mapping[str, Step]) -> None:
        """`origins` has the step that writes each key in the scenario."""
        super().__init__(script, subtasks, world)
        self._origins = origins

    async def _perform(self, ctx: Context, step: Step, place: int) -> None:
        for need in step.needs:
            origin = self._origins[need]
            if origin.source and origin.source != step.source:
                await self._reread(ctx, need, origin.source, origin.tokens)
        ctx.spend(step.tokens)
        effect, premises = effect_of(ctx, step, place), self._premises(step)
        await ctx.call(
            step.tool, self._tool, ctx, place, step.takes, source=step.source, effect=effect, because=premises
        )

    def _premises(self, step: Step) -> Sequence[str]:
        return step.needs

    async def _reread(self, ctx: Context, key: str, source: str, tokens: int) -> None:
        """A claim that came in a summary or a handover lacks the detail that work on it may need."""
        world = self._world
        if _has_read(world.state.sessions.by_name[ctx.session], source):
            return
        if not world.luck.happens(world.model.reread, ctx.task, source, "reread"):
            return
        ctx.spend(tokens)
        await ctx.call("reread", self._tool, ctx, source, 0, source=source)
        if world.has_changed_unflagged(source, key):
            ctx.changed(source, "seen on reading it again")
            raise ToolError("incomplete", f"{source} has changed since {key} was recorded")
        self._note(ctx, "world.repeat", key=key)

    async def _tool(self, ctx: Context, step_id: int | str, seconds: float) -> None:
        world, key = self._world, (ctx.task, step_id, ctx.attempt)
        luck, latency = world.luck, world.model.latency
        seconds += luck.duration(latency.model, *key, "model") + luck.duration(latency.tool, *key, "tool")
        await work(world, seconds)
        call = next(reversed(world.state.progress.jobs[ctx.task].in_flight))
        if luck.happens(self._failure_rate(ctx, call.number), *key, "failure"):
            kinds = world.model.failures.kinds
            kind = kinds[int(luck.draw(*key, "kind") * len(kinds))]
            fault = Fault(task=ctx.task, kind=kind, at=call.number, attempt=ctx.attempt)
            self._note(ctx, "fault.injected", call=call.number, tool=call.tool, kind=kind, fault=str(fault))
            await strike_with(fault, call.tool, work, world, 0)

    def _failure_rate(self, ctx: Context, call_number: int) -> float:
        failures, error = self._world.model.failures, ctx.last_error
        follows_failure = call_number == 1 and error and error.where.task == ctx.task and error.where.tool
        return failures.after_failure if follows_failure and failures.after_failure is not None else failures.rate

    def _claim(self, ctx: Context, step: Step, key: str) -> None:
        self._report(ctx, step, key, ctx.tokens)

    def _report(self, ctx: Context, step: Step, key: str, context_tokens: int) -> None:
        super()._claim(ctx, step, key)
        mistakes = self._world.model.mistakes
        chance = mistakes.rate * (1 + (mistakes.growth - 1) * context_tokens / mistakes.at_tokens)
        if step.confirms and self._world.luck.happens(chance, ctx.task, key, ctx.attempt, "mistake"):
            self._note(ctx, "world.mistake", key=key, story=f"{ctx.task} got {key} wrong, and no flag says so")

    def _note(self, ctx: Context, event: str, **fields: object) -> None:
        self._world.state.journal.write(Noted(event, {"task": ctx.task, "attempt": ctx.attempt, **fields}))


class _Unreported(NamedTuple):
    step: Step
    context_tokens: int
    premises: Sequence[str]
    """What it rests on, among the sources and claims that the ledger knows."""


class AllOrNothing(Fallible):
    """It keeps its claims to itself until its last step has run, so a failure takes them all with it."""

    def __init__(self, script: Script, subtasks: Sequence[Task], world: World, origins: Mapping[str, Step]) -> None:
        super().__init__(script, subtasks, world, origins)
        self._unreported: dict[str, _Unreported] = {}
        self._lost: set[str] = set()

    async def follow(self, ctx: Context) -> None:
        self._lost.update(self._unreported)
        self._unreported.clear()
        await super().follow(ctx)

    def _stance(self, ctx: Context, key: str) -> Stance:
        return "true" if key in self._unreported else super()._stance(ctx, key)

    def _premises(self, step: Step) -> Sequence[str]:
        names: list[str] = []
        for need in step.needs:
            names += self._unreported[need].premises if need in self._unreported else [need]
        return list(dict.fromkeys(names))

    def _claim(self, ctx: Context, step: Step, key: str) -> None:
        if key in self._lost and not step.effect:
            self._note(ctx, "world.repeat", key=key)
        self._unreported[key] = _Unreported(step, ctx.tokens, [*filter(None, [step.source]), *self._premises(step)])

    def _after_steps(self, ctx: Context) -> None:
        for key, claim in self._unreported.items():
            self._report(ctx, claim.step, key, claim.context_tokens)
        self._unreported.clear()
        self._lost.clear()


def _has_read(session: Session | None, source: str) -> bool:
    while session and source not in session.observations:
        session = session.parent
    return session is not None
