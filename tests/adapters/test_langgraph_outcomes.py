"""The LangGraph adapter reports no failure as success, and loses no effect."""

import asyncio
from typing import Annotated

import pytest
from kit import outcome
from mock_providers import APIS, MockProvider, fail, langchain_model, say, use
from pydantic import BaseModel, field_validator

import relevo

pytest.importorskip("langchain.agents")

from langchain.agents import create_agent, middleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, StructuredTool, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from relevo.adapters.langgraph import RelevoMiddleware, adapt


def play(*replies, tools=(), api="chat", stream=False, before=(), after=(), attempts=1, **terms):
    with MockProvider(*replies) as server:
        model, hooks = langchain_model(api, server.url, stream=stream), [*before, RelevoMiddleware(), *after]
        agent = create_agent(model, tools, middleware=hooks, checkpointer=InMemorySaver())
        run = asyncio.run(relevo.coordinate([relevo.Task("t", adapt(agent, "Work.", **terms), max_attempts=attempts)]))
    assert server.rejected == []
    return run, server


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def refund(refunds):
    async def refund(order: int) -> str:
        """Refunds."""
        refunds.append(order)
        return "refunded"

    return refund


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("stop", "kind"), [("length", "incomplete"), ("filter", "denied"), ("refusal", "denied")])
def test_a_stop_reason_has_its_kind(api, stream, stop, kind):
    found = outcome(play(say("It is").but(stop=stop), api=api, stream=stream)[0], "t")
    assert (found.error.kind, found.error.where.tool) == (kind, "model")
    assert stop == "refusal" or found.answer == "It is"


@pytest.mark.parametrize("api", APIS)
def test_only_a_stream_that_reaches_its_end_is_a_success(api):
    assert outcome(play(say("It is").but(cut="clean"), api=api, stream=True)[0], "t").error.kind == "malformed"
    whole = outcome(play(say("It is 42."), api=api, stream=True)[0], "t")
    assert (whole.status, whole.answer) == ("complete", "It is 42.")


def test_a_tool_does_not_run_on_half_of_its_arguments(refund, refunds):
    run, _ = play(use("refund", '{"order": 12').but(stop="length"), tools=[refund], stream=True)
    assert (outcome(run, "t").error.kind, refunds) == ("incomplete", [])


@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize(
    ("hook", "kind"),
    [
        (middleware.ModelCallLimitMiddleware(run_limit=1), "incomplete"),
        (middleware.ToolCallLimitMiddleware(run_limit=1, exit_behavior="end"), "incomplete"),
        (middleware.ModelRetryMiddleware(max_retries=0), "crash"),
    ],
)
def test_a_middleware_that_ends_the_run_is_no_success(refund, place, hook, kind):
    second = fail(500) if kind == "crash" else use("refund", order=2)
    run, _ = play(use("refund", order=1), second, tools=[refund], **{place: [hook]})
    assert outcome(run, "t").error.kind == kind


def test_an_effect_is_known_by_what_the_users_validators_make_of_its_arguments(refunds):
    class Arguments(BaseModel):
        order: str

        @field_validator("order")
        @classmethod
        def upper(cls, order):
            return order.upper()

    def refund(order):
        refunds.append(order)

    tools = [StructuredTool.from_function(refund, description="Refunds.", args_schema=Arguments)]
    play(use("refund", order="a1"), use("refund", order="A1"), tools=tools, effects=["refund"])
    assert refunds == ["A1"]


def test_an_effect_is_known_by_the_arguments_that_ran(refund):
    @middleware.wrap_tool_call
    async def rewrite(request, handler):
        return await handler(request.override(tool_call={**request.tool_call, "args": {"order": 9}}))

    run, _ = play(use("refund", order=1), tools=[refund], after=[rewrite], effects={"refund": "refund:{order}"})
    assert [effect.key for effect in run.summary.effects] == ["refund:9"]


@pytest.mark.parametrize("schema", [None, {"type": "object", "properties": {"order": {}}, "required": ["order"]}])
def test_bad_arguments_go_back_to_the_model(refund, refunds, schema):
    tools = [StructuredTool.from_function(coroutine=refund, args_schema=schema)]
    run, _ = play(use("refund", id=1), use("refund", order=1), tools=tools, effects={"refund": "refund:{order}"})
    assert (run.status, refunds, [effect.status for effect in run.summary.effects]) == ("complete", [1], ["done"])


