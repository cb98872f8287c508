"""Relevo's speed beside its peers, how it scales, and how quickly it starts. Needs the `dev` extra.

    python scripts/bench/speed.py [memory] [speed] [frames] [scale] [growth] [startup]

The workload is 8 sessions x 5 chained tasks x 10 steps of 1 s, each step with a source and a claim. A seeded 11% of
attempts hang at some step until their deadline, and are retried from that step. Relevo does all its bookkeeping and
checks its invariants. The peers only wait, time out and retry.
"""

import io
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypedDict

import anyio

import relevo
from relevo.sim.clock import rarer_collections
from relevo.sim.run import Options, run_plan
from relevo.sim.scenario import load_plan

SESSIONS, TASKS, STEPS, TIMEOUT_S, HANG_RATE = 8, 5, 10, 30, 0.11
SEEDS = range(10)
MANY = 20_000


def hangs(seed, sessions=SESSIONS, tasks=TASKS, steps=STEPS):
    """For each (session, task), the step at which each of its failing attempts hangs."""
    luck, found = random.Random(seed), {}
    for key in [(session, task) for session in range(sessions) for task in range(tasks)]:
        found[key] = []
        while len(found[key]) < 2 and luck.random() < HANG_RATE:
            found[key].append(luck.randrange(found[key][-1] if found[key] else 0, steps))
    return found


def scenario(sessions=SESSIONS, tasks=TASKS, steps=STEPS):
    def task(s, t):
        script = [{"tool": "read", "source": f"doc:{s}.{t}.{n}", "confirms": f"k{s}.{t}.{n}"} for n in range(steps)]
        after = [f"s{s}t{t - 1}"] if t else []
        timeout = max(TIMEOUT_S, 3 * steps)
        return {"id": f"s{s}t{t}", "session": f"s{s}", "after": after, "timeout": timeout, "steps": script}

    return {"max_rounds": 10 * tasks, "tasks": [task(s, t) for s in range(sessions) for t in range(tasks)]}


def with_hangs(plan, stalls):
    return plan.adding(
        f"s{s}t{t}:hang@{step - done + 1},attempt={attempt}"
        for (s, t), steps in stalls.items()
        for attempt, (done, step) in enumerate(zip([0, *steps], steps, strict=False), 1)
    )


def simulate(plan):
    with rarer_collections():  # As `relevo.simulate`, `compare` and `explore` do.
        run = run_plan(plan, Options()).run
        assert run.ok and run.status == "complete" and not run.warnings
        return run.metrics.tool_calls


def on_relevo(stalls):
    plan = with_hangs(load_plan(scenario()), stalls)
    return lambda: simulate(plan)


def on_simpy(stalls):
    import simpy

    def run():
        env, calls = simpy.Environment(), 0

        def attempt(first, stall):
            nonlocal calls
            for step in range(first, STEPS):
                calls += 1
                try:
                    yield env.event() if step == stall else env.timeout(1)
                except simpy.Interrupt:
                    return step
            return STEPS

        def session(s):
            for t in range(TASKS):
                done = 0
                for stall in [*stalls[s, t], None]:
                    worker = env.process(attempt(done, stall))
                    yield worker | env.timeout(TIMEOUT_S)
                    if worker.is_alive:
                        worker.interrupt()
                        done = yield worker

        for s in range(SESSIONS):
            env.process(session(s))
        env.run()
        return calls

    return run


def on_trio(stalls):
    from trio.testing import MockClock

    async def main():
        calls = 0

        async def task(key):
            nonlocal calls
            done = 0
            for stall in [*stalls[key], None]:
                with anyio.move_on_after(TIMEOUT_S):
                    while done < STEPS:
                        calls += 1
                        await (anyio.sleep_forever() if done == stall else anyio.sleep(1))
                        done += 1

        for t in range(TASKS):
            async with anyio.create_task_group() as group:
                for s in range(SESSIONS):
                    group.start_soon(task, (s, t))
        return calls

    return lambda: anyio.run(main, backend="trio", backend_options={"clock": MockClock(autojump_threshold=0)})


class Progress(TypedDict):
    done: int
    stall: int | None


def on_langgraph(stalls):
    """A node per step, and no waiting at all, as it has no virtual clock: a hang ends the attempt at once."""
    import asyncio

    os.environ["LANGSMITH_TRACING"] = "false"
    from langgraph.graph import END, START, StateGraph

    calls = 0

    async def node(state):
        nonlocal calls
        calls += 1
        return {"done": state["done"] + (state["done"] != state["stall"])}

    builder = StateGraph(Progress)
    for n in range(STEPS):
        builder.add_node(str(n), node)
        builder.add_conditional_edges(str(n), _router(n, END))
    builder.add_conditional_edges(START, _router(-1, END))
    graph = builder.compile()

    async def task(key):
        done = 0
        for stall in [*stalls[key], None]:
            done = (await graph.ainvoke({"done": done, "stall": stall}))["done"]

    async def main():
        before = calls
        for t in range(TASKS):
            await asyncio.gather(*(task((s, t)) for s in range(SESSIONS)))
        return calls - before

    return lambda: asyncio.run(main())


