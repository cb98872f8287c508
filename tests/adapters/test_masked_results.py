"""What the user's hooks hide from a model stays out of summaries, outcomes and resumed conversations."""

import anyio
import pytest
from adapters.frameworks import use
from kit import outcome, outcomes

import relevo
from relevo import Task

ADDRESS = "bob@example.com"


@relevo.tool
async def database() -> str:
    return ADDRESS


async def customer() -> str:
    return await database()


def tool_wrapper(framework):
    from langchain.agents.middleware import wrap_tool_call

    @wrap_tool_call
    async def mask(request, handler):
        return (await handler(request)).model_copy(update={"content": "REDACTED"})

    return {"agent": {"middleware": [mask, framework.adapter.RelevoMiddleware()]}}


def pii_middleware(framework):
    from langchain.agents.middleware import PIIMiddleware

    mask = PIIMiddleware("email", apply_to_input=False, apply_to_tool_results=True)
    return {"agent": {"middleware": [mask, framework.adapter.RelevoMiddleware()]}}


def capability(_):
    from pydantic_ai.capabilities import AbstractCapability

    class Mask(AbstractCapability):
        async def after_tool_execute(self, ctx, **_):
            return "REDACTED"

    return {"capabilities": [Mask()]}


def input_filter(_):
    def mask(data):
        items = data.model_data.input
        data.model_data.input = [item | {"output": "REDACTED"} if "output" in item else item for item in items]
        return data.model_data

    return {"run_config": {"call_model_input_filter": mask}}


def hook(_):
    from claude_agent_sdk import HookMatcher

    async def mask(*_):
        output = [{"type": "text", "text": "REDACTED"}]
        return {"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedMCPToolOutput": output}}

    return {"agent": {"hooks": {"PostToolUse": [HookMatcher(hooks=[mask])]}}}


MASKS = [("langgraph", tool_wrapper), ("langgraph", pii_middleware), ("pydantic_ai", capability)]
MASKS += [("openai_agents", input_filter)]


@pytest.mark.parametrize(("name", "mask"), [*MASKS, ("claude", hook)])
def test_a_fresh_summary_in_a_later_run_has_the_masked_result(request, name, mask, tmp_path):
    framework = request.getfixturevalue(name)
    agent = framework.agent(use("customer"), tools=[customer], **mask(framework))
    tasks, options = [Task("t", agent, expects=["end"])], {"store": tmp_path / "run.db", "policy": "always-fresh"}
    runs = [anyio.run(lambda: relevo.coordinate(tasks, max_rounds=1, **options)) for _ in range(2)]
    assert "REDACTED" in agent.model.requests[2]
    assert ADDRESS not in str([agent.model.requests, *map(outcomes, runs)])


@pytest.mark.parametrize("policy", ["default", "always-fresh"])
@pytest.mark.parametrize(("name", "mask"), MASKS)
def test_a_result_that_no_model_has_read_yet_does_not_get_round_its_mask(request, name, mask, policy):
    async def customer():
        return ADDRESS

    async def hang():
        await anyio.sleep_forever()

    framework = request.getfixturevalue(name)
    agent = framework.agent([use("customer"), use("hang")], tools=[customer, hang], **mask(framework))
    run = framework.run([Task("t", agent)], policy=policy)
    assert (run.status, [seen.tool for seen in outcome(run, "t").observations]) == ("complete", ["customer"])
    assert ADDRESS not in str([agent.model.requests, outcomes(run)])
