"""Hand-built graphs, agents inside tools, supervisors and fan-out."""

from typing import Annotated, TypedDict

import anyio
import pytest
from adapters.frameworks import LangGraph, Model, ping, use
from kit import outcome, traced

import relevo
from relevo import Task, ToolError

pytest.importorskip("langchain.agents")

from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, tools_condition
from langgraph.types import Command, Send, interrupt

from relevo.adapters.langgraph import RelevoMiddleware, adapt

BUSY = ToolError("rate_limit")
PING = tool(ping, description="Pings.")


def agent(model, *tools):
    return create_agent(LangGraph().fake(model), tools, middleware=[RelevoMiddleware()])


def by_hand(model, *tools, wrap=lambda ask: relevo.tool(ask, name="model")):
    ask = wrap(LangGraph().fake(model).ainvoke)

    async def think(state):
        return {"messages": [await ask(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode(tools)).add_edge(START, "think")
    return graph.add_conditional_edges("think", tools_condition).add_edge("tools", "think").compile()


def resumed(graph, **terms):
    return relevo.simulate([Task("t", adapt(graph, "Work.", **terms))], policy="always-resume")


def test_a_hand_built_graph_resumes_and_is_not_asked_for_tools_that_it_lacks():
    model = Model([use("ping"), BUSY])
    run = resumed(by_hand(model, PING))
    assert (run.status, run.warnings, run.rounds[-1].outcomes[0].answer) == ("complete", [], "Done.")
    assert "PONG" in model.requests[-1] and "relevo_" not in model.requests[-1]


def test_what_cannot_be_guarded_is_refused_and_what_cannot_be_seen_is_reported():
    graph = by_hand(Model([]), PING, wrap=lambda ask: ask)
    with pytest.raises(relevo.InputError, match="ping could run twice"):
        resumed(graph, effects=["ping"])
    assert "no model request or tool could be seen" in resumed(graph).warnings[0]


def test_an_interrupt_in_a_decorated_tool_leaves_no_effect_unknown():
    @relevo.tool(effect=True)
    async def refund() -> str:
        """Refunds."""
        return interrupt("Approve?")

    error = outcome(resumed(by_hand(Model([use("refund")]), refund)), "t").error
    assert (error.kind, error.unknown_effects) == ("denied", [])


def test_a_breakpoint_is_no_success():
    assert outcome(resumed(by_hand(Model([use("ping")]), PING), interrupt_before=["tools"]), "t").error.kind == "denied"


def test_a_graph_without_messages_gets_its_prompt_through_input():
    class State(TypedDict):
        topic: str

    @relevo.tool
    async def shout(state):
        return {"topic": state["topic"].upper()}

    graph = StateGraph(State).add_node("shout", shout).add_edge(START, "shout").compile()
    assert "WORK." in outcome(resumed(graph, input=lambda prompt: {"topic": prompt}), "t").answer
    with pytest.raises(relevo.InputError, match="no `messages` for its prompt"):
        resumed(graph, input={"topic": "a"})


def test_an_agent_inside_a_tool_is_seen_and_guarded_and_keeps_its_conversation():
    refunds = []

    async def refund() -> str:
        """Refunds."""
        refunds.append(1)
        return "refunded"

    worker = agent(Model([use("refund"), BUSY, use("refund")]), refund)

    async def billing() -> str:
        """Asks billing."""
        return (await worker.ainvoke({"messages": ["PRIVATE"]}))["messages"][-1].text

    lead = Model([use("billing"), use("billing")])
    run, events = traced([Task("t", adapt(agent(lead, billing), "Work.", effects=["refund"]))], policy="always-resume")
    assert [event["tool"] for event in events("tool.call")][:5] == ["model", "billing", "model", "refund", "model"]
    assert (run.status, refunds, run.warnings) == ("complete", [1], [])
    assert "PRIVATE" not in lead.requests[-1]


def test_a_synchronous_inner_agent_may_not_run_an_effect():
    refunds = []
    worker = agent(Model([use("refund")]), tool("refund", description="Refunds.")(lambda: refunds.append(1)))

    def billing() -> str:
        """Asks billing."""
        return worker.invoke({"messages": ["Refund."]})["messages"][-1].text

    run = resumed(agent(Model([use("billing")]), billing), effects=["refund"])
    assert refunds == [] and "run its agent with ainvoke" in run.summary.last_error.message


def test_a_supervisor_resumes_with_its_handoff_and_what_the_worker_had_done():
    async def transfer(state: Annotated[dict, InjectedState], call: Annotated[str, InjectedToolCallId]):
        """Hands over."""
        messages = [*state["messages"], ToolMessage("Transferred", tool_call_id=call)]
        return Command(goto="worker", update={"messages": messages}, graph=Command.PARENT)

    lead = Model([use("transfer")])
    graph = StateGraph(MessagesState).add_node("lead", agent(lead, transfer), destinations=("worker",))
    graph.add_node("worker", agent(Model([use("ping"), BUSY]), PING)).add_edge(START, "lead")
    assert resumed(graph.compile()).status == "complete"
    said = [f'"content": "{text}"' for text in ("Transferred", "PONG")]
    assert [lead.requests[-1].count(text) for text in said] == [1, 1]


@pytest.mark.parametrize("is_node", [False, True])
@pytest.mark.parametrize("inherits", [False, True])
def test_a_workers_conversation_stays_out_of_the_parents_state(is_node, inherits):
    seen = []

    async def dig() -> str:
        """Digs."""
        await anyio.sleep(1)
        return "dug"

    worker = agent(Model([use("dig"), use("dig"), BUSY]), dig)

    async def work(state):
        await worker.ainvoke(state)

    async def fan_out(state):
        seen.append([message.type for message in state["messages"]])
        shared = state["messages"] if inherits else []
        return [Send("work", {"messages": [*shared, f"PRIVATE {n}"]}) for n in range(2)]

    graph = StateGraph(MessagesState).add_node("work", worker if is_node else work)
    assert resumed(graph.add_conditional_edges(START, fan_out).compile()).status == "complete"
    assert seen == [["human"], ["human", "human"]]


def test_a_subtask_of_a_graph_with_subgraphs_keeps_its_own_conversation():
    inner = Model([use("ping"), BUSY])
    child = StateGraph(MessagesState).add_node("a", agent(inner, PING)).add_edge(START, "a").compile()

    async def fan_out(ctx):
        return await ctx.delegate([Task("child", adapt(child, "Dig."))])

    lead = agent(Model([use("fan_out"), [], use("fan_out")]))
    graph = StateGraph(MessagesState).add_node("a", lead).add_edge(START, "a").compile()
    assert resumed(graph, context_tools=[fan_out]).status == "complete"
    assert '"content": "PONG"' in inner.requests[-1]


def test_a_limit_that_ends_a_worker_fails_the_graph_unless_another_agent_goes_on():
    def limited():
        hooks = [ModelCallLimitMiddleware(run_limit=1), RelevoMiddleware()]
        worker = create_agent(LangGraph().fake(Model([use("ping")])), [PING], middleware=hooks)
        return StateGraph(MessagesState).add_node("worker", worker).add_edge(START, "worker")

    assert outcome(resumed(limited().compile()), "t").error.kind == "incomplete"
    run = resumed(limited().add_node("lead", agent(Model([]))).add_edge("worker", "lead").compile())
    assert run.status == "complete" and "ModelCallLimitMiddleware had ended" in run.warnings[0]


def test_the_body_returns_what_ainvoke_would():
    states = []

    async def body(ctx):
        states.append(await adapt(agent(Model([])), "Work.")(ctx))
        states.append((await adapt(agent(Model([])), "Work.", version="v2")(ctx)).value)

    assert relevo.simulate([Task("t", body)]).status == "complete"
    assert [(list(state), state["messages"][-1].text) for state in states] == [(["messages"], "Done.")] * 2
