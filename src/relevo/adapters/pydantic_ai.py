"""A pydantic-ai agent as the body of a task.

- Name a prefixed or renamed tool by either name, and an output function by its own name or its tool's.
- Templates get the validated arguments as JSON, after any `before_tool_execute` hook. An MCP tool in `sources` or
  `effects` is checked against its schema first, and a mistake goes back to the model.
- A tool that raises `ApprovalRequired` or `CallDeferred` counts as not run.
- An unfinished reply goes to the framework without its tool calls, so that a fallback may follow. A run that ends on it
  fails. One that a hook ends before the model has finished is `incomplete`.
- A `FallbackModel` is one call, however many models it tries.
- An inner agent's messages stay out of the session.
"""

from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from relevo import Context, InputError
from relevo.adapters._shared.context_tools import ContextFunction
from relevo.adapters._shared.framework_run import FrameworkRun
from relevo.adapters._shared.setup import AdapterSetup, check_options, missing_extra
from relevo.adapters._shared.tool_specs import Effects, Sources
from relevo.agents.runtime import set_answer, with_prompt

try:
    from pydantic_ai import AgentRunResult, RunContext
    from pydantic_ai.agent import AbstractAgent
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, ProcessHistory

    from relevo.adapters._pydantic_ai.inner_agent import InnerAgentHooks
    from relevo.adapters._pydantic_ai.main_agent import MainAgentHooks
    from relevo.adapters._pydantic_ai.origins import tool_names
except ImportError as error:
    raise missing_extra("pydantic-ai", error) from None

__all__ = ["RelevoCapability", "adapt"]

T = TypeVar("T")

_main: ContextVar[MainAgentHooks | None] = ContextVar("relevo_pydantic_ai_main_agent", default=None)
_inner_agents: WeakValueDictionary[int, AbstractAgent[Any, Any]] = WeakValueDictionary()
"""Those that have the capability. `effects` may name a tool of theirs, even if they never run."""


def adapt(
    agent: AbstractAgent[Any, T],
    prompt: str,
    *,
    sources: Sources | None = None,
    effects: Effects = (),
    read_only: Iterable[str] = (),
    context_tools: Iterable[ContextFunction] = (),
    relevo_tools: bool = True,
    **options: Any,
) -> Callable[[Context], Awaitable[AgentRunResult[T]]]:
    """A task's body that runs `agent` on `prompt`, and returns the run's result.

    `sources` maps a tool to what it reads, as in `{"read_file": "file:{path}"}`. `effects` names the tools that must
    not run twice. `read_only` names those that Relevo may run by itself, to read a stale source again. `context_tools`
    are further tools, which take the `Context` first. `relevo_tools=False` leaves out the `relevo_*` tools. `options`
    go to `agent.run`, and `deferred_tool_results` only if a call is waiting for them.
    """
    if not isinstance(agent, AbstractAgent):
        raise InputError(f"expected a pydantic_ai.Agent, but found a {type(agent).__name__}; pass the agent first")
    if taken := options.keys() & {"message_history", "conversation"}:
        raise InputError(f"{min(taken)} is the session's to supply; leave it out")
    check_options(options, agent.run, AbstractAgent.run)
    setup = AdapterSetup(agent, prompt, sources, effects, read_only, context_tools, relevo_tools)
    options.setdefault("infer_name", False)  # It would name the agent after a variable of ours.
    capabilities, answers = options.pop("capabilities", None) or (), options.pop("deferred_tool_results", None)

    async def body(ctx: Context) -> AgentRunResult[T]:
        run = FrameworkRun(ctx, setup, "pydantic-ai")
        setup.specs.note_tools(name for inner in list(_inner_agents.values()) for name in tool_names(inner))
        hooks = MainAgentHooks(run, agent, options.get("output_type"))
        start = hooks.start(answers, may_trim=_may_trim(agent, capabilities))

        async def run_agent() -> AgentRunResult[T]:
            _main.set(hooks)
            result: AgentRunResult[T] = await agent.run(**start, capabilities=[*capabilities, hooks], **options)
            return result

        try:
            result = await run.finish(run_agent)
        finally:
            hooks.save_all()  # By now the framework has added the results of a turn that was cut short.
        hooks.check_ending(result)
        set_answer(ctx, result.output)
        return result

    return with_prompt(body, prompt)


class RelevoCapability(AbstractCapability[Any]):
    """For an agent that a tool runs: its requests and tools become calls, as the outer `adapt` describes them.

    It does nothing outside a task, or on the agent that `adapt` was given.
    """

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> AbstractCapability[Any]:
        _inner_agents[id(agent)] = agent
        return self

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        run, main = FrameworkRun.current(), _main.get()
        if run is None or (main and not main.has_begun):
            return self
        return InnerAgentHooks(run, ctx.agent)


def _may_trim(agent: AbstractAgent[Any, Any], more: Iterable[object]) -> bool:
    """Whether a history processor stands between the messages and the model."""
    capabilities = list(more)
    agent.root_capability.apply(capabilities.append)
    return any(isinstance(each, ProcessHistory) for each in capabilities)
