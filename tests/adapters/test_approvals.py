"""A framework's stop for approval is answered by a later run, which shares only the store with the first."""

import asyncio
import re

import pytest
from click.testing import CliRunner
from mock_providers import MockProvider, fail, langchain_model, openai_agents_model, pydantic_model, say, use

import relevo
from relevo.cli import main


async def with_pydantic_ai(ctx, url, deploy, answers):
    from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool

    from relevo.adapters.pydantic_ai import adapt

    tools = [Tool(deploy, requires_approval=True)]
    agent = Agent(pydantic_model("anthropic", url), tools=tools, output_type=[str, DeferredToolRequests])
    await adapt(agent, "Work.", effects=["deploy"], deferred_tool_results=DeferredToolResults(approvals=answers))(ctx)


async def with_langgraph(ctx, url, deploy, answers):
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.types import Command

    from relevo.adapters.langgraph import RelevoMiddleware, adapt

    decided = {id: {"decisions": [{"type": "approve" if yes else "reject"}]} for id, yes in answers.items()}
    async with AsyncSqliteSaver.from_conn_string("graph.db") as saver:
        hooks = [HumanInTheLoopMiddleware({"deploy": True}), RelevoMiddleware()]
        agent = create_agent(langchain_model("chat", url), [deploy], middleware=hooks, checkpointer=saver)
        await adapt(agent, "Work.", effects=["deploy"], input=Command(resume=decided) if answers else {})(ctx)


async def with_openai_agents(ctx, url, deploy, answers, is_inner=False):
    from agents import Agent, function_tool
    from relevo.adapters.openai_agents import adapt

    model = openai_agents_model("responses", url)
    agent = Agent("ops", model=model, tools=[function_tool(deploy, needs_approval=True)])
    if is_inner:
        agent = Agent("lead", model=model, tools=[agent.as_tool("ops", "Deploys.")])
    await adapt(agent, "Work.", effects=["deploy"], approvals=answers)(ctx)


class Release:
    def __init__(self, agent, api, **options):
        pytest.importorskip(f"relevo.adapters.{agent.__name__.removeprefix('with_')}")
        self.deployed = []

        async def deploy(env: str) -> str:
            """Deploys."""
            self.deployed.append(env)
            return "DEPLOYED"

        self._body = lambda ctx, answers: agent(ctx, api.url, deploy, answers, **options)

    def run(self, answers):
        async def body(ctx):
            await self._body(ctx, answers)

        self.outcome = asyncio.run(relevo.coordinate([relevo.Task("t", body)], store="run.db")).rounds[-1].outcomes[0]
        return self.outcome

    def answer(self, yes):
        [id] = re.findall(r"\(id (\S+)\)", self.outcome.error.message)
        assert CliRunner().invoke(main, ["session", "retry", "t", "--store", "run.db"]).exit_code == 0
        return self.run({id: yes})


@pytest.fixture
def api(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with MockProvider() as mock:
        yield mock
    assert mock.rejected == []


@pytest.mark.parametrize("agent", [with_pydantic_ai, with_langgraph, with_openai_agents])
def test_each_answer_serves_only_its_own_question_even_after_a_retry(api, agent):
    api.script(use("deploy", env="staging"), fail(429, retry_after=0), use("deploy", env="prod"), say())
    release = Release(agent, api)
    stop = release.run({}).error
    assert (stop.kind, release.deployed) == ("denied", []) and "deploy" in stop.message and "staging" in stop.message
    assert "prod" in release.answer(yes=True).error.message
    assert (release.answer(yes=False).status, release.deployed) == ("complete", ["staging"])
    assert api.last_request_text().count("DEPLOYED") == 1


def test_an_inner_openai_agents_question_is_answered_too(api):
    api.script(use("ops", input="Go"), use("deploy", env="prod"), say("It is live."), say())
    release = Release(with_openai_agents, api, is_inner=True)
    assert "prod" in release.run({}).error.message
    assert (release.answer(yes=True).status, release.deployed, len(api.requests)) == ("complete", ["prod"], 4)


@pytest.mark.parametrize("agent", [with_pydantic_ai, with_langgraph])
def test_a_stop_shows_every_call_and_half_an_answer_is_one_more_stop(api, agent):
    api.script(use("deploy", env="long" * 500) + use("deploy", env="prod"))
    release = Release(agent, api)
    message = release.run({}).error.message
    assert "cut from 2,000" in message and "prod" in message
    release.outcome.error.message = message.partition("), ")[0] + ")"
    stop = release.answer(yes=True)
    assert (stop.attempt, stop.error.kind, release.deployed) == (2, "denied", []) and "prod" in stop.error.message
