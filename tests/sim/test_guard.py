"""Tasks that run many times, or as a replay, are stopped before their first side effect."""

import asyncio
import json
import logging
import multiprocessing
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
import pytest
from click.testing import CliRunner

import relevo
from relevo import InputError, Task
from relevo.cli import main


@pytest.fixture(autouse=True)
def _in_a_project_inside_the_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def replay(tasks, **options):
    anyio.run(partial(relevo.coordinate, [Task("t", lambda ctx: anyio.sleep(0))], record="r.jsonl"))
    return relevo.simulate(tasks, recording="r.jsonl", **options)


COMMANDS = [partial(relevo.explore, runs=2), partial(relevo.compare, runs=2), replay]
each_command = pytest.mark.parametrize("command", COMMANDS, ids=["explore", "compare", "replay"])
ACTIONS = {
    "write": lambda: open("kept/old", "a"),  # noqa: SIM115
    "remove": lambda: os.remove("kept/old"),
    "remove a tree": lambda: shutil.rmtree("kept"),
    "move away": lambda: os.rename("kept/old", tempfile.mktemp()),
    "database": lambda: sqlite3.connect("kept/new"),
    "subprocess": lambda: subprocess.run(["touch", "kept/new"]),
    "shell": lambda: os.system("touch kept/new"),
    "process": lambda: multiprocessing.get_context("spawn").Process(target=os.mkdir, args=["kept/new"]).start(),
}


@each_command
@pytest.mark.parametrize("name", ACTIONS)
def test_a_side_effect_is_stopped_even_if_the_body_swallows_it(command, name):
    Path("kept").mkdir()
    Path("kept/old").touch()

    async def body(ctx):
        with suppress(BaseException):
            ACTIONS[name]()

    line = ACTIONS[name].__code__.co_firstlineno
    with pytest.raises(InputError, match=rf"test_guard\.py:{line}: stopped before .*record.*--fakes"):
        command([Task("t", body)])
    assert os.listdir("kept") == ["old"]


@pytest.mark.parametrize("way", ["loop", "blocking", "thread", "old pool", "clean-up"])
def test_nothing_connects(way):
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as pool:
        address = server.getsockname()
        pool.submit(int).result()

        async def left_behind():
            try:
                await anyio.sleep_forever()
            finally:
                socket.create_connection(address)

        async def body(ctx):
            if way == "loop":
                await anyio.connect_tcp(*address)
            elif way == "blocking":
                socket.create_connection(address)
            elif way == "thread":
                await anyio.to_thread.run_sync(socket.create_connection, address)
            elif way == "old pool":
                pool.submit(socket.create_connection, address).result()
            else:
                body.task = asyncio.ensure_future(left_behind())

        with pytest.raises(InputError, match="connect"):
            replay([Task("t", body)])
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
        socket.create_connection(address).close()


@pytest.mark.parametrize("command", COMMANDS[:2])
def test_an_effect_runs_many_times_only_if_it_is_a_fake(command):
    sent = []

    @relevo.tool(effect=True)
    async def send():
        sent.append(1)

    tasks = [Task("t", lambda ctx: send())]
    with pytest.raises(InputError, match=r"test_guard\.py:\d+: stopped before it could run the effect send"):
        command(tasks)
    assert not sent
    assert relevo.simulate(tasks).ok and len(sent) == 1
    command(tasks, fakes=True)
    assert len(sent) > 2


@each_command
def test_temporary_files_logs_and_imports_are_allowed(command, tmp_path_factory, monkeypatch):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    Path(f"{elsewhere.name}.py").touch()
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    handler = logging.FileHandler("log", delay=True)

    async def body(ctx):
        __import__(elsewhere.name)
        handler.emit(logging.makeLogRecord({"msg": "logged"}))
        with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile(), open(os.devnull, "w"):
            Path(folder, "a").touch()
        os.makedirs(".", exist_ok=True)
        sqlite3.connect(":memory:").close()
        (elsewhere / "done").touch()

    command([Task("t", body)])
    handler.close()
    assert (elsewhere / "done").exists() and "logged" in Path("log").read_text()


def test_a_replay_answers_an_effect_with_a_call_inside_from_the_recording():
    sent = []

    @relevo.tool(name="model")
    async def model(prompt):
        return "Dear Bob"

    @relevo.tool(effect=True)
    async def mail(to):
        sent.append(await model(f"Draft for {to}"))
        return "sent"

    async def body(ctx):
        ctx.confirm("mail", await mail("bob"))

    tasks = [Task("t", body)]
    anyio.run(partial(relevo.coordinate, tasks, record="r.jsonl"))
    assert relevo.simulate(tasks, recording="r.jsonl").summary.confirmed[0].text == "sent"
    assert relevo.explore(tasks, recording="r.jsonl", runs=5).ok and len(sent) == 1


FALLBACK = """
import anyio, os, relevo
os.makedirs("logs", exist_ok=True)

async def body(ctx):
    try:
        await ctx.call("look", anyio.sleep, 1)
    except Exception:
        open("outbox", "a").write("x")

tasks = [relevo.Task("t", body, max_attempts=1)]
def never(run): return False
"""


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_side_effect_that_only_a_fault_reaches_exits_with_2(jobs):
    Path("m.py").write_text(FALLBACK)
    done = CliRunner().invoke(main, ["explore", "m.py:tasks", "--jobs", jobs])
    assert done.exit_code == 2 and "m.py:9: stopped before it could change outbox" in done.stderr
    assert not Path("outbox").exists()


def test_the_line_that_replays_a_failure_keeps_fakes():
    Path("m.py").write_text(FALLBACK)
    done = CliRunner().invoke(
        main, ["explore", "m.py:tasks", "--jobs", "1", "--fakes", "--check", "m.py:never", "--json", "--runs", "0"]
    )
    assert "--fakes" in json.loads(done.stdout)["failures"][0]["replay"]
