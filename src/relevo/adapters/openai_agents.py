"""An agent of the OpenAI Agents SDK as the body of a task.

- The run gets copies of your agents, and those are what hooks see.
- Another task or prompt in a session starts with the agent that it was given, whatever handoffs came before.
- To see inner agents, the adapter wraps the SDK's default runner. An inner stream's events come all at once.
- A tool's or an inner agent's exception still goes to the model as text, but the call has failed, and an effect is
  unknown. A tool's own `ToolError` ends the attempt, unless you gave a `failure_error_function`.
- A guardrail's tripwire is `denied`.
"""

import copy
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any

from relevo import Context, InputError
from relevo.adapters._shared.context_tools import ContextFunction
from relevo.adapters._shared.framework_run import FrameworkRun
from relevo.adapters._shared.setup import AdapterSetup, check_options, missing_extra
from relevo.adapters._shared.tool_specs import Effects, Sources
from relevo.agents.runtime import set_answer, with_prompt

try:
    from agents.agent import Agent
    from agents.result import RunResult
    from agents.run import Runner
    from agents.run_config import RunConfig
except ImportError as error:
    raise missing_extra("openai-agents", error) from None

from relevo.adapters._openai_agents.conversation import ConversationHooks
from relevo.adapters._openai_agents.runner import Copies, reachable, run_main
from relevo.adapters._openai_agents.tools import as_function_tool

__all__ = ["adapt"]

_SESSIONS_OWN = {"input", "session", "previous_response_id", "auto_previous_response_id", "conversation_id"}


def adapt(
    agent: Agent[Any],
    prompt: str,
    *,
    sources: Sources | None = None,
    effects: Effects = (),
    read_only: Iterable[str] = (),
    context_tools: Iterable[ContextFunction] = (),
    relevo_tools: bool = True,
    approvals: Mapping[str, bool] | None = None,
    **options: Any,
) -> Callable[[Context], Awaitable[RunResult]]:
    """A task's body that runs `agent` on `prompt`, and returns the run's result.

    `sources` maps a tool to what it reads, as in `{"read_file": "file:{path}"}`. `effects` names the tools that must
    not run twice. `read_only` names those that Relevo may run by itself, to read a stale source again. `context_tools`
    are further tools, which take the `Context` first. `relevo_tools=False` leaves out the `relevo_*` tools. `approvals`
    answers the tool calls that wait, by their ids. `options` go to `Runner.run`.
    """
    if not isinstance(agent, Agent):
        raise InputError(f"expected an agents.Agent, but found a {type(agent).__name__}; pass the agent first")
    if taken := [name for name in options if name in _SESSIONS_OWN and options[name]]:
        raise InputError(f"{taken[0]}: the conversation is the session's to supply; leave it out")
    if approvals and not (
        isinstance(approvals, Mapping) and all(isinstance(each, bool) for each in approvals.values())
    ):
        raise InputError('approvals: map the id of each waiting call to True or False, as in {"call_1": True}')
    check_options(options, Runner.run)
    setup = AdapterSetup(agent, prompt, sources, effects, read_only, context_tools, relevo_tools)
    config = options.get("run_config") or {}
    if not isinstance(config, RunConfig | dict):
        raise InputError(f"run_config: found a {type(config).__name__}; give an agents.RunConfig")
    input_filter = _settings(config).get("call_model_input_filter")

    async def body(ctx: Context) -> RunResult:
        run = FrameworkRun(ctx, setup, "openai-agents")
        run.may_mask_results = input_filter is not None
        run.specs.note_tools(tool.name for each in reachable(agent, through_tools=True) for tool in each.tools)
        copies = Copies([as_function_tool(tool, run) for tool in setup.tools.values()], is_main=True)
        conversation = ConversationHooks(run, agent, copies, options.get("hooks"), input_filter)
        # The SDK runs the input guardrails of the agent that it starts with, and a resume must not get round them.
        copies.of(conversation.active).input_guardrails = agent.input_guardrails
        run_config = copy.copy(config)
        _settings(run_config)["call_model_input_filter"] = conversation.before_request
        start: Any = await conversation.waiting_state(approvals, options.get("context"))
        if start is None:
            history = conversation.history()
            told = [item["content"] for item in history if item.get("role") == "user"]
            # A filter may keep any earlier message from the model.
            start = [*history, {"role": "user", "content": run.opening(() if input_filter else told)}]
        run_options = options | {"hooks": conversation, "run_config": run_config}
        result = await run.finish(partial(run_main, ctx, copies, conversation.active, start, run_options))
        conversation.finish(result)
        set_answer(ctx, result.final_output)
        return result

    return with_prompt(body, prompt)


def _settings(config: RunConfig | dict[str, Any]) -> dict[str, Any]:
    return config if isinstance(config, dict) else vars(config)
