"""Exploring a recording."""

import json
import runpy
import shlex
from functools import partial
from pathlib import Path

import anyio
import pytest

import relevo
from relevo import Task

AGENT = """
import relevo

async def work(name):
    with open("ran.log", "a") as log:
        log.write(name + " ")

async def body(ctx):
    await ctx.call("book", work, "book", effect=True)
    await ctx.call("charge", work, "charge")
    await ctx.call("mail", work, "mail")

tasks = [relevo.Task("shop", body)]
"""


async def tool(*arguments):
    return "done"


def recorded(body, **terms):
    tasks = [Task("agent", body, **terms)]
    anyio.run(partial(relevo.coordinate, tasks, record="run.jsonl"))
    return tasks


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shop(cli):
    Path("shop.py").write_text(AGENT)
    anyio.run(partial(relevo.coordinate, runpy.run_path("shop.py")["tasks"], record="my run.jsonl"))
    return "explore", "shop.py:tasks", "--recording", "my run.jsonl", "--runs", "20"


def test_each_unmarked_tool_that_runs_again_has_a_line_that_replays_it(cli, shop):
    one, two = (cli(*shop, "--json", "--jobs", jobs) for jobs in "12")
    assert (one.exit_code, one.stdout) == (0, two.stdout)
    reruns = json.loads(one.stdout)["reruns"]
    causes = {rerun["tool"]: rerun["faults"] for rerun in reruns}
    assert causes == {"charge": ["shop:crash@mail"], "mail": ["shop:lost_reply@mail"]}
    for rerun in reruns:
        replayed = cli(*shlex.split(rerun["replay"])[1:], "--json")
        assert len(json.loads(replayed.stdout)["rounds"]) == 2
    assert Path("ran.log").read_text() == "book charge mail "


def test_the_terminal_lists_reruns_with_advice(cli, shop):
    shown = cli(*shop).stdout
    assert "Rerun    charge ran again" in shown and "mark it as an effect" in shown
    assert "no failures in 54 runs; 2 tools ran again" in shown


def test_neither_a_repeat_in_the_clean_run_nor_an_event_makes_a_rerun():
    async def body(ctx):
        if not ctx.knows("state"):
            for _ in range(2):
                await ctx.call("poll", tool, source="queue")
            ctx.confirm("state", "idle")

    tasks = recorded(body, expects=["state"])
    change = {"after_round": 1, "change": "queue"}
    assert len(relevo.simulate(tasks, recording="run.jsonl", events=[change]).rounds) == 2
    replay = partial(relevo.explore, tasks, recording="run.jsonl")
    assert replay(replay={"faults": ["agent:slow@1"], "events": [change]}).reruns == []
    assert replay(replay={"faults": ["agent:slow@1"]}).reruns == []
    assert replay(replay={"faults": ["agent:crash@1"]}).reruns == []
    assert [rerun.tool for rerun in replay(replay={"faults": ["agent:crash@2"]}).reruns] == ["poll"]


def test_runs_that_leave_the_recording_are_counted_and_are_not_failures():
    async def body(ctx):
        await ctx.call("replica" if ctx.last_error else "primary", tool)

    def no_retry(run):
        return all(outcome.attempt == 1 for each in run.rounds for outcome in each.outcomes)

    found = relevo.explore(recorded(body), recording="run.jsonl", runs=0, checks=no_retry)
    assert found.ok
    assert found.off_recording == 8  # All but slow, denied and silent lead to a retry.
    assert "relevo.simulate(tasks, recording='run.jsonl', faults=['agent:crash@primary']" in found.warnings[0]


def test_a_clean_run_that_leaves_the_recording_fails_and_so_does_its_replay():
    recorded(lambda ctx: ctx.call("old", tool))
    tasks = [Task("agent", lambda ctx: ctx.call("new", tool))]
    found = relevo.explore(tasks, recording="run.jsonl")
    assert (found.ok, found.stopped, found.runs, found.off_recording) == (False, "off_recording", 1, 1)
    [failure] = found.failures
    assert failure.invariant == "clean_run" and "left the recording" in failure.detail
    assert eval(failure.replay, {"relevo": relevo, "tasks": tasks}).failures == [failure]


def test_the_fixture_passes_and_shows_reruns(explore):
    tasks = recorded(lambda ctx: ctx.call("charge", tool))
    with pytest.warns(UserWarning, match="charge ran again"):
        explore(tasks, recording="run.jsonl", runs=0)
