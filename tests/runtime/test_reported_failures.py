"""Failures that users of other frameworks have reported. Each test names its report."""

import asyncio

import anyio
from kit import keys, outcome, outcomes, step, task, traced

import relevo
from relevo import Task

PAIR = {"tasks": [task("lead", subtasks=[task("bad", "x", "y"), task("slow", step("z", takes=60))], max_attempts=1)]}


def test_a_subagent_that_raises_does_not_cancel_its_siblings():
    """langchain-ai/deepagents#694"""
    assert outcome(relevo.simulate(PAIR, faults=["lead/bad:crash"]), "lead/slow").status == "complete"


def test_a_stray_cancellation_does_not_lose_the_siblings_output():
    """openai/openai-agents-python#2584"""
    assert keys(outcome(relevo.simulate(PAIR, faults=["lead/bad:cancel@2"]), "lead").confirmed) == {"x", "z"}


def test_an_agent_that_cancels_its_own_task_does_not_cancel_its_siblings():
    async def quits(ctx):
        asyncio.current_task().cancel()

    async def works(ctx):
        await anyio.sleep(1)

    assert outcome(relevo.simulate([Task("a", quits), Task("b", works)]), "b").status == "complete"


def test_results_so_far_can_be_reached_when_a_limit_hits():
    """openai/openai-agents-python#719"""
    run = relevo.simulate({"tasks": [task("a", "x"), task("b", "y", after=["a"])]}, max_rounds=1)
    assert (run.stopped, keys(run.summary.confirmed), keys(run.summary.pending)) == ("max_rounds", {"x"}, {"y"})


def test_a_tool_that_raises_leaves_no_sibling_running():
    """pydantic/pydantic-ai#4502"""
    finished = []

    async def slow():
        await anyio.sleep(5)
        finished.append("slow")

    async def body(ctx):
        await asyncio.gather(ctx.call("slow", slow), ctx.call("broken", anyio.sleep, 1))

    async def bystander(ctx):
        await anyio.sleep(60)

    run = relevo.simulate([Task("a", body, max_attempts=1), Task("b", bystander)], faults=["a:crash@broken"])
    assert (finished, run.violations, outcome(run, "a").error.where.tool) == ([], [], "broken")


def test_a_forks_write_does_not_show_in_the_original():
    """langchain-ai/langgraph#8551"""
    seen = {}

    async def write(ctx):
        ctx.remember(ctx.task)
        await anyio.sleep(1)
        seen[ctx.task] = ctx.history

    forks = Task("try", alternatives=[Task("a", write), Task("b", write)], session="base", after=["base"])
    relevo.simulate([Task("base", write), forks, Task("next", write, session="base", after=["try"])])
    assert seen == {"base": ["base"], "try/a": ["base", "try/a"], "try/b": ["base", "try/b"], "next": ["base", "next"]}


def test_a_retry_does_not_repeat_a_finished_effect():
    """crewAIInc/crewAI#5802"""
    run, events = traced({"tasks": [task("a", {"tool": "pay", "effect": True}, "x")]}, faults=["a:crash@2"])
    assert (run.status, [e["tool"] for e in events("tool.call")]) == ("complete", ["pay", "get_x", "get_x"])


def test_a_parent_does_not_wait_for_a_child_that_raised():
    """crewAIInc/crewAI#4072"""
    run = relevo.simulate(PAIR, faults=["lead/*:crash"])
    assert (run.metrics.seconds, outcome(run, "lead").error.where.task) == (0, "lead/bad")


def test_an_error_never_replaces_what_a_summary_holds():
    """langchain-ai/langchain#38867"""
    summaries = []

    async def body(ctx):
        summaries.append(ctx.summary)
        ctx.confirm("kept", "A fact")
        raise relevo.ToolError("overflow", "summariser failed\n" * 1000)

    relevo.simulate([Task("a", body, max_attempts=2)])
    assert summaries[1].text.splitlines()[0] == "Confirmed [kept] A fact"
    assert len(summaries[1].text.splitlines()) == 2


def test_agents_that_produce_nothing_are_not_complete():
    """anthropics/claude-code#64177"""
    tasks = [task(f"{'ok' if n < 13 else 'idle'}-{n}", f"k{n}", max_attempts=1) for n in range(299)]
    run = relevo.simulate({"tasks": tasks}, faults=["idle-*:silent"])
    assert sum(found.status == "complete" for found in outcomes(run)) == 13


def test_a_death_in_mid_stream_is_not_complete():
    """anthropics/claude-code#84155"""
    first = outcome(relevo.simulate(PAIR, faults=["lead/bad:lost_reply@2"]), "lead/bad")
    assert (first.status, first.pending) == ("partial", ["y"])
