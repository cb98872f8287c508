"""What exploration tries, what it lets pass, and how it reports."""

import itertools
import json
import shlex

import anyio
import pytest
from kit import step, task

import relevo
from relevo import InputError, Task
from relevo.schemas.fault import Fault
from relevo.schemas.settings import Event
from relevo.sim.explore.repro import format_event
from relevo.sim.explore.shrink import shrink
from relevo.sim.explore.trial import Trial


async def tool():
    await anyio.sleep(1)


def calling(*tools, name="agent", **terms):
    async def body(ctx):
        for each in tools:
            await ctx.call(each, tool)

    return Task(name, body, **terms)


def no_retry(run):
    return all(outcome.attempt == 1 for each in run.rounds for outcome in each.outcomes)


@pytest.mark.parametrize("name", ["lost-charge", "lost-morning", "middle-timeout", "two-approaches"])
def test_a_bundled_scenario_survives(name):
    found = relevo.explore(name, runs=60)
    assert found.ok, str(found)


def test_every_kind_strikes_every_call_before_any_seeded_run():
    found = relevo.explore([calling("read", "read", "write")], runs=0)
    assert (found.runs, found.single_faults, found.seeded_runs) == (34, 33, 0)
    assert set(found.coverage.faults.values()) == {3}
    assert [(site.tool, len(site.kinds)) for site in found.coverage.sites] == [("read", 11), ("write", 11)]


def test_coverage_owns_up_to_a_call_that_no_fault_has_struck():
    async def body(ctx):
        await ctx.call("retry_only" if ctx.last_error else "first", tool)

    sites = relevo.explore([Task("agent", body)], runs=0).coverage.sites
    assert [(site.tool, len(site.kinds)) for site in sites] == [("first", 11), ("retry_only", 0)]


def test_seeded_runs_bring_every_kind_of_event_and_differ_by_seed():
    one, same, other = (relevo.explore("valid-pause", runs=40, seed=seed) for seed in (1, 1, 2))
    assert all(one.coverage.events.values())
    assert one == same
    assert one.coverage != other.coverage


def test_a_scenarios_own_faults_are_in_every_run_but_in_no_failure():
    def only_logs_is_retried(run):
        return [outcome.task for outcome in run.rounds[1].outcomes] == ["logs"]

    scenario = {"tasks": [task("logs", "a"), task("deploys", "b")], "faults": ["logs:crash"]}
    [failure] = relevo.explore(scenario, runs=0, checks=only_logs_is_retried).failures
    assert failure.faults == ["deploys:crash@get_b"]


def test_an_unmet_expectation_of_the_clean_run_is_a_failure():
    [failure] = relevo.explore({"tasks": [task("a", "x")], "expect": {"status": "failed"}}, runs=5).failures
    assert (failure.invariant, failure.cause, failure.count) == ("expect", [], 1)


async def _finds(ctx):
    await ctx.call("read", tool, source="file:a")
    ctx.confirm("fact")


async def _uses(ctx):
    await ctx.call("act", tool, effect=True, because=["fact"])
    ctx.confirm("done", ctx.get("fact").text, because=["fact"])


SOUND = {
    "a task that cannot do without the one before": [Task("find", _finds), Task("use", _uses, after=["find"])],
    "one attempt each": [calling("a", "b", max_attempts=1), calling("c", name="other", max_attempts=1)],
    "work that takes every attempt": {"tasks": [task("long", *(step(k, takes=4) for k in "abc"), timeout=5)]},
    "effects on premises": {
        "tasks": [task("pay", step("sum", source="db:cart"), step("paid", effect=True, needs=["sum"]), "receipt")]
    },
}


@pytest.mark.parametrize("target", SOUND.values(), ids=SOUND)
def test_recovery_raises_no_false_alarm(target):
    found = relevo.explore(target, runs=200, fakes=True)
    assert "recovers" in found.checked
    assert found.ok, str(found)


