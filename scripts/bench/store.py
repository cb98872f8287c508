"""Kills real coordinators at seeded points and checks what the store makes of it; then times opening large stores,
and durable steps beside LangGraph's SQLite checkpointer.

    python scripts/bench/store.py [--kills 500] [--seed 0] [--entries 10000 100000] [--steps 800]

The agents write what they really did to a witness file, and the store is judged against that.
"""

import argparse
import itertools
import multiprocessing
import os
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypedDict
from unittest import mock

import anyio

import relevo
from relevo.agents.state import ClaimRecord, Ended, Flag, Resolved
from relevo.agents.store import StoreReader, StoreWriter
from relevo.sim.checks import check_invariants

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

STORE, WITNESS, RESULT = "run.db", Path("witness"), Path("result.json")
MAX_KILLS_PER_STORE = 4
COMMITS_PER_RUN = 90
MAX_DELAY_S = 0.003
EFFECTS = {"lead/db/deep", "lead/api", "choose/tune", "choose/rewrite", "ship"}
FINISHERS = {"scout", "lead", "lead/db", "lead/db/deep", "lead/api", "choose/tune", "ship"}


class Point(NamedTuple):
    """A moment some time after a commit has begun. The seed fixes both; what runs in the delay is the system's say."""

    commit: int
    delay_s: float


NEVER = Point(-1, 0)


def witness(line: str) -> None:
    with WITNESS.open("a") as file:
        file.write(line + "\n")


async def tool(line: str) -> tuple[str, bytes]:
    await anyio.sleep(0)
    witness(line)
    for path in Path().glob(f"{STORE}*"):
        path.open().close()  # As a search of the folder does. It drops SQLite's own locks.
    await anyio.sleep(0)
    return line, b"\xff"


async def agent(subtasks: list[relevo.Task], score: float, ctx: relevo.Context) -> None:
    ctx.score(score)
    if ctx.task == "scout" and not ctx.retracted("hunch"):
        ctx.suppose("hunch", because=[])
    for key in (f"{ctx.task}:1", f"{ctx.task}:2"):
        if not ctx.knows(key):
            await ctx.call("probe", tool, f"probed {key}", source=f"probe:{key}")
            ctx.spend(100)
            ctx.confirm(key, f"Fact {key}")
            witness(f"confirmed {key}")
            ctx.remember(key)
    await ctx.delegate(subtasks)
    if not all(ctx.knows(f"{ctx.task}/{subtask.id}:2") for subtask in subtasks):
        witness(f"wrong: {ctx.task} never heard from a subtask")
    if ctx.task in EFFECTS:
        result = await ctx.call("act", tool, f"acted {ctx.task}", effect=ctx.task)
        if result != (f"acted {ctx.task}", b"\xff"):
            witness(f"wrong: the effect of {ctx.task} returned {result!r}")


def tasks() -> list[relevo.Task]:
    def task(name: str, *subtasks: relevo.Task, score: float = 0) -> relevo.Task:
        return relevo.Task(name, partial(agent, list(subtasks), score))

    branches = [task("tune", score=2), task("rewrite", score=1)]
    return [
        task("scout"),
        task("lead", task("db", task("deep")), task("api")),
        relevo.Task("choose", alternatives=branches, after=["scout"], session="scout"),
        relevo.Task("ship", partial(agent, [], 0), after=["lead", "choose"], session="scout"),
    ]


def coordinate(backend: str) -> None:
    run = anyio.run(partial(relevo.coordinate, tasks(), store=STORE), backend=backend)
    RESULT.write_text(run.model_dump_json())


def coordinate_until(backend: str, point: Point) -> None:
    """Has SIGKILL sent at a point. A thread sends it, so that it can land in the middle of a write too."""
    real_flush, commits = StoreWriter.flush, itertools.count()

    def flush(writer: StoreWriter) -> None:
        if next(commits) == point.commit:
            threading.Timer(point.delay_s, os.kill, (os.getpid(), signal.SIGKILL)).start()
        real_flush(writer)

    with mock.patch.object(StoreWriter, "flush", flush):
        coordinate(backend)


