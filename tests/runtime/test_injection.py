"""Faults on the real clock, the kind `returns`, and a run as text."""

from functools import partial
from typing import get_args

import anyio
import pytest
from kit import keys, outcome, task, traced

import relevo
from relevo import InputError, Task
from relevo.schemas.fault import FailureKind, Fault


async def probe(ctx):
    await ctx.call("probe", anyio.sleep, 0)
    ctx.confirm("a", "A")


async def must_not_run():
    raise AssertionError("the tool ran")


def real(tasks, backend="asyncio", **options):
    return anyio.run(partial(relevo.coordinate, tasks, **options), backend=backend)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("kind", get_args(FailureKind))
def test_each_kind_ends_an_attempt_on_the_real_clock_as_it_does_in_a_simulation(backend, kind):
    tasks = [Task("t", probe, timeout=0.05 if kind in ("hang", "slow") else 60, expects=["a"], max_attempts=1)]
    found = outcome(real(tasks, backend, faults=[f"t:{kind}"]), "t").error
    expected = outcome(relevo.simulate(tasks, faults=[f"t:{kind}"]), "t").error
    assert (found.kind, found.where) == (expected.kind, expected.where)


def test_a_real_run_checks_its_faults_and_warns_of_one_that_never_struck():
    for faults, message in [("u:hang", "task 'u'"), (["t:hung"], "kind 'hung'"), ([3], "has a int")]:
        with pytest.raises(InputError, match=message):
            real([Task("t", probe)], faults=faults)
    (warning,) = real([Task("t", probe)], faults=["t:hang@2"]).warnings
    assert "t:hang@2 never struck" in warning


@pytest.mark.parametrize("value", ["null", '""', '"a:b@c,times=2,value=é"', '{"a": [1, 2.0]}', f'"{"x" * 5000}"'])
def test_returns_survives_its_one_line_form(value):
    fault = Fault.parse(f"t:returns@query,times=2,value={value}")
    assert {fault, Fault.parse(str(fault))} == {Fault(task="t", kind="returns", at="query", times=2, value=value)}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("t:returns", "needs a value"),
        ("t:hang,value=1", "takes no value"),
        *((f"t:returns,value={bad}", "not JSON") for bad in ("", "ok", "NaN", "1e999", "1,times=2", "[" * 9999)),
    ],
    ids=lambda text: text[:30],
)
def test_a_missing_bad_or_misplaced_value_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        Fault.parse(spec)


def test_each_strike_gets_its_own_copy_and_the_tool_does_not_run():
    seen = []

    async def body(ctx):
        rows = await ctx.call("query", must_not_run)
        seen.append(list(rows))
        rows.clear()

    relevo.simulate([Task("a", body), Task("b", body)], faults=[Fault(task="*", kind="returns", value=[1])])
    assert seen == [[1], [1]]


def test_an_effect_that_a_fault_answers_counts_as_done_with_a_warning():
    seen = []

    async def body(ctx):
        seen.append(await ctx.call("pay", must_not_run, effect="pay"))
        await probe(ctx)

    run, events = traced([Task("t", body)], faults=['t:returns@pay,value="paid"', "t:crash@probe"])
    assert (seen, run.status, run.violations) == (["paid", "paid"], "complete", [])
    assert run.warnings == [
        'the effect pay did not run, but counts as done: the fault t:returns@pay,value="paid" answered it'
    ]
    assert [event["kind"] for event in events("fault.injected")] == ["returns", "crash"]


def test_a_scenario_takes_a_value_as_json_text_and_its_step_makes_its_claim(tmp_path):
    file = tmp_path / "s.yaml"
    text = "tasks: [{id: t, steps: [{tool: q, confirms: a, text: A, takes: 5s}]}]\n"
    text += "faults: [{task: t, kind: returns, value: %s}]"
    file.write_text(text % "'[1]'")
    run = relevo.simulate(file)
    assert (keys(run.summary.confirmed), run.metrics.seconds, run.warnings) == ({"a"}, 0, [])
    file.write_text(text % "[1]")
    with pytest.raises(InputError, match=r"s\.yaml:2: .*put it in quotes"):
        relevo.simulate(file)


def test_random_failures_cannot_be_of_the_kind_returns():
    with pytest.raises(InputError, match="returns"):
        relevo.simulate({"tasks": [task("t", "a")]}, settings={"model.failures.kinds": ["returns"]})


def test_a_run_as_text_is_short_and_puts_failures_first():
    run = relevo.simulate([Task(f"t{n}", probe) for n in range(500)], faults=["t499:denied", "t1:hang@9"])
    lines = str(run).splitlines()
    assert lines[0].startswith("Run: partial after 1 round")
    assert lines[1:3] == ["  t499: failed; denied: permission denied", "  t0: complete"]
    assert (len(lines), lines[11]) == (13, "  and 490 more tasks")
    assert lines[12].startswith("  Warning: the fault t1:hang@9 never struck")
    assert repr(run).startswith("Run(format=1")


@pytest.mark.parametrize("spec", ["t:hang@1,for=ever", "t:crash@2,for=90", "t:truncated@1"])
def test_outages_and_partial_replies_survive_their_one_line_form(spec):
    assert str(Fault.parse(spec)) == spec


def test_an_outage_lasts_a_duration_or_for_ever():
    with pytest.raises(InputError, match="write for=5m or for=ever"):
        Fault.parse("t:hang,for=always")
