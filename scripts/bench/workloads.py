"""Workloads of many shapes, for `policies.py`. All of their numbers are assumed.

`cost-aware` was tuned on the bundled workloads and on `TUNING`. `HELD_OUT` was written at the same time, and first run
once the policy was fixed. Whoever tunes on one of those must move it to `TUNING`, and write another.
"""

import random
from collections.abc import Sequence
from typing import Any

Data = dict[str, Any]

_MODEL: Data = {
    "latency": {"model": {"median": "5.7s", "p90": "22.2s", "p99": "1.4m"}},
    "pause": {"median": "1.4m", "p90": "20.6m", "p99": "13.9h"},
    "failures": {"rate": 0.005},
    "trust_stale": 0.5,
    "reread": 0.8,
    "prefix": {"tokens": 15_000, "cached": 0.47},
    "output": {"tokens": 214},
    "cache": {"miss": 0.02},
}
_HOURLY = {"lifetime": "1h", "write": 2, "miss": 0.02}


def workload(
    files: Sequence[int],
    tasks: int,
    steps: int | Sequence[int],
    needs: int,
    *,
    tokens: int = 1000,
    new_file: int = 0,
    among: slice = slice(None),
    sessions: int = 1,
    **model: Any,
) -> Data:
    """Each session reads `files` of these sizes, and then does `tasks` of so many `steps`, each adding `tokens`.

    A task builds on `needs` files, picked `among` those read so far. With `new_file`, it first reads one of that size.
    """
    luck = random.Random(0)
    lengths = [steps] if isinstance(steps, int) else steps
    scripts: list[Data] = []

    def read(key: str, size: int) -> Data:
        return {"tool": "read", "source": f"file:{key}", "tokens": size, "confirms": key}

    for name in "abcdef"[:sessions]:
        known = [f"{name}-file{n}" for n in range(len(files))]
        scripts.append({"id": f"{name}0", "session": name, "steps": list(map(read, known, files))})
        for number in range(1, tasks + 1):
            task, length = f"{name}{number}", luck.choice(lengths)
            needed = luck.sample(known[among], min(needs, len(known[among])))
            work = [
                {"tool": "work", "tokens": tokens, "confirms": f"{task}-{n}", "needs": needed[n::length]}
                for n in range(length)
            ]
            if new_file:
                known.append(f"{task}-file")
                work.insert(0, read(known[-1], new_file))
            scripts.append({"id": task, "session": name, "after": [f"{name}{number - 1}"], "steps": work})
    return {"model": _MODEL | model, "tasks": [script | {"timeout": "1d", "max_attempts": 8} for script in scripts]}


TUNING = {
    "small files, most needed": workload([600] * 24, 7, 4, 20),
    "small files, few needed": workload([1500] * 24, 7, 4, 2),
    "large files, all needed": workload([15_000] * 3, 6, 4, 3),
    "logs never needed again": workload([20_000] * 3, 6, 4, 0),
    "tasks of 20 steps": workload([3000] * 4, 4, 20, 2),
    "tasks of one step": workload([3000] * 3, 15, 1, 1, tokens=400),
    "a new file for each task": workload([5000] * 2, 8, 3, 1, new_file=8000, among=slice(-1, None)),
    "the summary is enough": workload([6000] * 5, 8, 3, 3, reread=0),
    "reads again at times": workload([6000] * 5, 8, 3, 3, reread=0.3),
    "always warm, no prefix": workload([5000] * 5, 8, 3, 2, pause="10s", prefix={}),
    "always cold": workload([5000] * 6, 8, 3, 3, pause="2h"),
    "two tasks": workload([8000] * 4, 1, 4, 3),
    "files change": workload([4000] * 6, 6, 3, 2, drift=6),
}
HELD_OUT = {
    "60 tiny files, 50 needed": workload([250] * 60, 5, 6, 50, tokens=500, reread=1),
    "one huge file": workload([90_000], 6, 3, 1),
    "one huge log, small files": workload([400] * 8 + [70_000], 6, 5, 5, among=slice(8)),
    "tasks of 40 steps": workload([2000] * 5, 3, 40, 3, tokens=1200),
    "tasks of mixed lengths": workload([4000] * 6, 9, [1, 2, 15], 3),
    "short chats": workload([300], 25, [1, 2], 0, tokens=150, prefix={"tokens": 1500}, pause="30s"),
    "big prefix": workload([3000] * 8, 7, 4, 4, prefix={"tokens": 80_000}),
    "cold caches": workload([2500] * 10, 6, 5, 4, new_file=3000, pause="9h"),
    "one-hour cache": workload([7000] * 6, 9, 4, 2, tokens=2000, cache=_HOURLY),
    "no cache": workload([3000] * 8, 6, 3, 3, cache={"read": 1, "write": 1}),
    "slow tools": workload([5000] * 5, 6, 4, 3, latency={"tool": {"median": "5m", "p90": "15m"}}),
    "frequent changes": workload([3000] * 8, 5, 4, 4, sessions=2, drift=30, trust_stale=0),
    "dear summaries": workload([2000] * 4, 8, 2, 1, summary_tokens=12_000),
    "never reads again": workload([1000] * 20, 6, 5, 12, reread=0),
}


def drawn(number: int) -> Data:
    """A workload of a random shape. Numbers below 1,000 were used for tuning."""
    pick = random.Random(number).choice
    count = pick([1, 3, 6, 12, 30])
    total = pick([5000, 20_000, 50_000])
    return workload(
        [total // count] * count,
        pick([2, 4, 7, 12]),
        pick([1, 3, 3, 6, 15, [1, 8]]),
        round(count * pick([0, 0.2, 0.5, 1])),
        tokens=pick([300, 1000, 2500]),
        new_file=pick([0, 0, 3000]),
        reread=pick([0, 0.4, 0.8, 0.8, 1]),
        pause=pick(["20s", "20s", _MODEL["pause"], _MODEL["pause"], "2h"]),
        prefix={"tokens": pick([0, 4000, 15_000, 40_000])},
        cache=pick([{}, {}, _HOURLY]),
    )
