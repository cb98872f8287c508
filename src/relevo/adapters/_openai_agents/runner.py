"""Running copies of the user's agents, whose requests and tool uses are calls.

`Agent.as_tool` hides its agent in a closure, and a tool may call `Runner.run` itself. Both go through the SDK's default
runner, so a runner of ours takes that place. Outside an adapted body it only passes each run on to the one before it.
"""

import copy
import weakref
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from agents.agent import Agent, ToolsToFinalOutputResult
from agents.handoffs import Handoff
from agents.models.interface import Model
from agents.result import RunResult
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner
from agents.run_config import RunConfig
from agents.tool import FunctionTool

from relevo import Context, InputError, current
from relevo.adapters._openai_agents.requests import CallingModel, CallingProvider, active_agent
from relevo.adapters._openai_agents.tools import Escape, ReportingServer, as_call, names_of
from relevo.adapters._openai_agents.views import Base, view
from relevo.adapters._shared.framework_run import FrameworkRun

_adapted: ContextVar[Context | None] = ContextVar("relevo_openai_agents", default=None)


class _CallingAgent(Base):  # type: ignore[misc]
    """A mixin for an `Agent`. The SDK asks for its tools before each request, and MCP tools exist only then."""

    async def get_all_tools(self, run_context: Any) -> list[Any]:
        active_agent.set(self)
        tools = [_calling(tool) for tool in await super().get_all_tools(run_context)]
        if run := FrameworkRun.current():
            run.specs.check_spelling([name for tool in tools for name in names_of(tool)])
            for tool in tools:
                if tool.name in run.specs and not isinstance(tool, FunctionTool):
                    cause = f"{tool.name} is a {type(tool).__name__}, whose uses Relevo cannot see"
                    raise InputError(f"sources and effects: {cause}; make it a function tool, or leave it out")
        return tools


class Copies:
    """One run's copy of each agent, made when it is first met, so that handoffs may form a cycle."""

    def __init__(self, more_tools: Sequence[FunctionTool] = (), *, is_main: bool = False) -> None:
        self._more_tools = more_tools
        self._copies: dict[int, Agent[Any]] = {}
        self._originals: dict[int, Agent[Any]] = {}
        self._inner = Copies() if is_main else self

    def of(self, agent: Agent[Any]) -> Agent[Any]:
        if id(agent) in self._copies:
            return self._copies[id(agent)]
        made = view(copy.copy(agent), _CallingAgent)
        self._copies[id(agent)] = self._copies[id(made)] = made
        self._originals[id(made)] = agent
        if isinstance(agent.model, Model):
            made.model = view(agent.model, CallingModel)
        made.tools = [*map(_calling, agent.tools), *self._more_tools]
        for tool in made.tools:
            if isinstance(tool, FunctionTool) and tool._agent_instance:  # A saved run finds its inner agents here.
                tool._agent_instance = self._inner.of(tool._agent_instance)
        made.mcp_servers = [view(server, ReportingServer) for server in agent.mcp_servers]
        made.handoffs = [self._handoff(each) if isinstance(each, Handoff) else self.of(each) for each in agent.handoffs]
        if agent.tool_use_behavior == "stop_on_first_tool":
            made.tool_use_behavior = self._stop_on_first_own_tool
        if self._more_tools:
            made.reset_tool_choice = False  # Until `note_use`, as recording a finding must not lift a forced choice.
        return made

    def note_use(self, made: Agent[Any], tool: str | None) -> None:
        original = self.original(made)
        if original and all(each.name != tool for each in self._more_tools):
            made.reset_tool_choice = original.reset_tool_choice

    def original(self, made: Agent[Any]) -> Agent[Any] | None:
        return self._originals.get(id(made))

    def _handoff(self, handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        async def invoke(context: Any, arguments: str) -> Agent[Any]:
            return self.of(await handoff.on_invoke_handoff(context, arguments))

        made = copy.copy(handoff)
        made.on_invoke_handoff = invoke
        if target := _target(handoff):
            made._agent_ref = weakref.ref(self.of(target))  # A saved run finds its agents here.
        return made

    def _stop_on_first_own_tool(self, context: Any, results: list[Any]) -> ToolsToFinalOutputResult:
        """Recording a finding must not end the run."""
        added = {tool.name for tool in self._more_tools}
        for result in results:
            if result.tool.name not in added:
                return ToolsToFinalOutputResult(True, result.output)
        return ToolsToFinalOutputResult(False)


def reachable(first: Agent[Any], *, through_tools: bool = False) -> list[Agent[Any]]:
    """`first`, and the agents that its handoffs lead to at any depth, in a fixed order."""
    found = [first]
    for agent in found:
        others: list[Any] = [_target(each) for each in agent.handoffs]
        if through_tools:
            others += [getattr(tool, "_agent_instance", None) for tool in agent.tools]
        for other in others:
            if other is not None and not any(other is each for each in found):
                found.append(other)
    return found


def _target(handoff: Any) -> Any:
    if isinstance(handoff, Handoff):
        return handoff._agent_ref and handoff._agent_ref()
    return handoff


def _calling(tool: Any) -> Any:
    return as_call(tool) if isinstance(tool, FunctionTool) else tool


def calling_config(given: RunConfig | dict[str, Any] | None) -> RunConfig:
    config = copy.copy(given) if isinstance(given, RunConfig) else RunConfig(**given or {})
    config.model_provider = view(config.model_provider, CallingProvider)
    if isinstance(config.model, Model):
        config.model = view(config.model, CallingModel)
    return config


class _Runner(AgentRunner):
    """Gives copies to the runs that begin inside an adapted body."""

    def __init__(self, previous: AgentRunner) -> None:
        self.previous = previous

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if not _is_adapted():
            return await self.previous.run(starting_agent, input, **options)
        return await self.run_copy(Copies(), starting_agent, input, options)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        return self.previous.run_sync(starting_agent, input, **options)

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        if _is_adapted():
            starting_agent = Copies().of(starting_agent)
            options["run_config"] = calling_config(options.get("run_config"))
        return self.previous.run_streamed(starting_agent, input, **options)

    async def run_copy(self, copies: Copies, agent: Agent[Any], input: Any, options: dict[str, Any]) -> RunResult:
        given = options.pop("run_config", None)
        config = calling_config(given)
        try:
            result = await self.previous.run(copies.of(agent), input, run_config=config, **options)
        except Escape as escape:
            raise escape.error from escape.error.__cause__
        finally:
            if not isinstance(given, RunConfig) and "model_provider" not in (given or {}):
                await config.model_provider.aclose()  # As the SDK does with a provider that it has made.
        result._last_agent = copies.original(result.last_agent) or result.last_agent
        return result


def _is_adapted() -> bool:
    ctx = current()
    return ctx is not None and ctx is _adapted.get()


async def run_main(ctx: Context, copies: Copies, agent: Agent[Any], input: Any, options: dict[str, Any]) -> RunResult:
    """Runs a body's own agent. Call it in a task of its own, whose inner runs will then be seen."""
    runner = get_default_agent_runner()
    if not isinstance(runner, _Runner):
        runner = _Runner(runner)
        set_default_agent_runner(runner)
    _adapted.set(ctx)
    return await runner.run_copy(copies, agent, input, options)
