"""`max_concurrency`, `max_tokens` and the jitter of retries."""

from functools import partial

import anyio
import pytest
from kit import keys, outcomes

import relevo
from relevo import Task
from relevo.agents.runtime.host import random_jitter


def counting_worker(peaks):
    running = set()

    async def worker(ctx):
        running.add(ctx.task)
        peaks.append(len(running))
        await ctx.call("work", anyio.sleep, 0.02)
        running.remove(ctx.task)

    return worker


def test_no_deadline_runs_in_the_queue():
    peaks = []
    worker = counting_worker(peaks)
    run = relevo.simulate([Task(f"w{n}", worker, timeout=0.03) for n in range(200)], max_concurrency=20)
    assert (run.status, len(run.rounds), max(peaks)) == ("complete", 1, 20)


@pytest.mark.parametrize("backend", ["virtual", "asyncio", "trio"])
def test_delegation_cannot_deadlock_with_one_slot(backend):
    peaks = []
    worker = counting_worker(peaks)

    async def lead(ctx):
        await ctx.delegate(Task(f"w{n}", worker) for n in range(3))

    tasks = [Task(f"lead{n}", lead) for n in range(2)]
    if backend == "virtual":
        run = relevo.simulate(tasks, max_concurrency=1)
    else:
        run = anyio.run(partial(relevo.coordinate, tasks, max_concurrency=1), backend=backend)
    assert (run.status, peaks) == ("complete", [1] * 6)


def test_a_spent_budget_keeps_what_was_found_and_a_larger_one_goes_on(tmp_path):
    async def body(ctx):
        for key in "abcdef":
            if not ctx.knows(key):
                await ctx.call("model", anyio.sleep, 0)
                ctx.spend(100)
                ctx.confirm(key)

    def go(budget):
        tasks = [Task("t", body, max_attempts=1)]
        return anyio.run(partial(relevo.coordinate, tasks, store=tmp_path / "run.db", max_tokens=budget))

    run = go(300)
    assert (run.stopped, run.status, keys(run.summary.confirmed)) == ("max_tokens", "partial", set("abc"))
    assert len(outcomes(go(300))) == 1
    run = go(5000)
    assert (run.stopped, run.status, run.metrics.tool_calls) == (None, "complete", 6)


@pytest.mark.parametrize("limit", ["max_concurrency", "max_tokens"])
@pytest.mark.parametrize("value", [0, -1, "many"])
def test_a_bad_limit_is_refused(limit, value):
    with pytest.raises(relevo.InputError, match=limit):
        relevo.simulate("lost-morning", **{limit: value})


def test_jitter_spreads_retries_and_never_shortens_a_wait():
    added = {random_jitter(10) for _ in range(50)}
    assert len(added) > 40 and min(added) >= 0 and max(added) <= 5


def test_a_budget_counts_each_request_in_full():
    @relevo.tool(name="model")
    async def classify(item):
        return {"usage": {"input_tokens": 1000 + item, "output_tokens": 10}}

    async def body(ctx):
        for item in range(100):
            await classify(item)

    run = relevo.simulate([Task("t", body)], max_tokens=3000)
    assert (run.stopped, run.metrics.tool_calls) == ("max_tokens", 3)