def start(backend: str, point: Point = NEVER) -> bool:
    """Runs a coordinator in a new process, and returns whether it was killed."""
    process = multiprocessing.get_context("fork").Process(target=coordinate_until, args=(backend, point))
    process.start()
    process.join()
    if process.exitcode not in (0, -signal.SIGKILL):
        sys.exit(f"a coordinator failed with status {process.exitcode}")
    return process.exitcode != 0


def look_after_kill(tally: Counter[str]) -> Iterator[str]:
    """Does what a person would: reads the store, settles unknown effects by looking at the world, and flags once."""
    seen = WITNESS.read_text().splitlines()
    try:
        reader = StoreReader(STORE)
    except relevo.InputError as error:
        if seen or "damaged" in str(error):
            yield str(error)
        tally["kills before the first commit"] += 1
        return
    claims = reader.state.ledger.claims
    yield from (f"lost: {line}" for line in seen if line.startswith("confirmed") and line.split()[1] not in claims)
    for effect in reader.unsettled:
        line = f"acted {effect.key}"
        reader.request([Resolved(effect.key, line in seen, (line, b"\xff"))])
        tally["unknown effects resolved"] += 1
    if "hunch" in claims and "flagged" not in seen:
        reader.request([reader.flag("hypothesis_refuted", "hunch", "")])
        witness("flagged")


def judge(tally: Counter[str]) -> Iterator[str]:
    run, seen = relevo.Run.model_validate_json(RESULT.read_text()), WITNESS.read_text().splitlines()
    journal = StoreReader(STORE).state.journal
    yield from (line for line in seen if line.startswith("wrong"))
    yield from (f"{broken.invariant}: {broken.detail}" for broken in check_invariants(journal, run))
    held = {claim.key for claim in run.summary.confirmed}
    if run.status != "complete" or held != {f"{path}:{n}" for path in FINISHERS for n in (1, 2)}:
        yield f"the run is {run.status}, with {sorted(held)}"
    yield from (f"{path} acted {n} times" for path in EFFECTS if (n := seen.count(f"acted {path}")) != 1)
    for place, line in enumerate(seen):
        if line.startswith("confirmed") and line.replace("confirmed", "probed") in seen[place:]:
            yield f"redone: {line}"
    written = Counter(claim.key for claim in journal.of(ClaimRecord) if claim.kind == "finding")
    yield from (f"{key} was confirmed {n} times" for key, n in written.items() if n > 1)
    if len(journal.of(Flag)) != seen.count("flagged"):
        yield f"{seen.count('flagged')} flags were asked for, and {len(journal.of(Flag))} written"
    for outcome in (ended.outcome for ended in journal.of(Ended) if ended.outcome.error):
        tally["killed attempts"] += 1
        if "process died" not in outcome.error.message or (outcome.status == "partial") != bool(outcome.confirmed):
            yield f"attempt {outcome.attempt} of {outcome.task} is {outcome.status}: {outcome.error.message}"


def trial(rng: random.Random, kills: int, tally: Counter[str]) -> Iterator[str]:
    """One store, from empty to complete, through up to `kills` kills."""
    WITNESS.touch()
    backend = rng.choice(["asyncio", "trio"])
    for earlier in range(kills):
        if not start(backend, Point(rng.randrange(COMMITS_PER_RUN >> earlier), rng.uniform(0, MAX_DELAY_S))):
            break
        tally["kills"] += 1
        yield from look_after_kill(tally)
    start(backend)
    tally["stores"] += 1
    yield from judge(tally)


