"""Records real trajectories through a real client, and explores every single fault in each.

    python scripts/bench/recordings.py FILE [--agent loop|pydantic-ai] [--every N] [--writes PREFIX ...] [--clean]
    python scripts/bench/recordings.py --growth [--agent loop|pydantic-ai]

FILE is JSON Lines. Each line is a run: {"prompt": ..., "calls": [{"name", "arguments", "result"}], "answer": ...}.
The test suite's mock serves it again on loopback to the `openai` client. It is then explored twice: with the tools that
write marked as effects, and unmarked. `--clean` only replays it, once. `--growth` shows how the cost of
one replay grows with its length. It needs the `dev` extra.
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import anyio

import relevo

sys.path.append(str(Path(__file__).parents[2] / "tests/support"))
from mock_providers import MockProvider, openai_client, pydantic_model, say, use

Tools = dict[str, Callable[..., Awaitable[str]]]
Body = Callable[[relevo.Context], Awaitable[object]]
ANY_OBJECT = {"type": "object", "properties": {}, "additionalProperties": True}


def loop(url: str, prompt: str, tools: Tools, effects: list[str]) -> Body:
    """A hand-written loop, which starts over in each attempt."""
    ask = relevo.tool(openai_client(url).chat.completions.create, name="model")
    marked = {name: relevo.tool(tool, name=name, effect=name in effects) for name, tool in tools.items()}

    async def body(ctx: relevo.Context) -> object:
        messages: list[Any] = [{"role": "user", "content": prompt}]
        while True:
            reply = (await ask(model="gpt-4o", messages=messages)).choices[0].message
            if not reply.tool_calls:
                return reply.content
            messages.append(reply.model_dump(exclude_none=True))
            for call in reply.tool_calls:
                result = await marked[call.function.name](**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

    return body


def pydantic_ai(url: str, prompt: str, tools: Tools, effects: list[str]) -> Body:
    from pydantic_ai import Agent, Tool

    from relevo.adapters.pydantic_ai import adapt

    offered = [Tool.from_schema(tool, name, name, ANY_OBJECT) for name, tool in tools.items()]
    return adapt(Agent(pydantic_model("chat", url), tools=offered), prompt, effects=effects)


AGENTS = {"loop": loop, "pydantic-ai": pydantic_ai}


def measure(
    run: dict[str, Any], agent: Callable[..., Body], prefixes: tuple[str, ...], path: Path, clean: bool
) -> Counter[str]:
    calls = run["calls"]
    ran: list[str] = []

    def make_tool(name: str) -> Callable[..., Awaitable[str]]:
        async def tool(**arguments: Any) -> str:
            ran.append(name)
            return next(call["result"] for call in calls if (call["name"], call["arguments"]) == (name, arguments))

        return tool

    tools = {call["name"]: make_tool(call["name"]) for call in calls}
    writes = [name for name in tools if name.startswith(prefixes)]
    with MockProvider(*(use(call["name"], json.dumps(call["arguments"])) for call in calls), say(run["answer"])) as api:
        unmarked, marked = ([relevo.Task("desk", agent(api.url, run["prompt"], tools, each))] for each in ([], writes))
        real = anyio.run(partial(relevo.coordinate, unmarked, record=path))
    ran.clear()

    began = time.process_time()
    replayed = relevo.simulate(unmarked, recording=path)
    milliseconds = round(1000 * (time.process_time() - began))
    is_same = replayed.rounds[-1].outcomes[0].answer == real.rounds[-1].outcomes[0].answer
    counts = Counter({"recorded": 1, "replayed": real.status == replayed.status == "complete" and is_same})
    counts["writing tools"], counts["CPU milliseconds in clean replays"] = len(writes), milliseconds
    for label, tasks in [("unmarked", unmarked), ("marked", marked)][: 0 if clean else 2 if writes else 1]:
        found = relevo.explore(tasks, recording=path, runs=0)
        counts["explored runs"] += found.runs
        counts["off the recording"] += found.off_recording
        counts[f"writing tools that ran twice, {label}"] += sum(rerun.tool in writes for rerun in found.reruns)
        counts["failures"] += len(found.failures)
        counts.update(f"failures of {failure.invariant}" for failure in found.failures)
    counts["tools that ran after recording"] = len(ran)
    return counts


def conversation(agent: Callable[..., Body], turns: int, path: Path) -> list[relevo.Task]:
    async def look(**arguments: Any) -> str:
        return f"row {arguments} " * 30

    with MockProvider(*(use("look", row=row) for row in range(turns)), say("Done.")) as api:
        tasks = [relevo.Task("desk", agent(api.url, "Read it all.", {"look": look}, []), timeout=None)]
        anyio.run(partial(relevo.coordinate, tasks, record=path))
    return tasks


def polling(times: int, path: Path) -> list[relevo.Task]:
    async def body(ctx: relevo.Context) -> None:
        for _ in range(times):
            await ctx.call("poll", anyio.sleep, 0)

    tasks = [relevo.Task("desk", body, timeout=None)]
    anyio.run(partial(relevo.coordinate, tasks, record=path))
    return tasks


def growth(name: str, record: Callable[[int, Path], list[relevo.Task]], sizes: tuple[int, int], path: Path) -> None:
    """The file holds each request whole, so its size follows the bytes that were sent."""
    seconds, written = [], []
    for size in sizes:
        tasks, times = record(size, path), []
        for _ in range(3):
            began = time.process_time()
            assert relevo.simulate(tasks, recording=path).status == "complete"
            times.append(time.process_time() - began)
        seconds.append(min(times))
        written.append(path.stat().st_size)
    cpu = f"{seconds[0]:.2f} to {seconds[1]:.2f} CPU seconds, {seconds[1] / seconds[0]:.1f} times"
    print(f"{name}, {sizes[0]:,} to {sizes[1]:,}: {cpu}; {written[1] / written[0]:.1f} times the bytes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", type=argparse.FileType(encoding="utf-8-sig"))
    parser.add_argument("--growth", action="store_true")
    parser.add_argument("--clean", action="store_true")
    parser.add_argument("--agent", choices=AGENTS, default="loop")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth run")
    parser.add_argument("--writes", nargs="+", default=["book_", "cancel_", "update_", "send_"], metavar="PREFIX")
    options = parser.parse_args()
    if options.growth == bool(options.file):
        parser.error("give FILE or --growth")
    agent, totals = AGENTS[options.agent], Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.jsonl")
        if options.growth:
            growth(
                "turns of a conversation", partial(conversation, agent), (40, 160) if agent is loop else (12, 48), path
            )
            growth("repeats of one call", polling, (1000, 10_000), path)
            return
        for line in options.file.readlines()[:: options.every]:
            totals.update(measure(json.loads(line), agent, tuple(options.writes), path, options.clean))
    for name, total in totals.items():
        print(f"{total:>8,}  {name}")
    print(f"{time.process_time():>8,.0f}  CPU seconds")


if __name__ == "__main__":
    main()
