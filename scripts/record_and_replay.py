"""Records one real run, replays it with a fault, and then tries every fault. It needs no key.

The agent is the loop of own_loop.py, on its stand-in for a model. Give `make_tasks` a real client to record that.
"""

import tempfile
from functools import partial
from pathlib import Path

import anyio
from own_loop import make_tasks, stand_in

import relevo

tasks = make_tasks(stand_in)

with tempfile.TemporaryDirectory() as folder:
    recording = Path(folder, "support.jsonl")

    print("For real, so the refund runs:")
    print(anyio.run(partial(relevo.coordinate, tasks, record=recording)))

    print("\nFrom the recording, with the refund's reply lost. No tool runs:")
    print(relevo.simulate(tasks, recording=recording, faults=["support:lost_reply@refund"]))

    print("\nEvery fault at every call:")
    print(relevo.explore(tasks, recording=recording, runs=0))