def in_new_folder(work: Iterator[str]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        return list(work)


def kill_many(kills: int, seed: int) -> bool:
    tally: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for backend in ("asyncio", "trio"):
            coordinate(backend)  # So that each child begins with everything imported.
    problems = 0
    while tally["kills"] < kills:
        number = tally["stores"]
        rng = random.Random(f"{seed}:{number}")
        for problem in in_new_folder(trial(rng, min(kills - tally["kills"], MAX_KILLS_PER_STORE), tally)):
            problems += 1
            print(f"store {number}: {problem}")
    print(*(f"{what}: {number}" for what, number in tally.items()), f"problems: {problems}", sep="\n")
    return not problems


async def nothing() -> None:
    pass


async def chatty(steps: int, ctx: relevo.Context) -> None:
    for number in range(steps):
        key = f"{ctx.task}:{number}"
        await ctx.call("read", nothing, source=f"doc:{key}")
        ctx.confirm(key, f"Something that was found in step {number}", because=[f"doc:{key}"])


def time_opening(entries: int, folder: str) -> None:
    """An entry is a call or a claim."""
    path = os.path.join(folder, f"{entries}.db")
    relevo.simulate([relevo.Task(f"t{n}", partial(chatty, 50)) for n in range(entries // 100)], store=path)
    times = []
    for _ in range(3):
        began = time.process_time()
        records = len(StoreReader(path).state.journal.records)
        times.append(time.process_time() - began)
    size = os.path.getsize(path) / 1e6
    print(f"{entries:,} entries ({records:,} records, {size:.1f} MB) open in {min(times):.2f} s of CPU, best of 3")


async def relevo_steps(path: str, agents: int, steps: int) -> None:
    """A step is a call and the claim that it leads to, which is on disk before the next step."""
    run = await relevo.coordinate([relevo.Task(f"t{n}", partial(chatty, steps)) for n in range(agents)], store=path)
    assert len(run.summary.confirmed) == agents * steps


class Progress(TypedDict):
    """The state of a LangGraph agent. It holds only the latest finding, so its checkpoints do not grow."""

    number: int
    finding: str


async def langgraph_steps(path: str, agents: int, steps: int) -> None:
    """A step is one node, whose checkpoint is on disk before the next step."""
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import END, START, StateGraph

    async def step(state: Progress) -> Progress:
        await nothing()
        return {"number": state["number"] + 1, "finding": f"Something that was found in step {state['number']}"}

    async def after_step(state: Progress) -> str:
        return "step" if state["number"] < steps else END

    async def run_agent(name: str) -> None:
        config: RunnableConfig = {"configurable": {"thread_id": name}, "recursion_limit": steps + 10}
        state = await graph.ainvoke(Progress(number=0, finding=""), config, durability="sync")
        assert state["number"] == steps

    builder = StateGraph(Progress).add_node(step).add_edge(START, "step").add_conditional_edges("step", after_step)
    async with AsyncSqliteSaver.from_conn_string(path) as saver, anyio.create_task_group() as group:
        graph = builder.compile(saver)
        for number in range(agents):
            group.start_soon(run_agent, f"t{number}")


def steps_per_second(run: Callable[[str, int, int], Awaitable[None]], agents: int, steps: int) -> float:
    """Opening and closing the file are included."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        anyio.run(run, os.path.join(folder, STORE), agents, steps // agents)
        return steps // agents * agents / (time.perf_counter() - began)


def compare_steps(agents: int, steps: int) -> None:
    steps_per_second(langgraph_steps, 1, 1)  # So that no import is timed.
    ours, theirs = [], []
    for _ in range(5):
        ours.append(steps_per_second(relevo_steps, agents, steps))
        theirs.append(steps_per_second(langgraph_steps, agents, steps))
    relevo_rate, langgraph_rate = statistics.median(ours), statistics.median(theirs)
    print(
        f"durable steps per second, {agents} at once, median of 5: "
        f"Relevo {relevo_rate:,.0f}, LangGraph {langgraph_rate:,.0f} ({relevo_rate / langgraph_rate:.1f}x)"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--entries", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--steps", type=int, default=800)
    args = parser.parse_args()
    all_held = kill_many(args.kills, args.seed)
    with tempfile.TemporaryDirectory() as scratch:
        for size in args.entries:
            time_opening(size, scratch)
    if args.steps:
        os.environ["LANGSMITH_TRACING"] = "false"
        for agents in (1, 8):
            compare_steps(agents, args.steps)
    sys.exit(0 if all_held else 1)