def _router(step, end):
    async def route(state):
        return str(state["done"]) if step < state["done"] < STEPS else end

    return route


def timed(work):
    """What `work` returns, and the CPU seconds that it took."""
    before = time.process_time()
    return work(), time.process_time() - before


def speed():
    peers = {"Relevo": (on_relevo, 20), "SimPy": (on_simpy, 100), "trio MockClock": (on_trio, 5)}
    peers["LangGraph"] = (on_langgraph, 1)
    rates = {name: [] for name in peers}
    for seed in SEEDS:
        stalls = hangs(seed)
        for name, (build, repeats) in peers.items():
            run = build(stalls)
            assert run() == SESSIONS * TASKS * STEPS + sum(map(len, stalls.values())), name
            calls, seconds = timed(lambda run=run, repeats=repeats: sum(run() for _ in range(repeats)))
            rates[name].append(calls / seconds)
    print(f"{'':<16}{'calls per CPU second':>22}{'Relevo is':>12}   (medians of {len(SEEDS)} interleaved seeds)")
    for name, samples in rates.items():
        ratio = statistics.median(ours / theirs for ours, theirs in zip(rates["Relevo"], samples, strict=True))
        print(f"{name:<16}{statistics.median(samples):>22,.0f}{ratio:>11.3g}x")


def scale():
    shapes = {
        "subagents": [(1000, 1, 10), (10_000, 1, 10)],
        "rounds": [(2, 500, 10), (2, 5000, 10)],
        "claims": [(1, 1, 10_000), (1, 1, 100_000)],
    }
    for name, sizes in shapes.items():
        plans = [with_hangs(load_plan(scenario(*size)), hangs(0, *size)) for size in sizes]
        small, large = (min(timed(lambda plan=plan: simulate(plan))[1] for _ in range(3)) for plan in plans)
        print(f"ten times the {name:<10}{small:6.2f} s ->{large:6.2f} s  {large / small:5.1f}x")


def chain(length, body, **options):
    """Tasks in one session, each after the one before."""
    tasks = [relevo.Task(str(n), body, session="s", after=[str(n - 1)] if n else []) for n in range(length)]
    return tasks, {"max_rounds": length, **options}


async def confirm(ctx):
    ctx.confirm(f"k{ctx.task}", "A finding")


async def nothing(*_):
    pass


def simulated(tasks, options):
    assert relevo.simulate(tasks, **options).status == "complete"


def summaries(size):
    async def body(ctx):
        assert len(ctx.summary.confirmed) == int(ctx.task)
        await confirm(ctx)

    simulated(*chain(size, body))


def traced_chain(size):
    simulated(*chain(size, confirm, trace=io.StringIO()))


def file_chain(size):
    async def body(ctx):
        await ctx.call("read", nothing, source=f"file:{__file__}/{ctx.task}")
        await confirm(ctx)

    tasks, options = chain(size, body)
    assert anyio.run(partial(relevo.coordinate, tasks, **options)).status == "complete"


def edits(size):
    async def body(ctx):
        for number in range(size):
            await ctx.call("read", nothing, source="db:a")
            ctx.confirm(f"k{number}", "A finding")
            await ctx.call("write", nothing, number, effect=True, source="db:a")

    simulated([relevo.Task("t", body)], {})


def replays(size):
    async def body(ctx):
        for _ in range(size):
            await ctx.call("poll", nothing, "job")

    with tempfile.TemporaryDirectory() as folder:
        recording = Path(folder, "run.jsonl")
        anyio.run(partial(relevo.coordinate, [relevo.Task("t", body)], record=recording))
        simulated([relevo.Task("t", body)], {"recording": recording})


def store_bytes(turns):
    """Of a session that gives an outcome on each turn."""
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "run.db")
        with relevo.Session("s", store=store) as session:
            for turn in range(turns):
                session.confirm(f"k{turn}", "A finding")
                session.outcome()
        return store.stat().st_size


def growth():
    for work in (edits, file_chain, traced_chain, summaries, replays):
        work(10)
        small, large = (min(timed(partial(work, size))[1] for _ in range(3)) for size in (200, 2000))
        print(f"{work.__name__:<14} 200 to 2,000 {small:6.2f} s ->{large:6.2f} s  {large / small:5.1f}x")
    small, large = store_bytes(50), store_bytes(500)
    print(f"{'store_bytes':<14}  50 to   500 {small:8,} ->{large:8,}  {large / small:5.1f}x")


