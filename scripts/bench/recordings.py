"""Records real trajectories through a real client, and explores every single fault in each.

    python scripts/bench/recordings.py FILE [--agent loop|pydantic-ai] [--every N] [--writes PREFIX ...]

FILE is JSON Lines. Each line is a run: {"prompt": ..., "calls": [{"name", "arguments", "result"}], "answer": ...}.
The test suite's mock serves it again on loopback to the `openai` client. It is then explored twice: with the tools that
write marked as effects, and unmarked. It needs the `dev` extra.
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


def measure(run: dict[str, Any], agent: Callable[..., Body], prefixes: tuple[str, ...], path: Path) -> Counter[str]:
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

    replayed = relevo.simulate(unmarked, recording=path)
    is_same = replayed.rounds[-1].outcomes[0].answer == real.rounds[-1].outcomes[0].answer
    counts = Counter({"recorded": 1, "replayed": real.status == replayed.status == "complete" and is_same})
    counts["writing tools"] = len(writes)
    for label, tasks in [("unmarked", unmarked), ("marked", marked)][: 2 if writes else 1]:
        found = relevo.explore(tasks, recording=path, runs=0)
        counts["explored runs"] += found.runs
        counts["off the recording"] += found.off_recording
        counts[f"writing tools that ran twice, {label}"] += sum(rerun.tool in writes for rerun in found.reruns)
        counts["failures"] += len(found.failures)
        counts.update(f"failures of {failure.invariant}" for failure in found.failures)
    counts["tools that ran after recording"] = len(ran)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=argparse.FileType(encoding="utf-8-sig"))
    parser.add_argument("--agent", choices=AGENTS, default="loop")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth run")
    parser.add_argument("--writes", nargs="+", default=["book_", "cancel_", "update_", "send_"], metavar="PREFIX")
    options = parser.parse_args()
    totals: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for line in options.file.readlines()[:: options.every]:
            run = json.loads(line)
            totals.update(measure(run, AGENTS[options.agent], tuple(options.writes), Path(folder, "run.jsonl")))
    for name, total in totals.items():
        print(f"{total:>8,}  {name}")
    print(f"{time.process_time():>8,.0f}  CPU seconds")


if __name__ == "__main__":
    main()
