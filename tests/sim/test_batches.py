"""Work in other processes: real ones, really killed."""

import itertools
import json
import os
import pty
import signal
import socket
import subprocess
import sys
import threading
import time
from functools import partial
from subprocess import PIPE

import pytest

import relevo
from relevo import InputError
from relevo.agents.user_code import load_object
from relevo.sim.parallel import dask as cluster
from relevo.sim.parallel import run_batches, run_here

AGENTS = """
import os, pathlib, signal, anyio, relevo

HERE = pathlib.Path(__file__).parent

async def body(ctx):
    print("chatter")
    for key in "ab":
        await ctx.call(key, anyio.sleep, 1, source="file:" + key)
        ctx.confirm(key)

tasks = [relevo.Task("agent", body)]

def nothing_redone(run):
    (HERE / f"{os.getpid()}.pid").touch()
    return run.metrics.repeated_calls == 0

def kills_its_worker_once(run):
    if str(os.getpid()) != (HERE / "parent").read_text() and not (HERE / "killed").exists():
        (HERE / "killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
"""
EXPLORE = [sys.executable, "-m", "relevo", "explore", "mine.py:tasks", "--check", "mine.py:nothing_redone"]


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(AGENTS)
    (tmp_path / "parent").write_text(str(os.getpid()))
    checks = ["mine.py:nothing_redone", "mine.py:kills_its_worker_once"]
    return partial(relevo.explore, "mine.py:tasks", runs=120, checks=checks)


def pids(folder):
    return {int(file.stem) for file in folder.glob("*.pid")}


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def wait_until(condition):
    for _ in range(2400):
        if condition():
            return
        time.sleep(0.05)
    raise AssertionError("it never happened")


def test_workers_give_the_same_result_though_one_is_killed(mine, tmp_path, capfd):
    assert mine(jobs=2) == mine(jobs=1)
    assert (tmp_path / "killed").exists()
    assert capfd.readouterr().out == ""
    workers = pids(tmp_path) - {os.getpid()}
    assert workers and not any(map(is_alive, workers))


def test_batches_are_drawn_only_as_needed_and_come_back_in_order():
    numbers = itertools.count()
    results = run_batches(abs, numbers, jobs=2)
    assert list(itertools.islice(results, 20)) == list(range(20))
    results.close()
    assert next(numbers) <= 27


@pytest.mark.parametrize("leave", [os._exit, sys.exit])
def test_a_batch_that_kills_every_worker_ends_in_a_clear_error(leave):
    with pytest.raises(InputError, match="a worker died 3 times"):
        list(run_batches(leave, [0], jobs=2))


def test_stopping_early_leaves_no_thread():
    before = set(threading.enumerate())
    results = run_batches(time.sleep, [0.5, *[999] * 5], jobs=2)
    next(results)
    results.close()
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_deaths_on_different_batches_do_not_add_up(tmp_path):
    commands = [f"mkdir '{tmp_path}/{n}' 2>/dev/null && kill -9 $PPID; exit {n}" for n in range(4)]
    assert list(map(os.waitstatus_to_exitcode, run_batches(os.system, commands, jobs=2))) == [0, 1, 2, 3]


def test_bad_input_in_a_worker_stays_bad_input():
    with pytest.raises(InputError, match="no such file"):
        list(run_batches(load_object, ["absent.py:x"], jobs=2))


def test_work_that_workers_cannot_load_is_done_here(mine):
    assert list(run_batches(lambda _: os.getpid(), range(3), jobs=2)) == [os.getpid()] * 3
    tasks = load_object("mine.py:tasks")  # These pickle, by the name of a module that no worker has.
    assert relevo.explore(tasks, runs=5, jobs=2) == relevo.explore(tasks, runs=5)


def test_a_ctrl_c_that_the_work_swallows_still_stops_it():
    def stubborn(_):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            return "carried on"

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_here(stubborn, None)
    finally:
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_the_command_and_ctrl_c_reports_what_has_finished(mine, tmp_path, how):
    command = [*EXPLORE, "--runs", "100000000", "--jobs", "2", "--json"]
    hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.default_int_handler)
    with (
        open("stderr", "w") as stderr,
        subprocess.Popen(command, stdout=PIPE, stderr=stderr, preexec_fn=hear_ctrl_c, process_group=0) as process,
    ):
        try:
            wait_until(lambda: len(pids(tmp_path)) >= 4)  # Itself, one for the single faults, and two more.
            send = os.killpg if how == signal.SIGINT else os.kill  # A terminal signals the whole group.
            send(process.pid, how)
            output = process.communicate(timeout=120)[0]
        finally:
            process.kill()
    wait_until(lambda: not any(map(is_alive, pids(tmp_path))))
    assert (tmp_path / "stderr").read_text().replace("chatter", "").strip() in ("", "Interrupted.")
    if how == signal.SIGINT:
        result = json.loads(output)
        assert (process.returncode, result["stopped"], result["single_faults"]) == (130, "interrupted", 22)
        assert result["failures"][0]["faults"] == ["agent:crash@b"]


def test_a_terminal_gets_a_progress_bar_and_a_pipe_does_not(cli):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "relevo", "explore", "valid-pause", "--runs", "7", "--json"]
    done = subprocess.run(command, stdout=PIPE, stderr=theirs, env={**os.environ, "TERM": "xterm"})
    os.set_blocking(ours, False)
    shown = os.read(ours, 65536).decode(errors="replace")
    os.close(ours)
    os.close(theirs)
    assert "Exploring" in shown and "/40" in shown
    assert json.loads(done.stdout)["runs"] == 41
    assert cli("explore", "valid-pause", "--runs", 7).stderr == ""


def test_a_cluster_gives_the_same_result_though_a_worker_is_killed_and_sees_an_edit(mine, tmp_path):
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    local = {"host": "127.0.0.1", "dashboard_address": None}
    quiet = {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **local, **quiet) as workers:
        address = workers.scheduler_address
        assert mine(scheduler=address) == mine()
        assert (tmp_path / "killed").exists()
        with pytest.raises(InputError, match="cannot load this work"):
            mine(scheduler=address, checks=lambda run: True)
        (tmp_path / "mine.py").write_text(AGENTS + "\ndef nothing_redone(run): return True\n")
        assert mine(scheduler=address).ok


def test_a_scheduler_that_does_not_answer_is_one_clear_line(cli, monkeypatch):
    pytest.importorskip("distributed", reason="needs the dask extra")
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        done = cli("explore", "valid-pause", "--scheduler", f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
    assert done.exit_code == 2
    assert done.stderr.count("\n") == 1 and "no dask scheduler answers" in done.stderr


def test_a_scheduler_without_dask_says_what_to_install(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    done = cli("explore", "valid-pause", "--scheduler", "unused")
    assert done.exit_code == 2 and ".[dask]" in done.stderr


def test_a_main_script_runs_once_and_modules_in_its_folder_do_not_break_the_workers(tmp_path):
    (tmp_path / "random.py").write_text("raise SystemExit('not the standard module')")
    (tmp_path / "main.py").write_text(
        "import os; from relevo.sim.parallel import run_batches\n"
        "print(*run_batches(os.getenv, ['PYTHONSAFEPATH'], jobs=2), *run_batches(os.system, ['echo hi'], jobs=2))"
    )
    done = subprocess.run([sys.executable, "-P", "main.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"{os.getenv('PYTHONSAFEPATH')} 0\n", "hi\n")
