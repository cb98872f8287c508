"""An adapted agent's new context gets its stale reads again, as a turn of tool calls."""

import asyncio
import json
from pathlib import Path

import pytest
from adapters.frameworks import confirm, use
from kit import decisions, keys, outcome
from mock_providers import MockProvider, fail, pydantic_model, say
from mock_providers import use as ask_for

import relevo
from relevo import Task

SOURCES = {"read": "doc:{name}"}


class Docs:
    """An agent reads two documents. Then `auth` changes, and another goes on in its session."""

    def __init__(self, second_read=lambda: "NEW"):
        self.reads = []

        async def read(name: str) -> str:
            self.reads.append(name)
            return f"OLD {name}" if self.reads.count(name) == 1 else second_read()

        self.read = read

    def run(self, framework, policy="default", tool=None, later=None, **terms):
        terms = {"tools": [tool or self.read], "sources": SOURCES, **terms}
        first = framework.agent(use("read", name="intro"), use("read", name="auth"), confirm("ttl"), **terms)
        second = framework.agent(confirm("ttl"), **terms | (later or {}))

        async def body(ctx):
            await (first if ctx.attempt == 1 else second)(ctx)

        events = [{"after_round": 1, "change": "doc:auth"}]
        run = framework.run([Task("t", body, expects=["ttl"])], events=events, policy=policy)
        assert (run.status, run.summary.failed_calls) == ("complete", [])
        return run, second.model.requests[0]


@pytest.mark.parametrize("policy", ["default", "rewind"])
def test_the_first_request_ends_with_the_new_read_and_claims_rest_on_it(in_process, policy):
    docs = Docs()
    run, request = docs.run(in_process, policy, read_only=["read"])
    assert docs.reads == ["intro", "auth", "auth"] and "OLD auth" not in request
    assert "NEW" in json.dumps(json.loads(request)[-1]) and "Work." not in json.dumps(json.loads(request)[-1])
    assert keys(run.summary.confirmed) == {"ttl"}


def test_a_decorated_tool_is_refreshed_once(in_process):
    docs = Docs()
    _, request = docs.run(in_process, tool=relevo.tool(docs.read, source="doc:{name}", read_only=True), sources=None)
    assert (docs.reads, request.count("NEW")) == (["intro", "auth", "auth"], 1)


@pytest.mark.parametrize("earlier", [[], ["read"]], ids=["never", "no longer"])
def test_a_tool_that_is_not_read_only_is_never_run_unasked(in_process, earlier):
    docs = Docs()
    _, request = docs.run(in_process, read_only=earlier, later={"read_only": []})
    assert docs.reads == ["intro", "auth"] and "Your first step is to read them" in request


@pytest.mark.parametrize("second_read", [lambda: 1 / 0, lambda: "NEW" * 10_000], ids=["fails", "too long"])
def test_a_refresh_with_no_result_leaves_the_read_pending(in_process, second_read):
    _, request = Docs(second_read).run(in_process, read_only=["read"])
    assert "Pending [ttl]" in request and "There is no result" in request and "NEW" not in request


def test_a_tool_cannot_be_both_read_only_and_an_effect(in_process):
    with pytest.raises(relevo.InputError, match="both read-only and an effect"):
        in_process.agent(effects=["read"], read_only=["read"])


def mcp_server(reads):
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("files")

    @server.tool(annotations={"readOnlyHint": True})
    async def read(path: str) -> str:
        reads.append(path)
        return Path(path).read_text()

    return server


async def with_pydantic_ai(ctx, server, url, **terms):
    from pydantic_ai import Agent
    from pydantic_ai.mcp import MCPToolset

    from relevo.adapters.pydantic_ai import adapt

    async def drain(_, events):
        async for _ in events:
            pass

    agent = Agent(pydantic_model("anthropic", url), toolsets=[MCPToolset(server)])
    await adapt(agent, "Work.", event_stream_handler=drain, **terms)(ctx)


async def with_langgraph(ctx, server, url, **terms):
    from langchain.agents import create_agent
    from langchain.mcp import MCPAdapter
    from mock_providers import langchain_model

    from relevo.adapters.langgraph import RelevoMiddleware, adapt

    async with MCPAdapter(server) as client:
        agent = create_agent(langchain_model("chat", url), await client.list_tools(), middleware=[RelevoMiddleware()])
        await adapt(agent, "Work.", **terms)(ctx)


async def with_openai_agents(ctx, server, url, **terms):
    from agents.mcp import MCPServer
    from mock_providers import openai_agents_model

    from agents import Agent
    from relevo.adapters.openai_agents import adapt

    class Client(MCPServer):
        name = "files"
        connect = cleanup = list_prompts = get_prompt = None

        async def list_tools(self, *_):
            return await server.list_tools()

        async def call_tool(self, name, arguments, meta=None):
            return await server.call_tool(name, arguments)

    await adapt(Agent("a", model=openai_agents_model("responses", url), mcp_servers=[Client()]), "Work.", **terms)(ctx)


def two_days(agent, folder, *second_replies):
    file, reads = folder / "auth.py", []
    with MockProvider(ask_for("read", path=str(file)), say(), *second_replies) as api:

        async def body(ctx):
            await agent(ctx, mcp_server(reads), api.url, sources={"read": "file:{path}"})

        for day, text in [("monday", "TTL = 30"), ("tuesday", "TTL = 900")]:
            file.write_text(text)
            task = Task(day, body, session="monday", max_attempts=1)
            run = asyncio.run(relevo.coordinate([task], store=folder / "run.db"))
    assert (run.status, api.rejected, len(reads)) == ("complete", [], 2)
    assert "TTL = 900" in api.last_request_text() and "TTL = 30" not in api.last_request_text()
    return run, api


@pytest.mark.filterwarnings("ignore:`langchain.mcp` is in beta")
@pytest.mark.parametrize("agent", [with_pydantic_ai, with_langgraph, with_openai_agents])
def test_an_mcp_tools_hint_is_enough_also_from_a_store(agent, tmp_path):
    pytest.importorskip(f"relevo.adapters.{agent.__name__.removeprefix('with_')}")
    assert len(two_days(agent, tmp_path)[1].requests) == 3


def test_a_provider_that_refuses_the_turn_gets_the_new_read_in_a_summary(tmp_path):
    pytest.importorskip("pydantic_ai")
    run, api = two_days(with_pydantic_ai, tmp_path, fail(400, "Expected `thinking` but found `tool_use`"))
    assert decisions(run, "tuesday")[-1] == ("fresh_summary", "history_refused")
    assert outcome(run, "tuesday").error and len(api.requests[-1]["messages"]) == 1


def test_a_read_only_tool_with_no_source_is_warned_of(in_process):
    agent = in_process.agent(use("read", name="a"), use("read", name="b"), tools=[Docs().read], read_only=["read"])
    assert ["not in sources" in warning for warning in in_process.run([Task("t", agent)]).warnings] == [True]
