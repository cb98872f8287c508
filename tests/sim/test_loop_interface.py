"""The virtual clock offers what asyncio's own loop does."""

import asyncio
import contextvars
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import relevo


def simulated(main):
    """What `main` returns as an agent, and the run."""
    results = []

    async def body(ctx):
        results.append(await main(asyncio.get_running_loop()))

    run = relevo.simulate([relevo.Task("a", body, max_attempts=1)])
    assert (run.status, run.violations) == ("complete", []), run.rounds[0].outcomes[0].error
    return results[0], run


def test_a_timer_knows_its_time():
    async def main(loop):
        timer = loop.call_later(3, int)
        return isinstance(timer, asyncio.TimerHandle), timer.when()

    assert simulated(main)[0] == (True, 3)


def test_a_timer_that_is_due_fires_while_a_task_spins():
    async def main(loop):
        fired = []
        loop.call_later(0, fired.append, "fired")
        while not fired:
            await asyncio.sleep(0)
        return fired

    assert simulated(main)[0] == ["fired"]


def test_nested_timeouts_expire_together():
    async def main(loop):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(2) as outer, asyncio.timeout(2) as inner:
                await asyncio.sleep(10)
        return outer.expired(), inner.expired()

    assert simulated(main)[0] == (True, True)


def test_the_loops_settings_take_effect():
    made = []

    def factory(loop, coro, **options):
        made.append(coro.__name__)
        return asyncio.Task(coro, loop=loop, **options)

    async def main(loop):
        loop.set_debug(True)
        loop.set_task_factory(factory)
        loop.set_default_executor(ThreadPoolExecutor(thread_name_prefix="mine"))
        thread = await asyncio.create_task(asyncio.to_thread(threading.current_thread))
        await loop.shutdown_default_executor()
        return loop.get_debug(), thread.name, list(made)

    assert simulated(main)[0] == (True, "mine_0", ["to_thread"])


def fails():
    raise ValueError("no such row")


def test_a_callbacks_exception_is_one_warning():
    async def main(loop):
        loop.call_soon(fails)
        loop.call_later(1, fails)
        await asyncio.to_thread(loop.call_soon_threadsafe, fails)
        await asyncio.sleep(2)

    [warning] = simulated(main)[1].warnings
    assert warning.startswith("the callback fails failed: ValueError: no such row")


def test_an_exception_handler_takes_the_place_of_the_warning():
    async def main(loop):
        seen = []
        loop.set_exception_handler(lambda _, context: seen.append(str(context["exception"])))
        loop.call_soon(fails)
        await asyncio.sleep(0)
        return seen

    seen, run = simulated(main)
    assert (seen, run.warnings) == (["no such row"], [])


def test_async_generators_are_closed_when_dropped_or_else_at_the_end():
    closed, kept, hooks = [], [], sys.get_asyncgen_hooks()

    async def stream(name):
        try:
            yield
        finally:
            await asyncio.sleep(1)
            closed.append(name)

    async def main(loop):
        await anext(stream("dropped"))
        kept.extend(stream(name) for name in "abc")
        for each in kept:
            await anext(each)
        await asyncio.sleep(2)
        await anext(stream("dropped last"))
        return list(closed)

    assert simulated(main)[0] == ["dropped"]
    assert (closed, sys.get_asyncgen_hooks()) == (["dropped", "dropped last", "a", "b", "c"], hooks)


def test_as_completed_starts_coroutines_in_the_order_given():
    async def main(loop):
        return [await each for each in asyncio.as_completed([asyncio.sleep(1, number) for number in range(30)])]

    assert simulated(main)[0] == list(range(30))


def test_the_sets_of_wait_have_one_order():
    kept = []  # So that each run's tasks have new addresses.

    async def main(loop):
        tasks = [asyncio.create_task(asyncio.sleep(1, number)) for number in range(20)]
        futures = [loop.run_in_executor(None, int, number) for number in range(20, 30)]
        kept.append(tasks + futures)
        done, _ = await asyncio.wait(kept[-1])
        return tuple(each.result() for each in done)

    assert len({simulated(main)[0] for _ in range(5)}) == 1


@pytest.mark.parametrize(
    "start",
    [
        relevo.simulate,
        lambda tasks: relevo.explore(tasks, runs=2),
        lambda tasks: relevo.compare(tasks, policies=["default", "cost-aware"], runs=2),
    ],
    ids=["simulate", "explore", "compare"],
)
def test_context_variables_reach_a_simulation_inside_a_running_loop(start):
    model, seen = contextvars.ContextVar("model", default="real"), set()

    async def body(ctx):
        seen.add(model.get())

    async def main():
        model.set("fake")
        start(lambda: [relevo.Task("a", body)])

    asyncio.run(main())
    assert seen == {"fake"}
