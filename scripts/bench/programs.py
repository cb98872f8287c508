"""How quickly an unmodified program is explored, beside vcrpy replaying it with no faults and no judges.

    python scripts/bench/programs.py [peer] [growth]

The program asks some researchers at once and then a writer, through the `openai` client. It is recorded against the
test suite's mock. All figures are CPU time, summed over all processes. It needs the `dev` extra, and
`pip install vcrpy`.
"""

import hashlib
import io
import os
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import vcr

from relevo.schemas.fault import parse_faults
from relevo.sim.explore import ExploreRequest, searching
from relevo.sim.explore.trial import Trial
from relevo.sim.program import Sandbox

sys.path.append(str(Path(__file__).parents[2] / "tests/support"))
from mock_providers import MockProvider, say

PROGRAM = """
import asyncio
from openai import AsyncOpenAI

client = AsyncOpenAI(timeout=60)

async def ask(role, text):
    messages = [dict(role="system", content=role), dict(role="user", content=text)]
    reply = await client.chat.completions.create(model="gpt-4o", messages=messages)
    return reply.choices[0].message.content

async def research(topic):
    try:
        return await ask("You are a researcher.", f"Look into district {{topic}}")
    except Exception:
        return ""

async def main():
    notes = await asyncio.gather(*map(research, range({researchers})))
    print(await ask("You are the writer.", "\\n".join(notes)))

asyncio.run(main())
"""


def reply(request: dict[str, Any]) -> Any:
    marks = hashlib.sha256(str(request["messages"]).encode()).hexdigest()
    return say(f"Point {marks[:5]} follows from {marks[5:10]} and also from {marks[10:15]} alone.")


@contextmanager
def recorded(requests: int) -> Iterator[ExploreRequest]:
    """In a folder of its own, with the mock still up."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder), MockProvider(*[reply] * 2 * requests) as model:
        os.environ.update(
            HOME=folder, CLAUDE_CONFIG_DIR=folder, OPENAI_API_KEY="none", OPENAI_BASE_URL=f"{model.url}/v1"
        )
        Path("app.py").write_text(PROGRAM.format(researchers=requests - 1))
        subprocess.run([sys.executable, "-m", "relevo", "record", "app.py"], check=True, capture_output=True)
        yield ExploreRequest("app.py")


def cpu_seconds() -> float:
    """Of this process and all below it, living or ended."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(each.cpu_times()[:4]) for each in family)


@contextmanager
def counting_runs() -> Iterator[mock.Mock]:
    """`Exploration.runs` counts trials. Some reuse an earlier run, and some need a twin as well."""
    with mock.patch.object(Sandbox, "run", autospec=True, side_effect=Sandbox.run) as run:
        yield run


def play_with_vcrpy(mode: str) -> float:
    began = time.process_time()
    with vcr.use_cassette("app.yaml", record_mode=mode, match_on=["uri", "body"]), redirect_stdout(io.StringIO()):
        runpy.run_path("app.py")
    return time.process_time() - began


def peer() -> None:
    """A search with the defaults. vcrpy plays once after each of its batches, so that both meet the same load."""
    for requests in (4, 20):
        with recorded(requests) as request, counting_runs() as run:
            play_with_vcrpy("all")
            play_with_vcrpy("none")
            plays: list[float] = []
            started = cpu_seconds()
            with searching(request) as search:
                warm = cpu_seconds()
                search.run(None, 1, None, lambda _, plays=plays: plays.append(play_with_vcrpy("none")))
                ended = cpu_seconds() - sum(plays)
        ours, theirs = run.call_count / (ended - warm), len(plays) / sum(plays)
        print(f"{requests} requests, runs per CPU second: {ours:.1f}, vcrpy {theirs:.1f}; {ours / theirs:.2f} times")
        print(f"  {search.result().runs} trials, {run.call_count} runs; {ended - started:.1f} CPU seconds in all")


def growth() -> None:
    """The same faults strike the first researchers of each program."""
    costs = []
    for requests in (20, 200):
        with recorded(requests) as request, searching(request) as search, counting_runs() as run:
            agents = [agent.name for agent in search.subject.agents[:3]]
            began = cpu_seconds()
            for fault in (f"{agent}:{kind}" for agent in agents for kind in ("crash", "denied", "truncated")):
                search.subject.judge(Trial(0, parse_faults([fault])), 0)
            costs.append((cpu_seconds() - began) / run.call_count * 1000)
    print(f"A run of 20 and of 200 requests: {costs[0]:.0f} and {costs[1]:.0f} ms; {costs[1] / costs[0]:.1f} times")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peer, growth)}
    for name in sys.argv[1:] or parts:
        parts[name]()
