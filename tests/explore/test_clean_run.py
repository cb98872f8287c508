"""Tasks that fail with no fault injected."""

import json
import shlex

import anyio
import pytest
from kit import step, task

import relevo
from relevo import Task, ToolError
from relevo.sim.scenario import bundled

BROKEN = """
import anyio, relevo
async def tool(): return {}["oops"]
async def sound(ctx): await ctx.call("wait", anyio.sleep, 1)
tasks = [relevo.Task("a", lambda ctx: ctx.call("get", tool)), relevo.Task("b", sound)]
"""


def raising(error, name="a"):
    async def tool():
        raise error

    return Task(name, lambda ctx: ctx.call("get", tool))


def parent_of(child, name="parent", **more):
    async def body(ctx):
        await ctx.delegate(child)
        ctx.confirm(name)

    return Task(name, body, **more)


def details(target, **options):
    return [failure.detail for failure in relevo.explore(target, runs=3, **options).failures]


@pytest.mark.parametrize(
    ("broken", "kind"),
    [
        (raising(ConnectionError("refused")), "crash"),
        (raising(TimeoutError()), "timeout"),
        *[(raising(ToolError(kind)), kind) for kind in ("denied", "malformed", "rate_limit", "overflow")],
        (Task("a", lambda ctx: ctx.call("get", anyio.sleep, 9), timeout=1), "timeout"),
        (Task("a", lambda ctx: ctx.call("get", anyio.sleep, 1), expects=["never"]), "incomplete"),
    ],
)
def test_a_task_that_never_works_fails_the_exploration_at_any_depth(broken, kind):
    [detail] = details([broken])
    assert detail.startswith(f"a failed with no fault injected; {kind} while")
    [detail] = details([parent_of(parent_of(broken, "middle"))])
    assert detail.startswith(f"parent/middle/a failed with no fault injected; {kind} while")


def test_a_parent_that_does_without_its_subtask_excuses_all_but_a_crash():
    assert details([parent_of(raising(ToolError("denied")), expects=["parent"])]) == []
    [detail] = details([parent_of(raising(KeyError("oops")), expects=["parent"])])
    assert detail.startswith("parent/a failed")


def test_a_task_that_works_on_its_second_attempt_has_not_failed():
    async def body(ctx):
        await ctx.call("get", anyio.sleep, 9 if ctx.attempt == 1 else 0)

    assert relevo.explore([Task("a", body, timeout=1)], replay={}).ok


def test_an_expected_error_is_excused_but_events_and_chance_do_not_excuse_a_crash():
    tasks = [raising(KeyError("oops"))]
    assert details(tasks, settings={"expect.errors": {"a": "crash"}}) == []
    assert details(tasks, settings={"model.drift": 1, "events": [{"after_round": 1, "change": "file:x"}]})


def test_a_scenario_may_time_out_by_its_model_or_on_purpose():
    scenario = {"tasks": [task("a", step("k", takes=9), timeout=1)]}
    assert details(scenario)
    assert details(scenario, settings={"model.latency.tool": 1}) == []
    assert details(scenario, settings={"expect.status": "failed"}) == []


@pytest.mark.parametrize("name", bundled())
def test_no_bundled_scenario_fails_without_cause(name):
    assert [seed for seed in range(5) if not relevo.explore(name, seed=seed, replay={}).ok] == []


def test_the_fixture_fails_and_the_replay_does_too(explore, cli, tmp_path):
    (tmp_path / "mine.py").write_text(BROKEN)
    with pytest.raises(pytest.fail.Exception, match="a failed with no fault injected"):
        explore("mine.py:tasks", runs=0)
    [failure] = relevo.explore("mine.py:tasks", runs=0).failures
    assert (failure.invariant, failure.faults) == ("clean_run", [])
    assert cli(*shlex.split(failure.replay)[1:]).exit_code == 1


def test_run_says_so_last_and_in_its_report_and_keeps_its_exit_status(cli, tmp_path):
    (tmp_path / "mine.py").write_text(BROKEN)
    done = cli("run", "mine.py:tasks", "--report", "run.html")
    assert (done.exit_code, done.stdout.splitlines()[-1]) == (0, "Failed  1 task failed with no fault injected: a")
    page = (tmp_path / "run.html").read_text()
    assert "1 task failed with no fault injected" in page and "<b>a failed:</b> crash" in page
    assert "expectation was broken" not in done.stdout and "expectations held" not in page
    done = cli("run", "mine.py:tasks", "--json")
    assert json.loads(done.stdout)["status"] == "partial" and "no fault injected: a" in done.stderr
    assert "no fault injected" not in cli("run", "lost-charge").stdout


def test_a_fault_in_an_earlier_run_of_the_store_excuses_nothing_today(cli, tmp_path):
    (tmp_path / "mine.py").write_text(BROKEN)
    cli("run", "lost-charge", "--store", "run.db")
    assert cli("run", "mine.py:tasks", "--store", "run.db").stdout.endswith("no fault injected: a\n")
