"""A pydantic-ai agent as the body of a task.

- Name a prefixed or renamed tool by either name, and an output function by its own name or its tool's.
- Templates get the validated arguments, after any `before_tool_execute` hook. An MCP tool in `sources` or `effects` is
  checked against its schema first, and a mistake goes back to the model.
- A tool that raises `ApprovalRequired` or `CallDeferred` counts as not run.
- A run that ends on a cut-off or refused reply fails, with the text so far as its `answer`. One that a hook ends before
  the model has finished is `incomplete`.
- A `FallbackModel` is one call, however many models it tries.
- An inner agent's messages stay out of the session.
"""

from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from typing import Any, TypeVar

from relevo import Context, InputError
from relevo.adapters._shared.context_tools import ContextFunction, offered
from relevo.adapters._shared.extras import missing_extra
from relevo.adapters._shared.framework_run import FrameworkRun
from relevo.adapters._shared.prompt import check_prompt, opening
from relevo.adapters._shared.tool_specs import Effects, Sources, ToolSpecs, check_options
from relevo.agents.runtime import set_answer, with_prompt

try:
    from pydantic_ai import AgentRunResult, DeferredToolRequests, RunContext
    from pydantic_ai.agent import AbstractAgent
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, ProcessHistory

    from relevo.adapters._pydantic_ai.inner_agent import InnerAgentHooks
    from relevo.adapters._pydantic_ai.main_agent import MainAgentHooks
    from relevo.adapters._pydantic_ai.origins import agents_used_by, functions_of
except ImportError as error:
    raise missing_extra("pydantic-ai", error) from None

__all__ = ["RelevoCapability", "adapt"]

T = TypeVar("T")

_lead: ContextVar[MainAgentHooks | None] = ContextVar("relevo_pydantic_ai_lead", default=None)


def adapt(
    agent: AbstractAgent[Any, T],
    prompt: str,
    *,
    sources: Sources | None = None,
    effects: Effects = (),
    context_tools: Iterable[ContextFunction] = (),
    **options: Any,
) -> Callable[[Context], Awaitable[AgentRunResult[T]]]:
    """A task's body that runs `agent` on `prompt`, and returns the run's result.

    `sources` maps a tool to what it reads, as in `{"read_file": "file:{path}"}`. `effects` names the tools that must
    not run twice. `context_tools` are further tools, which take the `Context` first. `options` go to `agent.run`.
    """
    if not isinstance(agent, AbstractAgent):
        raise InputError(f"expected a pydantic_ai.Agent, but found a {type(agent).__name__}; pass the agent first")
    if taken := options.keys() & {"message_history", "conversation"}:
        raise InputError(f"{min(taken)} is the session's to supply; leave it out")
    check_prompt(prompt)
    check_options(options, agent.run, AbstractAgent.run)
    specs, tools = ToolSpecs(sources, effects), offered(context_tools)
    capabilities = options.pop("capabilities", None) or ()

    output_type = options.get("output_type") or agent.output_type

    async def body(ctx: Context) -> AgentRunResult[T]:
        calls = FrameworkRun(ctx, specs)
        lead = MainAgentHooks(calls, output_type, tools, _inner_tools)
        history = lead.history()
        told = [part.content for message in history for part in message.parts if part.part_kind == "user-prompt"]
        text = opening(ctx, prompt, () if _may_trim(agent, capabilities) else told)

        async def run() -> AgentRunResult[T]:
            _lead.set(lead)
            return await agent.run(text, message_history=history, capabilities=[*capabilities, lead], **options)

        try:
            result = await calls.run(run)
        finally:
            lead.save_all()  # By now the framework has added the results of a turn that was cut short.
            if lead.replies.error and lead.replies.last:
                set_answer(ctx, lead.replies.last.text)
        if not isinstance(result.output, DeferredToolRequests):
            set_answer(ctx, result.output)
        lead.check_ending(result)
        return result

    return with_prompt(body, prompt)


class RelevoCapability(AbstractCapability[Any]):
    """For an agent that a tool runs: its requests and tools become calls, under the outer `adapt`'s terms.

    It does nothing outside a task, or on the agent that `adapt` was given.
    """

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        calls, lead = FrameworkRun.current(), _lead.get()
        if calls is None or (lead and not lead.has_begun):
            return self
        return InnerAgentHooks(calls, ctx.agent.output_type if ctx.agent else None)


def _may_trim(agent: AbstractAgent[Any, Any], more: Iterable[object]) -> bool:
    """Whether a history processor stands between the messages and the model."""
    capabilities = list(more)
    agent.root_capability.apply(capabilities.append)
    return any(isinstance(each, ProcessHistory) for each in capabilities)


def _inner_tools(functions: Iterable[Callable[..., Any]]) -> set[str]:
    """The tools of the agents that these functions are seen to run, at any depth, if they have the capability."""
    names: set[str] = set()
    waiting, seen = list(functions), set()
    while waiting:
        for agent in agents_used_by(waiting.pop()):
            capabilities: list[AbstractCapability[Any]] = []
            agent.root_capability.apply(capabilities.append)
            if id(agent) not in seen and any(isinstance(each, RelevoCapability) for each in capabilities):
                seen.add(id(agent))
                inner = functions_of(agent)
                names.update(inner)
                waiting.extend(inner.values())
    return names