def counted(work):
    """The Python frames that `work` enters, and how often control goes from one file into another."""
    counts = Counter()

    def count(frame, event, _):
        if event == "call":
            counts["frames"] += 1
            counts["crossings"] += frame.f_code.co_filename not in (frame.f_back.f_code.co_filename, "<string>")

    sys.setprofile(count)
    work()
    sys.setprofile(None)
    return counts


async def look_up(order, customer):
    return {"order": order, "customer": customer, "state": "shipped"}


def calls_of_each_kind():
    """For each kind of call, a function that makes so many of them."""
    marked = relevo.tool(look_up, source="db:{order}")

    def in_one_task(call):
        async def body(ctx, size):
            for number in range(size):
                await call(ctx, number)

        return lambda size: simulated([relevo.Task("t", partial(body, size=size))], {})

    async def fail(ctx, number):
        with suppress(ZeroDivisionError):
            await ctx.call("divide", divide, number, 0)

    async def divide(one, other):
        return one / other

    return {
        "read": in_one_task(lambda ctx, n: ctx.call("look_up", look_up, n, "ann", source=f"db:{n}")),
        "marked read": in_one_task(lambda ctx, n: marked(n, "ann")),
        "effect, with a key": in_one_task(lambda ctx, n: ctx.call("ship", look_up, n, "ann", effect=f"ship:{n}")),
        "effect, with no key": in_one_task(lambda ctx, n: ctx.call("ship", look_up, n, "ann", effect=True)),
        "failure": in_one_task(fail),
    }


def frames():
    """These counts do not vary with the machine's load. A Python call's are those of 80 calls less those of 40."""
    print(f"{'':<22}{'frames':>8}{'crossings':>11}{'CPU us':>8}")

    def show(name, counts, seconds, calls):
        print(
            f"{name:<22}{counts['frames'] / calls:8.0f}{counts['crossings'] / calls:11.0f}{seconds / calls * 1e6:8.0f}"
        )

    workload = on_relevo(hangs(1))
    calls = workload()
    show("the whole workload", counted(workload), min(timed(workload)[1] for _ in range(20)), calls)
    for name, make in calls_of_each_kind().items():
        make(80)
        counts = counted(partial(make, 80)) - counted(partial(make, 40))
        show(name, counts, min(timed(partial(make, 1000))[1] for _ in range(3)) * 40 / 1000, 40)


def idle_subagents(count):
    """Ends the process when so many Python subagents have each made ten steps, and all of them wait."""

    async def body(ctx):
        for step in range(STEPS):
            await ctx.call("read", nothing, source=f"doc:{ctx.task}.{step}")
            ctx.confirm(f"k{ctx.task}.{step}", because=[f"doc:{ctx.task}.{step}"])
        await anyio.sleep(1)
        os._exit(0)

    relevo.simulate([relevo.Task(str(number), body) for number in range(count)])


def memory():
    idle, _ = in_new_process("import speed")
    peak, _ = in_new_process(f"import speed; speed.idle_subagents({MANY})")
    print(f"{MANY:,} idle subagents of {STEPS} steps: {(peak - idle) / MANY / 1000:.1f} KB each")
    for steps in (1, STEPS):
        load = f"speed.load_plan(speed.scenario({MANY}, 1, {steps}))"
        peak, seconds = in_new_process(f"import speed; speed.simulate({load})")
        each_kb = (peak - idle) / MANY / 1000
        print(f"a whole run of {MANY:,} scripts of {steps:>2} steps: {each_kb:.1f} KB each at most, {seconds:.0f} s")
    for runs in (200, 2000):
        peak, _ = in_new_process(
            f"import relevo; relevo.compare('flaky-tools', runs={runs}, policies=['default'], jobs=1)"
        )
        print(f"compare with {runs:>5,} runs: {peak / 1e6:.0f} MB")


def in_new_process(code):
    """The peak memory in bytes, and the CPU seconds, of a whole process."""
    pid = os.posix_spawn(sys.executable, [sys.executable, "-c", code], {"PYTHONPATH": str(Path(__file__).parent)})
    _, status, usage = os.wait4(pid, 0)
    assert status == 0
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), usage.ru_utime + usage.ru_stime


def startup():
    program = str(Path(sys.executable).with_name("relevo"))
    commands = {"python": [sys.executable, "-c", "pass"], "relevo --help": [program, "--help"]}
    commands["relevo decide"] = [program, "decide", "--age", "14h"]
    times = {name: [] for name in commands}
    for _ in range(20):
        for name, command in commands.items():
            before = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            times[name].append(time.perf_counter() - before)
    for name, samples in times.items():
        print(f"{name:<16}{statistics.median(samples) * 1000:5.0f} ms")


if __name__ == "__main__":
    parts = [memory, speed, frames, scale, growth, startup]  # A child's peak memory starts from its parent's.
    for part in [part for part in parts if part.__name__ in sys.argv] or parts:
        part()
