"""A call that fails for good is reported, even if its agent goes on."""

import asyncio
from contextlib import suppress

import anyio
import pytest
from kit import outcome, traced

import relevo
from relevo import Task


async def search(topic):
    await anyio.sleep(1)


async def research(ctx):
    await asyncio.gather(*(ctx.call("search", search, topic) for topic in "ab"), return_exceptions=True)
    return "a report"


def test_a_caught_error_reaches_the_parent_the_summary_and_the_trace():
    lead = Task("lead", lambda ctx: ctx.delegate([Task("research", research)]))
    run, events = traced([lead], faults=["lead/research:denied@2"])
    [failed] = outcome(run, "lead").failed_calls
    assert (failed.task, failed.tool, failed.arguments, failed.kind) == ("lead/research", "search", '["b"]', "denied")
    assert (run.status, run.metrics.correct, run.summary.failed_calls) == ("complete", False, [failed])
    assert 'Failed: search ["b"] in lead/research: denied: permission denied' in run.summary.text
    assert [event["arguments"] for event in events("tool.result") if event["error"]] == ['["b"]']
    assert "went on without 1 failed call" in str(run)


def test_a_caught_error_reaches_the_terminal_with_the_users_line(cli, tmp_path):
    (tmp_path / "app.py").write_text(
        "import anyio, relevo\n"
        "async def body(ctx):\n"
        "    try:\n"
        "        await ctx.call('search', anyio.sleep, 1)\n"
        "    except Exception:\n"
        "        pass\n"
        "tasks = [relevo.Task('t', body)]\n"
    )
    shown = " ".join(cli("run", "app.py:tasks", "--fault", "t:crash").stdout.split())
    assert "went on without search [1] in t: crash: RuntimeError: search broke unexpectedly (app.py:4)" in shown


def test_a_call_that_the_agent_gave_up_waiting_for_has_failed():
    async def body(ctx):
        with anyio.move_on_after(5):
            await ctx.call("search", search, "a")

    [failed] = relevo.simulate([Task("t", body)], faults=["t:hang"]).summary.failed_calls
    assert failed.kind == "cancelled"


@pytest.mark.parametrize(("second", "failed"), [("a", 0), ("b", 1)])
def test_only_the_same_call_mends_a_failure(second, failed):
    async def body(ctx):
        for topic in ("a", second):
            with suppress(RuntimeError):
                await ctx.call("search", search, topic)

    assert len(relevo.simulate([Task("t", body)], faults=["t:crash"]).summary.failed_calls) == failed


def test_a_retry_leaves_behind_the_error_that_ended_an_attempt_but_not_one_that_was_caught():
    async def body(ctx):
        if not ctx.knows("searched"):
            with suppress(RuntimeError):
                await ctx.call("search", search, "a")
            ctx.confirm("searched")
        await ctx.call("write", search, ctx.attempt)

    run = relevo.simulate([Task("t", body)], faults=["t:crash@search", "t:crash@write"])
    assert [[call.tool for call in outcome(run, "t", n).failed_calls] for n in (1, 2)] == [
        ["search", "write"],
        ["search"],
    ]


def test_an_error_that_passes_through_a_tool_is_listed_once():
    async def body(ctx):
        async def ask():
            await ctx.call("search", search, "a")

        with suppress(RuntimeError):
            await ctx.call("ask", ask)

    run = relevo.simulate([Task("t", body)], faults=["t:crash@search"])
    assert [call.tool for call in run.summary.failed_calls] == ["search"]


def test_a_failed_call_does_not_show_a_password_that_was_passed_by_position():
    async def login(user, password):
        raise ValueError(f"{password} is wrong for {user}")

    run = relevo.simulate([Task("t", lambda ctx: ctx.call("login", login, "ann", "correct-horse"))])
    assert "ann" in run.summary.failed_calls[0].arguments and "correct-horse" not in run.model_dump_json()
