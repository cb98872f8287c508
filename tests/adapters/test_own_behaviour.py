"""An adapter leaves a program's behaviour alone, and is true to what the provider has said."""

import asyncio
import json

import anyio
import mock_claude
import pytest
from adapters.frameworks import expiring, explode, ping, use
from kit import decisions, outcome, traced
from mock_providers import MockProvider, fail, langchain_model, openai_agents_model, pydantic_model, say, stall
from mock_providers import use as ask_for

import relevo
from relevo import Task


def build(framework, api, url, tools=(), name="lead", **client):
    """An agent with a real client, and a function that runs it unadapted."""
    if framework == "pydantic_ai":
        from pydantic_ai import Agent

        from relevo.adapters.pydantic_ai import RelevoCapability

        agent = Agent(pydantic_model(api, url, **client), name=name, tools=tools, capabilities=[RelevoCapability()])
        return agent, agent.run
    if framework == "langgraph":
        from langchain.agents import create_agent

        from relevo.adapters.langgraph import RelevoMiddleware

        graph = create_agent(langchain_model(api, url, **client), tools, middleware=[RelevoMiddleware()], name=name)
        return graph, lambda text: graph.ainvoke({"messages": [text]})
    from agents import Agent, Runner, function_tool

    agent = Agent(name, model=openai_agents_model(api, url, **client), tools=[*map(function_tool, tools)])
    return agent, lambda text: Runner.run(agent, text)


def adapted(framework, *args, **options):
    adapt = pytest.importorskip(f"relevo.adapters.{framework}").adapt
    return adapt(build(framework, *args, **options)[0], "Work.")


def go(body, max_attempts=1, **options):
    return asyncio.run(relevo.coordinate([Task("t", body, max_attempts=max_attempts)], **options))


async def look() -> str:
    """Looks."""
    return "seen"


each_framework = pytest.mark.parametrize("name", ["pydantic_ai", "langgraph", "openai_agents"])


@pytest.mark.parametrize("name", ["pydantic_ai", "langgraph"])
def test_a_paused_turn_is_continued(name):
    with MockProvider(say("Searching.").but(stop="pause_turn"), say("Found.")) as api:
        result = outcome(go(adapted(name, "anthropic", api.url)), "t")
    assert (result.status, api.rejected, "Searching." in api.last_request_text()) == ("complete", [], True)
    assert result.answer.endswith("Found.")


@each_framework
def test_no_tool_call_of_a_cut_off_reply_is_run_or_sent_back(name):
    with MockProvider(ask_for("look").but(stop="length")) as api:
        run = go(adapted(name, "chat", api.url, [look]), max_attempts=2)
    assert (run.status, outcome(run, "t").error.kind) == ("complete", "incomplete")
    assert [message["role"] for message in api.requests[-1]["messages"] if message["role"] != "user"] == []


@each_framework
@pytest.mark.parametrize("failure", [fail(500), say("Half").but(stop="length")], ids=["error", "cut off"])
def test_a_subagents_error_that_the_lead_is_given_spares_its_sibling_and_is_traced(name, failure, tmp_path):
    pytest.importorskip(f"relevo.adapters.{name}")
    with (
        MockProvider(ask_for("ask", topic="FAILS") + ask_for("ask", topic="WORKS"), say()) as api,
        MockProvider() as inner,
    ):
        inner.script(failure, when="FAILS")
        _, run_worker = build(name, "chat", inner.url, name="worker")

        async def ask(topic: str) -> str:
            """Asks a worker."""
            await anyio.sleep(0.05 if topic == "WORKS" else 0)
            try:
                await run_worker(topic)
            except Exception:
                return "NO ANSWER"
            return "AN ANSWER"

        result = outcome(go(adapted(name, "chat", api.url, [ask]), trace=tmp_path / "trace"), "t")
    assert (result.status, [call.tool for call in result.failed_calls]) == ("complete", ["model"])
    assert "NO ANSWER" in api.last_request_text() and "AN ANSWER" in api.last_request_text()
    events = map(json.loads, (tmp_path / "trace").read_text().splitlines())
    names = [event["agent"] for event in events if event["event"] == "tool.call" and event["tool"] == "model"]
    assert names == ["lead", "worker", "worker", "lead"]