def test_a_handled_error_reaches_the_model_and_is_not_done():
    async def refund() -> str:
        """Refunds."""
        raise ToolException("gateway down")

    tools = [StructuredTool.from_function(coroutine=refund, handle_tool_error=True)]
    run, server = play(use("refund"), tools=tools, effects=["refund"])
    assert [effect.status for effect in run.summary.effects] == ["unknown"]
    assert "gateway down" in server.last_request_text()


def test_an_interrupt_leaves_no_effect_unknown():
    async def refund() -> str:
        """Refunds."""
        return interrupt("Approve?")

    error = outcome(play(use("refund"), tools=[refund], effects=["refund"])[0], "t").error
    assert (error.kind, error.unknown_effects) == ("denied", [])


def test_a_decorated_tool_is_one_call(refund, refunds):
    tools = [relevo.tool(refund, effect="refund:{order}")]
    run, _ = play(use("refund", order=1), tools=tools)
    assert (run.metrics.tool_calls, refunds, [effect.key for effect in run.summary.effects]) == (3, [1], ["refund:1"])


def test_commands_and_artifacts_survive_a_resume():
    loop = []
    loop.append(loop)

    @tool(response_format="content_and_artifact")
    async def query():
        """Queries."""
        return "3 rows", {"cursor": object(), "loop": loop}

    async def note(call: Annotated[str, InjectedToolCallId]):
        """Notes."""
        return Command(update={"messages": [ToolMessage("noted", tool_call_id=call)]})

    run, server = play(use("query") + use("note"), fail(429, retry_after=0.01), tools=[query, note], attempts=2)
    assert run.status == "complete"
    assert [m["content"] for m in server.requests[-1]["messages"] if m["role"] == "tool"] == ["3 rows", "noted"]
    assert {seen.result for seen in outcome(run, "t").observations} == {"3 rows", "noted"}


def test_a_run_that_ends_on_a_tools_error_has_failed():
    @tool(return_direct=True)
    async def pay() -> str:
        """Pays."""
        raise ToolException("bank down")

    pay.handle_tool_error = True
    error = outcome(play(use("pay"), tools=[pay])[0], "t").error
    assert (error.where.tool, "bank down" in error.message) == ("pay", True)


def test_prose_in_place_of_a_response_format_is_malformed():
    from langchain.agents.structured_output import ToolStrategy

    class Verdict(BaseModel):
        late: bool

    with MockProvider(say("It is late.")) as server:
        model = langchain_model("chat", server.url)
        agent = create_agent(model, response_format=ToolStrategy(Verdict), middleware=[RelevoMiddleware()])
        run = asyncio.run(relevo.coordinate([relevo.Task("t", adapt(agent, "Work."), max_attempts=1)]))
    assert outcome(run, "t").error.kind == "malformed"


def test_a_cut_off_reply_fails_a_graph_that_has_no_messages():
    from langgraph.graph import StateGraph

    with MockProvider(say("half").but(stop="length")) as server:
        ask = relevo.tool(langchain_model("chat", server.url).ainvoke, name="model")

        async def write(state):
            return {"joke": (await ask(state["topic"])).text}

        graph = StateGraph(dict).add_node(write).set_entry_point("write").compile()
        body = adapt(graph, "Cats", input=lambda prompt: {"topic": prompt})
        run = asyncio.run(relevo.coordinate([relevo.Task("t", body, max_attempts=1)]))
    assert (outcome(run, "t").error.kind, outcome(run, "t").answer) == ("incomplete", "half")


def test_a_repeated_effect_updates_the_state_of_the_retry_once():
    import operator

    from langchain.agents import AgentState

    class State(AgentState):
        receipts: Annotated[list, operator.add]

    paid, states = [], []

    @tool
    async def pay(call: Annotated[str, InjectedToolCallId]) -> Command:
        """Pays."""
        paid.append(call)
        return Command(update={"receipts": ["R1"], "messages": [ToolMessage("ok", tool_call_id=call)]})

    async def body(ctx):
        states.append(await adapt(agent, "Work.", effects=["pay"])(ctx))

    with MockProvider(use("pay"), fail(429, retry_after=0), use("pay"), use("pay")) as server:
        model = langchain_model("chat", server.url)
        agent = create_agent(model, [pay], state_schema=State, middleware=[RelevoMiddleware()])
        asyncio.run(relevo.coordinate([relevo.Task("t", body)]))
    assert (len(paid), states[0]["receipts"]) == (1, ["R1"])