@pytest.mark.parametrize(
    ("target", "settings", "reason"),
    [("lost-charge", {}, "the clean run is not complete"), ("valid-pause", {"model.trust_stale": 0.5}, "bad luck")],
)
def test_it_says_when_recovery_cannot_be_judged(target, settings, reason):
    found = relevo.explore(target, runs=0, settings=settings)
    assert "recovers" not in found.checked
    assert reason in found.warnings[0]


def test_shrinking_leaves_the_one_fault_that_matters_in_its_plainest_form():
    specs = ["a:hang@1", "b:rate_limit@2,attempt=3,times=always,retry_after=90", "c:slow@1,delay=5"]
    trial = Trial(77, tuple(map(Fault.parse, specs)), (Event(at=2.5, change="file:a"),), shuffle=True)
    shrunk = shrink(trial, lambda each: any(fault.task == "b" for fault in each.faults), 0, 100)
    assert shrunk == Trial(0, (Fault.parse("b:crash@2"),))


def test_like_failures_are_one_and_unlike_ones_are_not():
    tasks = [calling("x", "y", name=name) for name in ("worker-1", "worker-2", "judge")]
    failures = relevo.explore(tasks, runs=30, checks=no_retry).failures
    assert [failure.faults for failure in failures] == [["worker-1:crash@x"], ["judge:crash@x"]]
    assert failures[0].count > failures[1].count > 10


@pytest.mark.parametrize(
    "name", ["it's; $(x) `y`", " a:b@c,d=e ", "7", "a, b", "né\u2028e\x1b", "null", "#x: {y}", "日本 🙂"]
)
def test_awkward_names_are_struck_and_replayed(cli, tmp_path, name):
    ident = name if name.isprintable() else "agent"
    scenario = {"tasks": [task(ident, {"tool": name, "source": name, "confirms": name})]}
    (tmp_path / "my scenario.json").write_text(json.dumps(scenario))
    (tmp_path / "c.py").write_text("checks = [lambda r: len(r.rounds) == 1, lambda r: not r.rounds[0].events]")
    found = relevo.explore("my scenario.json", runs=40, checks="c.py:checks")
    assert len(found.coverage.sites[0].kinds) == 11
    assert any(f.faults for f in found.failures) and any(
        "change" in event for f in found.failures for event in f.events
    )
    for failure in found.failures:
        assert cli(*shlex.split(failure.replay)[1:]).exit_code == 1


def test_a_replay_from_python_is_a_line_of_python():
    tasks = [calling("fetch", timeout=None)]
    retried, stuck = relevo.explore(tasks, runs=0, checks=[no_retry]).failures
    names = {"relevo": relevo, "tasks": tasks, "no_retry": no_retry}
    assert eval(stuck.replay, names).failures[0].invariant == "terminates"
    assert [failure.invariant for failure in eval(retried.replay, names).failures] == ["no_retry"]


def test_an_agent_that_is_not_repeatable_is_told_so_and_the_replay_shows_it(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import anyio, random, relevo\n"
        "async def body(ctx):\n"
        "    await ctx.call('wait', anyio.sleep, random.random())\n"
        "tasks = [relevo.Task('a', body)]\n"
    )
    [failure] = relevo.explore("mine.py:tasks", runs=10).failures
    assert (failure.invariant, failure.cause) == ("repeatable", [])
    again = cli(*shlex.split(failure.replay)[1:])
    assert again.exit_code == 1 and "went two ways" in again.stdout


def test_state_that_only_the_first_run_lacks_counts_as_not_repeatable():
    cache = set()

    async def body(ctx):
        if not cache:
            cache.add(await ctx.call("warm", tool))

    assert [f.invariant for f in relevo.explore([Task("a", body)], runs=0).failures] == ["repeatable"]


