"""An exploration that runs out of time."""

import anyio
import pytest

import relevo
from relevo import InputError, Task
from relevo.sim.explore import deadline


async def three_calls(ctx):
    for name in "abc":
        await ctx.call(name, anyio.sleep, 1)


TASKS = [Task("agent", three_calls)]


@pytest.fixture
def tick(monkeypatch):
    """A check that moves the search's clock on by a second for each run that it judges."""
    judged = []
    monkeypatch.setattr(deadline, "time", lambda: len(judged))
    return lambda run: judged.append(run)


def test_the_most_distinct_kinds_go_first_and_the_rest_is_owned_up_to(tick):
    found = relevo.explore(TASKS, runs=5, checks=tick, time_limit="8s")
    assert (found.stopped, found.ok, found.single_faults) == ("time_limit", False, 7)
    assert {kind: n for kind, n in found.coverage.faults.items() if n} == {"crash": 3, "lost_reply": 3, "overflow": 1}
    assert (found.untried.single_faults["overflow"], sum(found.untried.single_faults.values())) == (2, 26)
    assert "not tried: overflow at 2 calls; hang, timeout, slow" in str(found)
    assert found.untried.seeded_runs == 5


def test_time_can_run_out_among_the_seeded_runs(tick):
    found = relevo.explore(TASKS, runs=100, checks=tick, time_limit=44)
    assert (found.stopped, found.seeded_runs, str(found.untried)) == ("time_limit", 10, "90 seeded runs")


def test_a_limit_that_is_just_enough_changes_nothing(tick):
    assert relevo.explore(TASKS, runs=5, checks=tick, time_limit=39) == relevo.explore(TASKS, runs=5, checks=tick)


def test_what_broke_before_the_limit_is_reported(tick):
    found = relevo.explore([Task("agent", three_calls, timeout=None)], checks=tick, time_limit=11)
    assert [(each.invariant, each.faults) for each in found.failures] == [("terminates", ["agent:hang@a"])]


@pytest.mark.parametrize("jobs", [1, 2])
def test_no_time_leaves_only_the_clean_run(cli, jobs):
    done = cli("explore", "lost-morning", "--time-limit", "0", "--jobs", str(jobs))
    assert done.exit_code == 1
    assert "Untried  hang" in done.stdout and "in 1 run; stopped at the time limit" in done.stdout


def test_a_limit_must_be_a_duration():
    with pytest.raises(InputError, match="time limit: 'soon' is not a duration"):
        relevo.explore(TASKS, time_limit="soon")
