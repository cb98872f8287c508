"""pydantic-ai and LangGraph agents under injected faults."""

import asyncio

import anyio
import pytest
from adapters.frameworks import confirm, explode, hang, ping, use
from kit import decisions, keys, outcome, traced

import relevo
from relevo import Task

ERROR_KINDS = {
    "hang": "timeout",
    "timeout": "timeout",
    "lost_reply": "timeout",
    "crash": "crash",
    "rate_limit": "rate_limit",
    "denied": "denied",
    "malformed": "malformed",
    "overflow": "overflow",
    "cancel": "cancelled",
    "silent": "incomplete",
}


async def slow():
    await anyio.sleep(5)
    return "SLOW"


@pytest.mark.parametrize(("at", "tool"), [("ping", "ping"), ("2", "model")])
@pytest.mark.parametrize("fault", ERROR_KINDS)
def test_each_fault_gives_its_kind_and_the_findings_so_far_and_a_retry_finishes(in_process, fault, at, tool):
    agent = in_process.agent(confirm("a"), [use("slow"), use("ping")], confirm("b"), tools=[ping, slow])
    run = in_process.run([Task("t", agent, expects=["a", "b"])], faults=[f"t:{fault}@{at}"])

    first = outcome(run, "t")
    assert (keys(first.confirmed), first.pending, first.error.kind) == ({"a"}, ["b"], ERROR_KINDS[fault])
    assert first.error.where.tool == (None if fault == "silent" else tool)
    assert run.status == ("partial" if fault == "denied" else "complete")


@pytest.mark.parametrize("fault", ["cancel", "silent", "rate_limit"])
def test_a_fault_in_a_call_that_a_context_tool_makes_passes_through_the_framework(in_process, fault):
    async def check(ctx):
        return await ctx.call("ping", ping)

    agent = in_process.agent([use("check"), use("slow")], confirm("a"), tools=[slow], context_tools=[check])
    error = outcome(in_process.run([Task("t", agent, expects=["a"])], faults=[f"t:{fault}@ping"]), "t").error
    assert (error.kind, error.where.tool) == (ERROR_KINDS[fault], None if fault == "silent" else "ping")


def test_a_resume_has_the_result_that_came_beside_a_call_that_hung(in_process):
    agent = in_process.agent([use("hang"), use("ping")], tools=[ping, hang])
    assert in_process.run([Task("t", agent)]).status == "complete"
    assert "PONG" in agent.model.requests[1]


def test_the_history_is_valid_wherever_its_process_is_killed(in_process):
    agent, history = in_process.agent([use("slow"), use("ping")], confirm("a"), use("ping"), tools=[ping, slow]), []

    async def record(ctx):
        await agent(ctx)
        history.extend(ctx.history)

    in_process.run([Task("t", record)])
    assert len(history) >= 7
    for length in range(len(history) + 1):

        async def resume(ctx, items=history[:length]):
            for item in items:
                ctx.remember(item)
            await agent(ctx)  # The fake model refuses a tool call that has no result.

        assert in_process.run([Task("u", resume, max_attempts=1)]).status == "complete"


def test_an_effect_whose_reply_was_lost_is_reported_and_not_retried(in_process):
    agent = in_process.agent(use("ping"), tools=[ping], effects=["ping"])
    run = in_process.run([Task("t", agent)], faults=["t:lost_reply@ping"])
    assert (len(run.rounds), outcome(run, "t").error.unknown_effects) == (1, ["ping"])


def test_bad_arguments_leave_no_effect_in_doubt_and_defaults_fill_in_a_source(in_process):
    paid = []

    async def pay(cents: int, account: str = "main"):
        paid.append(cents)

    turns = use("pay", cents="many"), use("pay", cents=5), confirm("paid", because=["account:main"])
    agent = in_process.agent(*turns, tools=[pay], effects={"pay": "payment"}, sources={"pay": "account:{account}"})
    run = in_process.run([Task("t", agent, expects=["paid"], max_attempts=1)])
    assert (run.status, paid, [effect.status for effect in run.summary.effects]) == ("complete", [5], ["done"])


def test_a_growing_context_is_counted_and_then_replaced_by_the_summary(in_process):
    agent = in_process.agent(use("ping"), [], confirm("a"), tools=[ping])
    run = in_process.run([Task("t", agent, expects=["a"])], settings={"policy.max_context_tokens": 50})
    assert decisions(run, "t") == [("fresh_summary", "too_large")]
    assert agent.model.requests[2].count("PONG") == 1 and "Seen [ping" in agent.model.requests[2]


def test_a_tool_that_swallows_its_cancellation_once_does_not_outlive_its_attempt(in_process):
    async def stubborn():
        try:
            await hang()
        except asyncio.CancelledError:
            await hang()

    run = in_process.run([Task("t", in_process.agent(use("stubborn"), tools=[stubborn]), max_attempts=1)])
    assert (outcome(run, "t").error.kind, outcome(run, "t").error.where.tool) == ("timeout", "stubborn")


def test_an_agent_that_a_tool_runs_keeps_out_of_its_callers_history(langgraph):
    from adapters.frameworks import Model
    from langchain.agents import create_agent

    inner = create_agent(langgraph.fake(Model([])), middleware=[langgraph.adapter.RelevoMiddleware()])

    async def consult():
        return len((await inner.ainvoke({"messages": ["INNER"]}))["messages"])

    agent = langgraph.agent([use("consult"), use("hang")], tools=[consult, hang])
    assert langgraph.run([Task("t", agent)]).metrics.tool_calls == 5  # One is the inner request.
    assert "INNER" not in agent.model.requests[1] and "consult" in agent.model.requests[1]


def test_a_run_with_parallel_and_blocking_tools_repeats_exactly(in_process):
    def blocking(n: int):
        return sum(range(n))

    def trace():
        def tasks():
            wide = [use("blocking", n=n) for n in (200_000, 1, 30_000)]
            turns = wide, [confirm("a"), confirm("b")], [use("slow"), use("explode"), use("hang")], confirm("c")
            return [Task(name, in_process.agent(*turns, tools=[blocking, slow, explode, hang])) for name in "xyz"]

        run, events = traced(tasks, faults=["y:hang@3"])
        assert run.violations == []
        return run, events("tool.call"), events("tool.result"), events("claim.written")

    assert trace() == trace() == trace()


def test_exploring_faults_breaks_no_invariant(in_process):
    def tasks():
        return [Task("t", in_process.agent([use("ping"), confirm("a")], tools=[ping], effects=["ping"]))]

    found = relevo.explore(tasks, runs=5, fakes=True)
    assert found.runs > 5 and found.failures == []


def test_trio_is_refused_with_the_fix(in_process):
    pytest.importorskip("trio")
    run = anyio.run(relevo.coordinate, [Task("t", in_process.agent(), max_attempts=1)], backend="trio")
    assert "run the coordinator under asyncio" in outcome(run, "t").error.message
