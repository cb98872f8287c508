"""A dask cluster that cannot do the work. Its scheduler and its worker are real processes, on loopback."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

pytest.importorskip("distributed", reason="needs the dask extra")

DASK = "import sys; sys.modules.update(dict.fromkeys({missing})); from dask.__main__ import main; main()"
LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
IMPATIENT = """
from relevo.sim.parallel import dask
dask.CONNECT_TIMEOUT_S = dask.REPLY_TIMEOUT_S = 3
dask.RESULT_POLL_S = dask.NEXT_WORKER_TIMEOUT_S = 0.5
from relevo.cli import main; main()
"""
CHECK = """
import pathlib, sys
def check(run):
    if "worker" in sys.argv:
        pathlib.Path("working").touch()
"""


def wait_for(file):
    for _ in range(2400):
        if file.exists() and (file.name == "working" or file.read_text().endswith("}")):
            return
        time.sleep(0.05)
    raise AssertionError(f"{file} never came")


@pytest.fixture
def start(tmp_path):
    """Starts a scheduler, a worker and an endless exploration. The first two cannot import the `missing` modules."""
    processes = {}

    def spawn(name, code, *args, output=subprocess.DEVNULL):
        command = [sys.executable, "-c", code, name, *args]
        env = {**os.environ, "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
        processes[name] = subprocess.Popen(command, cwd=tmp_path, env=env, stdout=output, stderr=output, text=True)

    def start_all(missing=()):
        (tmp_path / "mine.py").write_text(CHECK)
        spawn("scheduler", DASK.format(missing=missing), *LOCAL, "--port", "0", "--scheduler-file", "scheduler.json")
        wait_for(tmp_path / "scheduler.json")
        address = json.loads((tmp_path / "scheduler.json").read_text())["address"]
        spawn("worker", DASK.format(missing=missing), address, *LOCAL, "--no-nanny", "--nthreads", "1")
        endless = ["valid-pause", "--runs", "100000000", "--check", "mine.py:check", "--scheduler", address]
        spawn("explore", IMPATIENT, *endless, output=subprocess.PIPE)
        return processes

    yield start_all
    for process in processes.values():
        process.kill()
        process.communicate()


def only_line(process):
    stderr = process.communicate(timeout=120)[1]
    assert (process.returncode, stderr.count("\n")) == (2, 1), stderr
    return stderr


def test_a_cluster_without_relevo(start):
    assert "a worker cannot import Relevo" in only_line(start(missing=["relevo"])["explore"])


@pytest.mark.parametrize(
    ("victim", "how", "words"),
    [
        ("worker", signal.SIGKILL, "the cluster has no workers"),
        ("scheduler", signal.SIGKILL, "the scheduler went away"),
        ("scheduler", signal.SIGTERM, "the scheduler went away"),
        ("scheduler", signal.SIGSTOP, "the scheduler went away"),
    ],
)
def test_a_cluster_that_falls_apart(start, tmp_path, victim, how, words):
    processes = start()
    wait_for(tmp_path / "working")
    processes[victim].send_signal(how)
    assert words in only_line(processes["explore"])
