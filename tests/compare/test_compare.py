import json
import tracemalloc
from pathlib import Path
from statistics import fmean

import pytest
from kit import step, task

import relevo
from relevo.schemas.comparison import METRICS

PAIR = ["default", "always-resume"]
BOTH = ("--policy", "default", "--policy", "always-resume", "--jobs", 1)
INTERRUPTING = """
import relevo
asked = 0
def policy(signals):
    global asked
    asked += 1
    if asked > {after}:
        raise KeyboardInterrupt
    return relevo.Decision(action="resume")
"""


def test_each_figure_is_the_mean_of_runs_that_can_be_replayed():
    result = relevo.compare("flaky-tools", runs=7, seed=5, policies=PAIR)
    costs = {p: [relevo.simulate("flaky-tools", seed=s, policy=p).metrics.cost for s in range(5, 12)] for p in PAIR}
    assert result.policies["default"]["cost"].mean == pytest.approx(fmean(costs["default"]))
    gap = fmean(costs["always-resume"]) - fmean(costs["default"])
    assert result.differences["always-resume"]["cost"].mean == pytest.approx(gap)
    assert list(result.policies["default"]) == list(METRICS)


def test_the_result_is_the_same_for_any_number_of_workers():
    options = {"runs": 25, "policies": PAIR, "sweep": {"model.drift": [1]}}
    assert relevo.compare("quiet-repo", jobs=2, **options) == relevo.compare("quiet-repo", **options)


def test_policies_that_act_alike_show_no_clear_difference():
    result = relevo.compare("quiet-repo", runs=10, policies=["always-resume", "age-only"])
    assert result.best == ["always-resume", "age-only"]
    assert all("no clear difference" in sentence for sentence in result.verdict)


def test_a_cheap_policy_that_is_wrong_is_not_the_best():
    tasks = [task("a", step("x", source="file:x", tokens=9000))]
    scenario = {"tasks": tasks, "events": [{"after_round": 1, "change": "file:x"}]}
    result = relevo.compare(scenario, runs=10, policies=PAIR)
    assert result.differences["always-resume"]["cost"].high < 0
    assert result.best == ["default"]
    assert "The cheapest was always-resume" in result.verdict[0]
    assert "is correct 100.0 points less often" in result.verdict[1]
    assert result.policies["always-resume"]["violations"].low > 0


def test_no_policy_is_praised_when_none_is_ever_correct():
    result = relevo.compare("lost-morning", runs=6, faults=["debug:denied"])
    assert result.verdict[0].startswith("No policy was correct")


def test_sweeps_cover_every_combination_along_the_first_key():
    sweep = {"model.pause": ["1m", "1h"], "model.salvage": [True, False]}
    result = relevo.compare("valid-pause", runs=2, policies="default", sweep=sweep)
    assert [(each.key, each.given) for each in result.sweeps] == [
        ("model.pause", {"model.salvage": "true"}),
        ("model.pause", {"model.salvage": "false"}),
    ]
    points = result.sweeps[1].points
    assert [(point.value, point.x) for point in points] == [("1m", 60), ("1h", 3600)]
    base = result.policies["default"]["seconds"].mean
    assert [point.policies["default"]["seconds"].mean - base for point in points] == [60, 3600]


def test_python_tasks_and_policies_with_one_name_are_compared():
    async def spend(ctx):
        ctx.spend(1000)

    tasks = [relevo.Task("a", spend), relevo.Task("b", spend, session="a")]
    policies = [lambda _, action=action: relevo.Decision(action=action) for action in ("fresh_summary", "resume")]
    result = relevo.compare(tasks, runs=6, policies=policies, jobs=2, sweep={"model.reread": [0, 1]})
    assert {name: row["cost"].mean for name, row in result.policies.items()} == {"<lambda>": 2500, "<lambda> (2)": 2600}
    assert [warning.split()[0] for warning in result.warnings] == ["model.reread", "every"]


@pytest.mark.parametrize(
    ("options", "is_said"),
    [
        ({}, True),
        ({"runs": 1}, False),
        ({"settings": {"model.failures.rate": 0.5}}, False),
        ({"sweep": {"model.failures.rate": [0, 0.5]}}, False),
    ],
)
def test_a_scenario_with_no_chance_is_told_what_it_lacks(options, is_said):
    result = relevo.compare({"tasks": [task("a", "x")]}, policies="default", **{"runs": 8} | options)
    assert any("same figures" in warning and "model.drift" in warning for warning in result.warnings) == is_said


def test_memory_grows_by_a_few_numbers_a_run():
    def peak(runs):
        tracemalloc.start()
        try:
            relevo.compare({"tasks": [task("a", "x")]}, runs=runs, policies="default")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert (peak(900) - peak(300)) / 600 < 500


def test_the_tables_fit_eighty_columns(cli):
    result = cli("compare", "flaky-tools", "--runs", 8, "--sweep", "model.salvage=true,false", *BOTH)
    assert result.exit_code == 0
    assert max(map(len, result.stdout.splitlines())) <= 80
    for words in ("seeds 0 to 7", "Minus default", "Against default, always-resume", "model.salvage=false"):
        assert words in result.stdout


def test_one_run_gives_valid_json_and_claims_nothing(cli):
    result = json.loads(cli("compare", "lost-morning", "--runs", 1, "--json", *BOTH).stdout, parse_constant=pytest.fail)
    assert result["policies"]["default"]["cost"]["low"] is None
    assert "no clear difference" in result["verdict"][0]
    assert "1 run each" in cli("compare", "lost-morning", "--runs", 1, *BOTH).stdout


def test_a_swept_value_may_hold_commas(cli):
    sweep = "model.pause={median: 1m, p90: 2m}, 1h"
    result = json.loads(cli("compare", "valid-pause", "--runs", 1, "--sweep", sweep, "--json", *BOTH).stdout)
    assert [point["x"] for point in result["sweeps"][0]["points"]] == [60, 3600]


def test_ctrl_c_reports_the_seeds_that_had_finished(cli):
    Path("late.py").write_text(INTERRUPTING.format(after=150))
    result = cli("compare", "valid-pause", "--runs", 1000, "--policy", "late.py:policy", "--jobs", 1, "--json")
    partial = json.loads(result.stdout)
    assert (result.exit_code, partial["interrupted"]) == (130, True)
    assert 0 < partial["runs"] <= 150


def test_ctrl_c_before_any_seed_has_finished_reports_nothing(cli):
    Path("early.py").write_text(INTERRUPTING.format(after=0))
    result = cli("compare", "valid-pause", "--policy", "early.py:policy", "--jobs", 1)
    assert (result.exit_code, result.stdout) == (130, "")


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (("--runs", 0), "from 1"),
        (("--jobs", 0), "from 1"),
        (("--policy", "cost-awar"), "did you mean 'cost-aware'"),
        (("--sweep", "model.drift"), "KEY=V1,V2"),
        (("--sweep", "model.drift=1,,2"), "KEY=V1,V2"),
        (("--sweep", "model.drif=1,2"), "did you mean 'drift'"),
        (("--sweep", "model.flagged=0,2"), "cannot set model.flagged"),
        (("--sweep", "max_rounds=" + ",".join(map(str, range(1, 1002)))), "over the limit"),
        (("--report", "nowhere/r.html"), "folder does not exist"),
    ],
)
def test_bad_input_is_refused_before_any_run(cli, arguments, hint):
    result = cli("compare", "quiet-repo", "--runs", 10**6, *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert hint in result.stderr
