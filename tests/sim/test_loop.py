"""The virtual clock."""

import asyncio
import subprocess
import sys
import time

import anyio
import pytest
import sniffio
from kit import keys, outcome, task, traced

import relevo
from relevo import Task


def test_a_seed_gives_the_same_bytes_in_any_process(tmp_path):
    traces = set()
    for hash_seed in "123":
        command = [sys.executable, "-m", "relevo", "run", "middle-timeout", "--fault", "lead/*:hang@2", "--shuffle"]
        subprocess.run([*command, "--trace", "t"], cwd=tmp_path, env={"PYTHONHASHSEED": hash_seed}, capture_output=True)
        traces.add((tmp_path / "t").read_bytes())
    assert len(traces) == 1 and b"run.end" in traces.pop()


def test_shuffling_changes_the_order_within_an_instant_by_seed():
    def order(seed):
        _, events = traced({"tasks": [task(name, name) for name in "abcde"]}, seed=seed, shuffle=True)
        return [e["key"] for e in events("claim.written")]

    assert order(1) == order(1) != order(2)


def test_cancelled_tasks_wake_in_the_order_of_their_creation():
    woke = []

    async def wait(number):
        try:
            await anyio.sleep_forever()
        finally:
            woke.append(number)

    async def body(ctx):
        async with anyio.create_task_group() as group:
            for number in range(30):
                group.start_soon(wait, number)

    relevo.simulate([Task("a", body, timeout=5, max_attempts=1)])
    assert woke == list(range(30))


@pytest.mark.parametrize("to_thread", [anyio.to_thread.run_sync, asyncio.to_thread])
def test_the_clock_waits_for_threads_and_they_report_in_a_fixed_order(to_thread):
    order = []

    def agent(name, real_seconds):
        async def body(ctx):
            await ctx.call("block", to_thread, time.sleep, real_seconds)
            order.append(name)

        return Task(name, body, timeout=1)

    run = relevo.simulate([agent("slow", 0.3), agent("quick", 0)])
    assert (run.status, run.metrics.seconds, order, run.ok) == ("complete", 0, ["slow", "quick"], True)


def test_years_can_pass():
    run = relevo.simulate("valid-pause", events=[{"after_round": 1, "pause": "3000 days"}])
    assert (run.status, run.metrics.seconds > 3000 * 86400) == ("complete", True)


async def swallows_cancellation():
    while True:
        try:
            await anyio.sleep(100)
        except BaseException:
            continue


async def spins():
    while True:
        await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("tool", "timeout", "said"),
    [(anyio.sleep_forever, None, "deadlock"), (swallows_cancellation, 5, "swallowed"), (spins, 5, "spins")],
)
def test_a_run_that_cannot_end_is_reported_with_what_it_had_found(tool, timeout, said):
    async def body(ctx):
        ctx.confirm("found")
        await ctx.call("wait", tool)

    run = relevo.simulate([Task("a", body, timeout=timeout)])
    assert ([v.invariant for v in run.violations], run.stopped) == (["terminates"], "stuck")
    assert said in run.violations[0].detail
    assert (keys(outcome(run, "a").confirmed), outcome(run, "a").error.where.tool) == ({"found"}, "wait")


def test_a_run_that_lets_time_pass_for_ever_is_reported(monkeypatch):
    async def polls(ctx):
        while True:
            await anyio.sleep(1)

    monkeypatch.setattr("relevo.sim.clock.loop.MAX_CALLBACKS_WITHOUT_PROGRESS", 5000)
    assert relevo.simulate([Task("a", polls, timeout=None)]).stopped == "stuck"


def test_much_work_in_no_time_is_not_frozen_time():
    async def busy(ctx):
        for _ in range(20_000):
            await asyncio.sleep(0)

    assert relevo.simulate([Task("a", busy)]).ok


def test_real_io_is_refused_with_the_fix():
    async def body(ctx):
        await ctx.call("run", asyncio.create_subprocess_exec, "true")

    assert "relevo.coordinate" in outcome(relevo.simulate([Task("a", body)]), "a").error.message


@pytest.mark.anyio
async def test_a_simulation_can_run_inside_another_event_loop():
    assert relevo.simulate("lost-morning").ok


def test_a_simulation_in_a_callback_leaves_the_loop_that_called_it_running():
    async def main():
        runs = []
        asyncio.get_running_loop().call_soon(lambda: runs.append(relevo.simulate("lost-morning")))
        await asyncio.sleep(0)
        return runs[0].ok and asyncio.get_running_loop().is_running()

    assert asyncio.run(main())


def test_the_clock_waits_for_a_thread_that_starts_as_the_last_runs_thread_ends():
    async def body(ctx):
        await ctx.call("block", anyio.to_thread.run_sync, int)

    assert {relevo.simulate([Task("a", body)]).metrics.seconds for _ in range(200)} == {0}


def test_a_thread_can_call_back_into_the_loop():
    async def body(ctx):
        await ctx.call("block", anyio.to_thread.run_sync, anyio.from_thread.run_sync, ctx.confirm, "k")

    assert keys(relevo.simulate([Task("a", body)]).summary.confirmed) == {"k"}


def test_a_simulation_leaves_its_thread_as_it_found_it():
    relevo.simulate("valid-pause")
    with pytest.raises(sniffio.AsyncLibraryNotFoundError):
        sniffio.current_async_library()
