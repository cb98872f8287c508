"""Each framework is recorded through a real client, and then replayed with the server gone."""

from pathlib import Path

import pytest
from kit import outcomes
from mock_providers import MockProvider, error, fail, langchain_model, openai_agents_model, pydantic_model, say, use

from relevo import Task


def pydantic_ai(api, url, tools, is_inner=False, **terms):
    adapter = pytest.importorskip("relevo.adapters.pydantic_ai")
    from pydantic_ai import Agent

    async def on_events(ctx, events):
        async for _ in events:
            pass

    capabilities = [adapter.RelevoCapability()] if is_inner else []
    agent = Agent(pydantic_model(api.split()[0], url), tools=tools, capabilities=capabilities)
    if "stream" in api:
        terms["event_stream_handler"] = on_events

    async def ask(prompt):
        return (await agent.run(prompt)).output

    return ask if is_inner else adapter.adapt(agent, "Help.", **terms)


def langgraph(api, url, tools, is_inner=False, **terms):
    adapter = pytest.importorskip("relevo.adapters.langgraph")
    from langchain.agents import create_agent

    model = langchain_model(api.split()[0], url, stream="stream" in api)
    agent = create_agent(model, tools, middleware=[adapter.RelevoMiddleware()])

    async def ask(prompt):
        return (await agent.ainvoke({"messages": [prompt]}))["messages"][-1].text

    return ask if is_inner else adapter.adapt(agent, "Help.", **terms)


def openai_agents(api, url, tools, is_inner=False, **terms):
    adapter = pytest.importorskip("relevo.adapters.openai_agents")
    from agents import Agent, Runner, function_tool

    agent = Agent("a", model=openai_agents_model(api, url), tools=list(map(function_tool, tools)))

    async def ask(prompt):
        return (await Runner.run(agent, prompt)).final_output

    return ask if is_inner else adapter.adapt(agent, "Help.", **terms)


@pytest.fixture(
    params=[
        (pydantic_ai, "anthropic"),
        (pydantic_ai, "responses"),
        (pydantic_ai, "chat stream"),
        (langgraph, "anthropic stream"),
        (langgraph, "chat"),
        (langgraph, "responses"),
        (openai_agents, "chat"),
        (openai_agents, "responses"),
    ],
    ids=lambda param: f"{param[0].__name__}-{param[1]}",
)
def build(request):
    make, api = request.param
    return lambda *args, **terms: make(api, *args, **terms)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    async def look_up(order: int) -> dict:
        """Looks."""
        ran.append("look_up")
        return {"order": order, "refunded": "refund" in ran}

    def refund(order: int) -> str:
        """Refunds."""
        ran.append("refund")
        return "refunded"

    return look_up, refund


def test_a_fault_at_any_call_of_an_agent_with_an_inner_one_stays_on_the_recording(build, tools, ran, record, replay):
    look_up, refund = tools
    turns = [use("look_up", order=7) + use("look_up", order=8), use("billing", task="Refund 7.")]
    turns += [use("refund", order=7), say("Paid back."), use("look_up", order=7), say("All done.")]
    with MockProvider(*turns) as server:
        ask = build(server.url, [refund], is_inner=True)

        async def billing(task: str) -> str:
            """Asks billing."""
            return await ask(task)

        tasks = [Task("t", build(server.url, [look_up, billing], effects=["refund"]))]
        real = record(tasks)
    assert (real.warnings, server.rejected, real.metrics.tool_calls) == ([], [], 11)
    ran.clear()
    clean = replay(tasks)
    assert outcomes(clean)[0].observations == outcomes(real)[0].observations
    assert (clean.warnings, clean.metrics.tokens) == ([], real.metrics.tokens)
    for call in range(1, 12):
        policy = "always-fresh" if call % 3 == 0 else "always-resume"
        run = replay(tasks, faults=[f"t:rate_limit@{call}"], policy=policy)
        assert (call, run.warnings, run.ok, outcomes(run)[-1].answer) == (call, [], True, "All done.")
    assert ran == [] and "dummy" not in Path("rec.jsonl").read_text()


def test_a_recorded_failure_and_the_retry_after_it_are_replayed(build, tools, record, replay):
    with MockProvider(use("look_up", order=7), fail(429, retry_after=0.01), say("Late.")) as server:
        tasks = [Task("t", build(server.url, tools))]
        record(tasks)
    first, second = outcomes(run := replay(tasks))
    assert (first.error.kind, first.error.retry_after, second.answer) == ("rate_limit", 0.01, "Late.")
    assert run.model_dump_json() == replay(tasks).model_dump_json()


@pytest.mark.parametrize("make", [pydantic_ai, langgraph])
def test_an_error_in_mid_stream_is_replayed(make, tools, record, replay):
    with MockProvider(say("Half").but(stream_error=error(529)), say("Whole.")) as server:
        tasks = [Task("t", make("anthropic stream", server.url, tools))]
        real = outcomes(record(tasks))[0].error
    first, second = outcomes(replay(tasks))
    assert (first.error.kind, first.error.where, second.answer) == ("rate_limit", real.where, "Whole.")