def test_wording_that_varies_earns_only_a_warning():
    tickets = itertools.count()

    async def body(ctx):
        await ctx.call("open", tool)
        ctx.confirm("ticket", f"number {next(tickets)}")

    found = relevo.explore([Task("a", body)], runs=0)
    assert found.ok and "ticket is not repeatable" in found.warnings[0]


def test_a_failure_that_does_not_come_again_is_marked():
    runs = itertools.count()
    [failure] = relevo.explore([calling("x")], runs=0, checks=lambda run: next(runs) != 5).failures
    assert not failure.repeatable and "not repeatable" in str(failure)


def test_many_runs_that_never_end_stop_the_search():
    found = relevo.explore([calling("x", name=f"t{n}", timeout=None) for n in range(25)], runs=1000)
    assert (found.stopped, found.seeded_runs, len(found.failures)) == ("stuck", 0, 1)


def test_a_check_may_fail_in_any_way_and_names_its_line():
    def looks_up(run):
        return {}["missing"]

    def uses_pytest(run):
        pytest.fail("not good")

    first, second = relevo.explore([calling("x")], runs=0, checks=[looks_up, uses_pytest]).failures
    assert "KeyError: 'missing' (test_search.py:" in first.detail
    assert "not good" in second.detail


async def _async_check(run):
    return False


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"checks": [_async_check]}, "is not a check"),
        ({"checks": [lambda: True]}, "is not a check"),
        ({"checks": [lambda run: "too slow"]}, "returned 'too slow'"),
        ({"checks": "fast"}, "file.py:name"),
        ({"runs": -1}, "whole number from 0"),
        ({"jobs": 0}, "whole number from 1"),
        ({"policy": "defualt"}, "did you mean 'default'"),
        ({"replay": {"fault": []}}, "did you mean 'faults'"),
        ({"replay": {"faults": ["studdy:hang"]}}, "did you mean 'study'"),
    ],
)
def test_bad_input_is_refused_with_its_fix(options, words):
    with pytest.raises(InputError, match=words):
        relevo.explore("valid-pause", **options)


def test_the_command_tells_what_it_covered_and_how_to_replay(cli):
    done = cli("explore", "valid-pause", "--policy", "always-resume", "--runs", 40, "--jobs", 1)
    assert done.exit_code == 1
    assert "study: read_file, plan" in done.stdout
    assert "  replay relevo run valid-pause --policy always-resume --event 'after_round: 1, " in done.stdout
    assert all(len(line) <= 80 for line in done.stdout.splitlines() if "replay" not in line)


def test_a_fault_without_replay_is_refused(cli):
    done = cli("explore", "valid-pause", "--fault", "study:hang")
    assert done.exit_code == 2 and "--replay" in done.stderr


def test_a_replay_refuses_a_fault_in_no_python_task():
    with pytest.raises(InputError, match="did you mean 'agent'"):
        relevo.explore([calling("x")], replay={"faults": ["agnet:hang"]})


def test_tasks_from_a_generator_are_there_in_every_run(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import anyio, relevo\ntasks = (relevo.Task(n, lambda ctx: ctx.call('t', anyio.sleep, 1)) for n in 'ab')\n"
    )
    found = relevo.explore(f"{tmp_path}/mine.py:tasks", runs=0)
    assert found.ok and found.coverage.faults["hang"] == 2


def test_an_agent_that_raises_with_no_fault_is_a_failure_and_the_replay_shows_it(cli, tmp_path):
    (tmp_path / "mine.py").write_text("import relevo\nasync def body(ctx): typo\ntasks = [relevo.Task('a', body)]\n")
    [failure] = relevo.explore("mine.py:tasks", runs=10).failures
    assert (failure.invariant, failure.cause) == ("raises", [])
    assert failure.detail.startswith("a raised NameError: name 'typo' is not defined")
    assert cli(*shlex.split(failure.replay)[1:]).exit_code == 1


def test_an_event_in_another_script_stays_readable():
    assert format_event(Event(after_round=1, change="file:日本.py")) == 'after_round: 1, change: "file:日本.py"'
