"""An exploration judges what the user's agents made of each fault."""

import asyncio
import io
from contextlib import suppress

import anyio
from rich.console import Console
from rich.live import Live

import relevo
from relevo import Task
from relevo.sim.explore import deadline


def explore(body, **options):
    return relevo.explore([Task("t", body, timeout=100)], runs=0, **options)


def test_the_table_tells_what_the_agent_survived_from_what_relevo_saved():
    async def body(ctx):
        await ctx.call("bare", anyio.sleep, 1)
        with suppress(Exception):
            await ctx.call("swallowed", anyio.sleep, 1)
        try:
            await ctx.call("retried", anyio.sleep, 1)
        except Exception:
            await ctx.call("retried", anyio.sleep, 1)

    found = explore(body)
    cells = {(each.tool, each.kind, each.lasting): (each.outcome, each.saved_by) for each in found.table}
    assert cells["bare", "crash", False] == ("raised", "retry")
    assert cells["bare", "hang", False] == ("hung", "deadline")
    assert cells["bare", "denied", False] == cells["retried", "crash", True] == ("raised", None)
    assert cells["swallowed", "crash", False] == ("went_on", None)
    assert cells["retried", "crash", False] == ("recovered", None)
    assert found.ok and str(found).endswith("without the result of swallowed in t")


def test_a_loop_that_catches_even_its_own_stop_does_not_spin():
    async def body(ctx):
        while True:
            with suppress(BaseException):
                return await ctx.call("fetch", anyio.sleep, 1)

    run = relevo.simulate([Task("t", body, timeout=100)], faults=["t:crash,for=ever"])
    assert run.stopped == "stuck" and run.metrics.tool_calls < 1000


def test_a_loop_that_retries_without_end_is_a_failure():
    async def body(ctx):
        while True:
            with suppress(Exception):
                return await ctx.call("fetch", anyio.sleep, 1)

    [failure] = explore(body).failures
    assert (failure.invariant, failure.faults) == ("terminates", ["t:crash@fetch,for=ever"])
    assert "retries fetch without end" in failure.detail


def test_waiting_for_a_dead_child_until_the_deadline_is_a_failure():
    async def body(ctx):
        results = asyncio.Queue()

        async def child():
            with suppress(Exception):
                results.put_nowait(await ctx.call("fetch", anyio.sleep, 1))

        await asyncio.gather(child(), results.get())

    [failure] = [each for each in explore(body).failures if each.invariant == "terminates"]
    assert "for its deadline" in failure.detail


def test_the_time_limit_stops_a_run_that_is_under_way(monkeypatch):
    monkeypatch.setattr(deadline, "_GRACE_S", 0)

    async def body(ctx):
        while True:
            await anyio.sleep(0.001)

    found = explore(body, time_limit=0)
    assert (found.stopped, found.runs, found.failures) == ("time_limit", 0, [])


def test_the_clock_does_not_wait_for_a_progress_display():
    async def body(ctx):
        with Live(console=Console(file=io.StringIO())):
            await ctx.call("step", anyio.sleep, 1)

    assert relevo.simulate([Task("t", body)]).warnings == []
