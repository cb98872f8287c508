"""`relevo run` on the real clock, and from a recording."""

import json
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner

from relevo.cli import main

AGENT = """
import sys, anyio, relevo

async def probe():
    with open("ran.log", "a") as log:
        log.write("probe ")
    return "3 errors"

async def triage(ctx):
    print("started", file=sys.stderr, flush=True)
    ctx.confirm("web", await ctx.call("probe", probe))

tasks = [relevo.Task("t", triage)]
"""


@pytest.fixture(autouse=True)
def agent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(AGENT)


def run(line):
    return CliRunner().invoke(main, ["run", *line.split()], catch_exceptions=False)


def test_a_real_run_claims_nothing_that_only_a_simulation_knows():
    done = run("mine.py:tasks --real --set goal=Triage --report r.html --trace t.jsonl --store s.db")
    assert (done.exit_code, done.stdout.splitlines()[0]) == (0, "mine.py:tasks  real, policy default")
    assert "Triage" in done.stdout
    assert not [word for word in ("correct", "wasted", "invariant", "seed") if word in done.stdout]
    assert "3 errors" in Path("r.html").read_text()


def test_a_real_run_that_is_not_complete_exits_1():
    done = run("mine.py:tasks --real --fault t:denied --json")
    assert (done.exit_code, json.loads(done.stdout)["status"]) == (1, "failed")


def test_a_recorded_run_is_replayed_under_a_fault_and_no_tool_runs():
    assert run("mine.py:tasks --real --record r.jsonl").exit_code == 0
    again = json.loads(run("mine.py:tasks --recording r.jsonl --fault t:hang --json").stdout)
    assert (len(again["rounds"]), again["summary"]["confirmed"][0]["text"]) == (2, "3 errors")
    assert Path("ran.log").read_text() == "probe "


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--real --seed 0", "--seed: that applies only to a simulation"),
        ("--real --shuffle", "--shuffle: "),
        ("--real --event pause:1s", "--event: "),
        ("--real --force t@2=resume", "--force: "),
        ("--real --set model.trust_stale=1", "--set model.trust_stale: "),
        ("--real --recording r", "--recording: "),
        ("--record r", "add --real"),
        ("--recording r --store s", "--store: a replay"),
        ("--recording r --trace r", "would overwrite the recording"),
        ("--real --record mine.py", "would overwrite the input"),
        ("--real --record r --store r", "would overwrite --store"),
    ],
)
def test_options_that_do_not_go_together_are_refused_before_anything_runs(line, message):
    done = run(f"mine.py:tasks {line}")
    assert (done.exit_code, Path("ran.log").exists()) == (2, False)
    assert message in done.stderr


def test_a_scenario_cannot_be_run_for_real():
    assert "steps are scripted" in run("lost-morning --real").stderr


def test_ctrl_c_ends_a_real_run_cleanly():
    command = [sys.executable, "-m", "relevo", "run", "mine.py:tasks", "--real", "--fault", "t:hang", "--trace", "t"]
    hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=hear_ctrl_c) as process:
        assert process.stderr.readline() == "started\n"
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("Interrupted.\n", 130)
    assert "cancelled" in Path("t").read_text()


def test_a_real_run_goes_on_from_its_store():
    for _ in range(2):
        assert run("mine.py:tasks --real --store s.db").exit_code == 0
    assert Path("ran.log").read_text() == "probe "
