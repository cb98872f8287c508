"""Threads on the virtual clock."""

import asyncio
import random
import threading
import time
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import anyio
import pytest

import relevo

to_threads = pytest.mark.parametrize("to_thread", [anyio.to_thread.run_sync, asyncio.to_thread])


def simulated(tool, timeout=100):
    """The tool's result, the virtual seconds that it took, and the run's warnings."""
    results = []

    async def body(ctx):
        results.append(await ctx.call("tool", tool))

    run = relevo.simulate([relevo.Task("a", body, timeout=timeout, max_attempts=1)])
    assert run.ok, run.violations
    return results[0] if results else run.rounds[0].outcomes[0].error.kind, run.metrics.seconds, run.warnings


def slowly(value):
    time.sleep(0.03)
    return value


@to_threads
def test_more_jobs_than_threads(to_thread):
    async def tool():
        return await asyncio.gather(*(to_thread(slowly, number) for number in range(90)))

    assert simulated(tool) == (list(range(90)), 0, [])


def test_an_anyio_thread_can_wait_for_a_timer():
    async def tool():
        return await anyio.to_thread.run_sync(lambda: slowly(anyio.from_thread.run(asyncio.sleep, 7, "slept")))

    assert simulated(tool) == ("slept", 7, [])


@to_threads
def test_threads_that_wait_for_timers_hand_their_threads_to_queued_jobs(to_thread):
    async def tool():
        loop = asyncio.get_running_loop()

        def work(number):
            return asyncio.run_coroutine_threadsafe(asyncio.sleep(7, number), loop).result(timeout=30)

        return await asyncio.gather(*(to_thread(work, number) for number in range(50)))

    assert simulated(tool) == (list(range(50)), 14, [])


@to_threads
def test_threads_reach_the_loop_in_a_fixed_order(to_thread):
    async def tool():
        loop, order = asyncio.get_running_loop(), []

        async def note(number):
            order.append(number)

        def work(number):
            for _ in range(2):
                time.sleep(random.random() / 100)
                asyncio.run_coroutine_threadsafe(note(number), loop).result()

        await asyncio.gather(*(to_thread(work, number) for number in range(6)))
        return order

    assert simulated(tool) == ([*range(6)] * 2, 0, [])


def test_the_clock_waits_for_an_executor_that_is_older_than_the_run():
    async def tool():
        return await asyncio.gather(*(asyncio.wrap_future(pool.submit(slowly, number)) for number in range(6)))

    with ThreadPoolExecutor(1) as pool:
        assert simulated(tool) == simulated(tool) == (list(range(6)), 0, [])


def test_a_job_that_has_already_ended_is_heard_as_a_slow_one_is():
    async def tool():
        job = Future()
        job.set_result("done")
        future = asyncio.wrap_future(job)
        return future.done(), future.get_loop() is asyncio.get_running_loop(), await future

    assert simulated(tool) == ((False, True, "done"), 0, [])


def test_a_queued_job_that_is_cancelled_does_not_hold_up_the_clock():
    async def tool():
        job = Future()
        asyncio.wrap_future(job).cancel()
        await asyncio.sleep(3)
        return job.cancelled()

    assert simulated(tool) == (True, 3, [])


def test_the_clock_waits_for_another_process():
    async def tool():
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return await asyncio.get_running_loop().run_in_executor(pool, abs, -3)

    assert simulated(tool) == (3, 0, [])


@pytest.mark.parametrize(
    "thread", [lambda work: threading.Thread(target=work), lambda work: threading.Timer(0.05, work)]
)
def test_the_clock_waits_for_a_plain_thread(thread):
    async def tool():
        loop = asyncio.get_running_loop()
        answer = loop.create_future()
        thread(lambda: loop.call_soon_threadsafe(answer.set_result, slowly("done"))).start()
        return await answer

    assert simulated(tool) == ("done", 0, [])


def test_the_clock_waits_for_a_job_that_waits_for_another_thread():
    async def tool():
        return await anyio.to_thread.run_sync(lambda: pool.submit(slowly, "done").result())

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        assert simulated(tool) == ("done", 0, [])


def test_the_clock_waits_for_a_job_that_an_idle_thread_has_just_been_given():
    async def tool():
        loop = asyncio.get_running_loop()
        with ThreadPoolExecutor(2) as pool:
            for number in range(50):
                answer = loop.create_future()
                pool.submit(loop.call_soon_threadsafe, answer.set_result, number)
                await answer
        return answer.result()

    assert simulated(tool) == (49, 0, [])


def test_a_wrapped_future_that_the_loop_resolves_lets_time_pass():
    async def tool():
        future = Future()
        asyncio.get_running_loop().call_later(3, future.set_result, "done")
        return await asyncio.wrap_future(future)

    assert simulated(tool) == ("done", 3, [])


def test_a_task_can_spin_until_a_thread_is_done():
    async def tool():
        job = asyncio.ensure_future(asyncio.to_thread(slowly, "done"))
        while not job.done():
            await asyncio.sleep(0)
        return job.result()

    assert simulated(tool) == ("done", 0, [])


def test_a_task_that_only_waits_for_a_thread_does_not_outlive_the_run():
    done = []

    async def clean_up():
        done.append(await asyncio.to_thread(slowly, "done"))

    async def tool():
        asyncio.shield(clean_up())

    assert (simulated(tool), done) == ((None, 0, []), ["done"])


def test_a_deadline_abandons_a_blocked_thread(monkeypatch):
    monkeypatch.setattr("relevo.sim.clock.threads.PATIENCE_S", 0.05)  # In case another test has left a thread running.
    release = threading.Event()

    async def tool():
        await anyio.to_thread.run_sync(release.wait, abandon_on_cancel=True)

    try:
        assert simulated(tool, timeout=9)[:2] == ("timeout", 9)
    finally:
        release.set()


def test_the_clock_gives_up_on_a_job_that_never_ends_and_says_so(monkeypatch):
    monkeypatch.setattr("relevo.sim.clock.threads.WORKER_PATIENCE_S", 0.05)
    held = threading.Lock()

    async def tool():
        await anyio.to_thread.run_sync(held.acquire, abandon_on_cancel=True)

    with held:
        kind, seconds, [warning] = simulated(tool, timeout=9)
    assert (kind, seconds, "went on without it" in warning) == ("timeout", 9, True)


def test_anyios_workers_have_the_private_fields_that_the_clock_reads():
    async def main():
        def look():
            worker = threading.current_thread()
            return worker.loop, worker.queue.unfinished_tasks

        assert await anyio.to_thread.run_sync(look) == (asyncio.get_running_loop(), 1)

    asyncio.run(main())
