import math
from statistics import quantiles

import pytest
from kit import decisions, keys, outcome, step, task, traced

import relevo
from relevo.schemas.world import Spread
from relevo.sim.world.rng import KeyedRng

READ = step("a", source="file:a", tokens=5000)
TWO_DAYS = [task("first", READ), task("second", step("b", needs=["a"]), session="first", after=["first"])]
MANY_SOURCES = [
    task("first", *(step(f"k{n}", source=f"file:{n}", takes=0) for n in range(400))),
    task("second", "b", after=["first"]),
]
WORKLOADS = ["quiet-repo", "fast-changing-repo", "flaky-tools"]


def simulate(tasks, model, **options):
    return relevo.simulate({"tasks": tasks, "model": model}, **options)


def is_near(hits, size, chance):
    return abs(hits - size * chance) <= 3.5 * math.sqrt(size * chance * (1 - chance))


def test_the_default_model_leaves_nothing_to_chance():
    runs = [relevo.simulate("lost-morning", seed=seed, policy="always-resume") for seed in range(5)]
    assert len({run.model_dump_json(exclude={"seed"}) for run in runs}) == 1


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_meets_its_expectations_and_is_a_function_of_its_seed(name):
    run = relevo.simulate(name)
    assert run.ok
    assert not run.warnings
    assert run == relevo.simulate(name)
    assert run.metrics != relevo.simulate(name, seed=1).metrics


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize("salvage", [True, False])
def test_the_engines_policies_break_no_invariant_in_any_weather(name, salvage):
    storm = {"model.drift": 30, "model.false_flags": 10, "model.flagged": 0.5, "model.salvage": salvage}
    result = relevo.compare(name, runs=12, policies=["default", "cost-aware"], settings=storm)
    assert [figures["violations"].high for figures in result.policies.values()] == [0, 0]


@pytest.mark.parametrize("p99", [None, 216])
def test_durations_have_the_percentiles_asked_for(p99):
    spread = Spread(median=0.3, p90=13.6, p99=p99)
    drawn = [KeyedRng(0).duration(spread, n) for n in range(20_000)]
    cuts = quantiles(drawn, n=100)
    assert (cuts[49], cuts[89]) == pytest.approx((0.3, 13.6), rel=0.1)
    assert max(drawn) == pytest.approx(p99 or 305, rel=0.01)


def test_latency_adds_to_a_steps_own_time():
    run = simulate([task("t", step("a", takes=2), "b")], {"latency": {"tool": "10s", "model": "100s"}})
    assert run.metrics.seconds == 223


def test_two_policies_meet_the_same_luck():
    model = {"latency": {"tool": {"median": 1, "p90": 9}}, "pause": {"median": 60, "p90": 600}, "reread": 1}
    seen = []
    for policy in ("always-resume", "always-fresh"):
        _, events = traced({"tasks": TWO_DAYS, "model": model}, policy=policy, seed=3)
        times = [
            event["seconds"] for event in events("tool.result") + events("world.pause") if event.get("tool") != "reread"
        ]
        seen.append((times, len(events("tool.result"))))
    assert seen[0][0] == pytest.approx(seen[1][0], abs=1e-5)
    assert (seen[0][1], seen[1][1]) == (2, 3)


def test_failures_come_at_their_rate_and_in_bursts():
    tasks = [task(f"t{n}", f"k{n}", max_attempts=2) for n in range(1000)]
    run = simulate(tasks, {"failures": {"rate": 0.2, "after_failure": 0.7}})
    failed = [[each.error.kind for each in round.outcomes if each.error] for round in run.rounds]
    assert is_near(len(failed[0]), 1000, 0.2)
    assert is_near(len(failed[1]), len(failed[0]), 0.7)
    assert set(failed[0]) == {"timeout", "crash", "rate_limit", "malformed"}


def test_a_chance_failure_names_its_call_and_shows_in_the_trace():
    run, events = traced({"tasks": [task("t", "a")], "model": {"failures": {"rate": 1, "kinds": "denied"}}})
    assert outcome(run, "t").error.where.tool == "get_a"
    assert [event["fault"] for event in events("fault.injected")] == ["t:denied@1"]


def test_pauses_come_between_rounds_and_not_after_the_last():
    assert simulate(TWO_DAYS, {"pause": "1h"}).metrics.seconds == 3602
    given_up = simulate([task("t", "a", max_attempts=2)], {"pause": "1h"}, faults=["t:crash,times=always"])
    assert given_up.metrics.seconds == 3600


def test_sources_drift_at_their_rate_and_a_share_of_changes_is_flagged():
    model = {"pause": "12h", "drift": 1, "flagged": 0.75}
    _, events = traced({"tasks": MANY_SOURCES, "model": model, "max_rounds": 1})
    assert is_near(len(events("world.change")), 400, 1 - math.exp(-0.5))
    assert is_near(len(events("flag.raised")), len(events("world.change")), 0.75)


def test_a_change_that_nobody_flags_fools_a_summary_too():
    run = simulate(TWO_DAYS, {"pause": "1d", "drift": 100, "flagged": 0}, policy="always-fresh")
    assert (run.status, run.metrics.correct, run.metrics.wasted_calls) == ("complete", False, 1)