@each_framework
@pytest.mark.parametrize(
    ("reply", "place"), [(fail(500), "test_own_behaviour.py"), (ask_for("explode"), "frameworks.py")]
)
def test_a_failure_names_the_users_own_line(name, reply, place):
    with MockProvider(reply) as api:
        [failed] = outcome(go(adapted(name, "chat", api.url, [explode])), "t").failed_calls
    assert f"({place}:" in failed.message


@each_framework
def test_a_timed_out_agent_keeps_what_its_model_said(name):
    with MockProvider(say("It is unencrypted.") + ask_for("look"), stall()) as api:
        result = outcome(go(expiring(adapted(name, "chat", api.url, [look]), api.stalled.is_set)), "t")
    assert (result.error.kind, result.answer) == ("timeout", "It is unencrypted.")


@pytest.mark.parametrize(("retries", "warnings"), [(0, 0), (1, 1)])
def test_retries_are_not_multiplied_in_silence(retries, warnings):
    with MockProvider(*[fail(429, retry_after_ms=1)] * 4) as api:
        run = go(adapted("pydantic_ai", "chat", api.url, max_retries=retries), max_attempts=2)
    assert (len(api.requests), sum("may send 4" in each for each in run.warnings)) == (2 + 2 * retries, warnings)


def test_a_history_that_the_provider_refuses_gives_way_to_a_summary():
    refusal = fail(400, "Item of type 'reasoning' was provided without its required following item.")
    with MockProvider(fail(429, retry_after=0), refusal) as api:
        run = go(adapted("langgraph", "responses", api.url), max_attempts=2)
    assert (run.status, decisions(run, "t")[-1]) == ("complete", ("fresh_summary", "history_refused"))


def test_without_relevo_tools_the_first_request_has_only_the_prompt(in_process):
    agent = in_process.agent(relevo_tools=False)
    assert in_process.run([Task("t", agent)]).status == "complete"
    assert '"Work."' in agent.model.requests[0] and "relevo_" not in agent.model.requests[0]


@pytest.mark.parametrize("skips", [False, True])
def test_two_agents_in_one_body_each_resume_their_own_conversation(in_process, skips):
    planner = in_process.agent(use("ping"), tools=[ping], agent={"name": "planner"})
    searcher = in_process.agent(use("look"), TimeoutError(), tools=[look], agent={"name": "searcher"})

    async def body(ctx):
        if not (skips and ctx.attempt > 1):
            await planner(ctx)
        await searcher(ctx)

    assert traced([Task("t", body)])[0].status == "complete"
    assert not any("seen" in request.replace("confirmed, seen", "") for request in planner.model.requests)
    assert not any("PONG" in request for request in searcher.model.requests)
    assert '"seen"' in searcher.model.requests[-1]


@pytest.mark.parametrize("status", [400, 404])
def test_claude_does_not_retry_a_request_that_can_never_succeed(claude, status):
    run = claude.run([Task("t", claude.agent(*[mock_claude.fail(status)] * 40))])
    assert (len(run.rounds), outcome(run, "t").error.retryable) == (1, False)


def test_claude_passes_on_a_wait_that_is_longer_than_the_task_has(claude):
    agent = claude.agent(mock_claude.fail(429, retry_after=50), agent={"env": {"CLAUDE_CODE_MAX_RETRIES": "1"}})
    error = outcome(claude.run([Task("t", agent, max_attempts=1, timeout=40)]), "t").error
    assert error.kind == "rate_limit" and 50 <= error.retry_after < 70  # Claude Code adds jitter.