def test_a_false_flag_costs_work_and_harms_no_truth():
    run = simulate(TWO_DAYS, {"pause": "1h", "false_flags": 24}, seed=next(seeds_with_one_false_flag()))
    assert decisions(run, "first") == [("fresh_summary", "file_changed")]
    assert (run.metrics.tool_calls, run.metrics.wasted_calls, run.metrics.correct) == (3, 0, True)


def seeds_with_one_false_flag():
    for seed in range(100):
        _, events = traced({"tasks": TWO_DAYS, "model": {"pause": "1h", "false_flags": 24}}, seed=seed)
        if [event["t"] for event in events("flag.raised")] == [3601]:
            yield seed


def test_a_share_of_hypotheses_is_refuted_and_no_finding():
    guesses = [{"tool": "guess", "supposes": f"h{n}"} for n in range(300)]
    run = simulate([task("t", "fact", *guesses)], {"refuted": 0.3})
    assert is_near(len(run.summary.discarded), 300, 0.3)
    assert keys(run.summary.confirmed) == {"fact"}


def test_a_fresh_session_pays_to_read_again_and_a_resumed_one_does_not():
    fresh, resumed = (simulate(TWO_DAYS, {"reread": 1}, policy=p).metrics for p in ("always-fresh", "always-resume"))
    assert (fresh.repeated_calls, resumed.repeated_calls) == (1, 0)
    assert fresh.tokens == resumed.tokens + 5000 + 600
    assert fresh.cost > resumed.cost


def test_a_fork_need_not_read_again_what_its_parent_has_read():
    branches = [task(name, step(name, needs=["a"])) for name in "xy"]
    tasks = [TWO_DAYS[0], task("second", session="first", after=["first"], alternatives=branches)]
    assert simulate(tasks, {"reread": 1}).metrics.repeated_calls == 0


def test_reading_again_finds_a_change_that_nobody_flagged():
    hidden = [{"after_round": 1, "change": "file:a", "flagged": False}]
    runs = [simulate(TWO_DAYS, {"reread": 1}, events=hidden, policy=p) for p in ("always-fresh", "default")]
    assert [(run.status, run.metrics.correct, run.ok) for run in runs] == [
        ("complete", True, True),
        ("complete", False, True),
    ]


@pytest.mark.parametrize(("tokens", "chance"), [(0, 0.127), (113_000, 0.376)])
def test_mistakes_grow_with_the_context(tokens, chance):
    tasks = [task(f"t{n}", step(f"k{n}", tokens=tokens)) for n in range(500)]
    run, events = traced({"tasks": tasks, "model": {"mistakes": {"rate": 0.127}}})
    assert is_near(len(events("world.mistake")), 500, chance)
    assert (run.status, run.metrics.correct) == ("complete", False)


def test_work_built_on_a_mistake_is_wasted():
    assert simulate(TWO_DAYS, {"mistakes": {"rate": 1}}).metrics.wasted_calls == 1


def test_without_salvage_a_failure_reports_nothing_and_the_work_is_done_again():
    tasks = [task("t", READ, step("b", needs=["a"]), step("c", needs=["b"]))]
    kept, lost = (simulate(tasks, {"salvage": salvage}, faults=["t:crash@3"]) for salvage in (True, False))
    assert (outcome(kept, "t").status, outcome(lost, "t").status) == ("partial", "failed")
    assert (kept.metrics.repeated_calls, lost.metrics.repeated_calls) == (0, 2)
    assert lost.metrics.tool_calls == kept.metrics.tool_calls + 2
    assert lost.metrics.cost > kept.metrics.cost
    assert lost.summary == kept.summary


def test_without_salvage_claims_still_rest_on_their_premises_and_an_effect_runs_once():
    tasks = [task("t", step("paid", effect=True), READ, step("b", needs=["a"]), "c")]
    change = [{"after_round": 2, "change": "file:a"}]
    run, events = traced({"tasks": tasks, "model": {"salvage": False}}, faults=["t:crash@get_c"], events=change)
    assert {event["key"] for event in events("claim.retracted")} == {"a", "b"}
    assert [event["tool"] for event in events("tool.call")].count("get_paid") == 1
    assert (run.status, run.ok, run.metrics.repeated_calls) == ("complete", True, 2)


def test_the_world_moves_under_python_agents_too_and_says_what_does_not():
    async def guess(ctx):
        ctx.suppose("h")

    run = relevo.simulate([relevo.Task("t", guess)], settings={"model.refuted": 1, "model.failures.rate": 1})
    assert keys(run.summary.discarded) == {"h"}
    assert [warning.split()[0] for warning in run.warnings] == ["model.failures"]


@pytest.mark.parametrize(
    ("key", "value", "hint"),
    [
        ("model.pause", {"median": "1h", "p90": "1m"}, "median <= p90"),
        ("model.pause", {"p90": "1m"}, "1ms <= median"),
        ("model.pause", {"median": 1, "p99": 9}, "needs a p90"),
        ("model.pause", "soon", "not a duration"),
        ("model.pause.medain", 1, "did you mean 'median'"),
        ("model.latency.tool.p95", 1, "did you mean 'p9"),
        ("model.failures.rate", 5, "less than or equal to 1"),
        ("model.failures.kinds", ["crush"], "did you mean 'crash'"),
        ("model.failures.kinds", [], "at least 1"),
        ("model.drift", "nan", "drift"),
    ],
)
def test_a_bad_parameter_is_explained(key, value, hint):
    with pytest.raises(relevo.InputError, match=hint):
        relevo.simulate("lost-morning", settings={key: value})
